//! The real operator and a real API server, with simulated agents in this process.
//!
//! Pods and Nodes are only objects. A test steers its agents by holding their calls and pausing
//! their traces, so none depends on how fast the machine is.

mod agents;
mod deletion;
mod downloads;
mod erasure;
mod fleet;
mod harness;
mod installation;
mod long;
mod outcomes;
mod policy;
mod reporting;
mod restarts;
mod runs;
mod triggers;
