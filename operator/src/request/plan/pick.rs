//! A process that a request may trace.

use gputrace_protocol::Candidate;

/// A process, and the node that it is on. Its times are by the operator's clock.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pick {
    pub node: String,
    pub process: Candidate,
}
