//! What the decisions about a run are made from.

use std::sync::Arc;

use gputrace_protocol::Worker;
use jiff::Timestamp;

use crate::target::Pod;

/// A run's live processes, on the nodes that reported.
#[derive(Default, PartialEq)]
pub struct LiveWorkers {
    pub workers: Vec<Worker>,
    /// One of these may have been taken for a worker at first.
    pub launchers: Vec<Worker>,
}

/// How much is known of a node's processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeView {
    Reported,
    /// Its agent cannot be reached, or the workload of one of its pods cannot be looked up.
    Silent,
    Gone,
}

/// The cluster at one moment.
pub struct ClusterView<'a> {
    /// Gives what is known of the node with this name.
    pub node: &'a (dyn Fn(&str) -> NodeView + Sync),
    /// Gives a worker's pod, unless that is gone.
    pub pod: &'a (dyn Fn(&Worker) -> Option<Arc<Pod>> + Sync),
    pub now: Timestamp,
}
