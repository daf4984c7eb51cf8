//! What keeps a part of a target from being traced, and whether that is worth a wait.

use gputrace_protocol::{Failure, Missing};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Obstacle {
    pub missing: Missing,
    pub wait: Wait,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// It will not pass by itself.
    Never,
    /// It may pass, but not soon: wait only while there is nothing else to trace.
    IfNothingElse,
    /// It is likely to pass soon: wait for a while even if other processes are ready.
    Briefly,
}

impl Wait {
    pub fn briefly_if(is_likely_to_pass: bool) -> Self {
        if is_likely_to_pass { Self::Briefly } else { Self::Never }
    }
}

impl Obstacle {
    pub fn new(pod: &str, node: &str, failure: Failure, wait: Wait) -> Self {
        Self { missing: Missing::new(pod, node, failure), wait }
    }

    /// An obstacle that concerns no one pod or node.
    pub fn of_target(failure: Failure, wait: Wait) -> Self {
        Self::new("", "", failure, wait)
    }
}
