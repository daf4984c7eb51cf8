//! What the simulated job is like, and what is wrong with it.

use std::ops::Range;
use std::time::Duration;

use super::synthetic;

/// What libkineto itself needs for a trace of 3 s: the slowest poll, a tick, the warm-up, the trace, and a tick to export.
pub const TRACE_OWN_SECONDS: f64 = 1.0 + 1.0 + 1.0 + 3.0 + 1.0;
/// From the end of a trace to its file.
pub(super) const EXPORT_TIME: Duration = Duration::from_secs(1);
const STEPS: usize = 6;
const NOISE: f64 = 0.005;

pub struct Job {
    pub(super) nodes: usize,
    ranks_on_a_node: usize,
    pub(super) ranks: usize,
    /// Its traces show this rank as a straggler, and its inspections as the culprit of a hang.
    pub culprit: usize,
    pub(super) digests: synthetic::Job,
}

impl Job {
    /// The last node has fewer ranks if they do not come out even.
    pub fn new(ranks: usize, ranks_on_a_node: usize) -> Self {
        let culprit = ranks * 5 / 9;
        let digests = synthetic::Job::new(ranks, STEPS, NOISE, &[culprit], 1);
        Self { nodes: ranks.div_ceil(ranks_on_a_node), ranks_on_a_node, ranks, culprit, digests }
    }

    pub(super) fn ranks_of(&self, node: usize) -> Range<usize> {
        node * self.ranks_on_a_node..self.ranks.min((node + 1) * self.ranks_on_a_node)
    }

    /// As long as a cloud's names are.
    pub fn node_name(index: usize) -> String {
        format!("ip-10-0-{}-{}.us-west-2.compute.internal", index / 250, index % 250)
    }

    pub fn pod_name(index: usize) -> String {
        format!("large-worker-{index}-x7k2p")
    }
}
