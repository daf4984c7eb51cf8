//! The work on a node that the cluster's agent and the standalone agent share. It has no
//! Kubernetes client, no bucket client and no async runtime, and any call may block.
//!
//! [`node::Node`] wires the parts together, and [`local`] those that one inspection with no daemon needs.
//! Each imports only those that are listed below it.
//!
//! | Part | Job |
//! |---|---|
//! | [`capture`] | Takes orders, and follows each until its files have left the pod. |
//! | [`processes`] | Finds processes, with their pods, roles and ranks, and who holds each. |
//! | [`telemetry`] | Watches the GPUs, and writes their logs. |
//! | [`artifacts`] | Stores files, and deletes them again. |
//! | [`daemon`] | Answers libkineto's polls. |
//! | [`host`] | Reads what Linux tells of processes and their files. |

pub mod artifacts;
pub mod capture;
pub mod change;
pub mod daemon;
pub mod flags;
pub mod host;
pub mod local;
pub mod metrics;
pub mod node;
pub mod pods;
pub mod processes;
pub mod supervisor;
pub mod telemetry;
