//! Why an agent cannot be called.

use std::fmt::Display;
use std::time::Duration;

use gputrace_protocol::{Capability, Failure, Reason, since};
use jiff::Timestamp;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", failure.message)]
pub struct Outage {
    /// When it began.
    pub since: Timestamp,
    pub failure: Failure,
}

impl Outage {
    pub fn unreachable(since: Timestamp, why: impl Display) -> Self {
        let cause = format!("The operator cannot reach the agent: {why}");
        Self { since, failure: Reason::AgentUnreachable.because(cause) }
    }

    pub fn no_agent(since: Timestamp) -> Self {
        Self { since, failure: Reason::NoAgent.because("The node has no gputrace agent") }
    }

    pub fn lacks(since: Timestamp, capability: Capability) -> Self {
        let failure = Reason::InternalError.with_remedy(
            format!("The node's agent does not list the capability {capability}"),
            "Run the same release of gputrace on every node: `kubectl get gpunodes` shows each one's.",
        );
        Self { since, failure }
    }

    pub fn length(&self, now: Timestamp) -> Duration {
        since(self.since, now)
    }
}
