//! The agent on one machine, mostly in dynolog's place. Each test has a network of its own.
//!
//! `gputrace-standalone` and `gputrace-agent --standalone` run the same library, so each test takes one of them.

mod cluster_agent;
mod faults;
mod long;
mod machine;
mod node;
mod rig;
mod rpc;
mod teardown;
mod tracing;
mod why;
