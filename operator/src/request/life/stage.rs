//! The stages of a request, and how a step finds the one to start from.

use std::collections::{BTreeMap, BTreeSet};

use gputrace_api::manifest::Page;
use gputrace_api::{GpuTraceRequest, GpuTraceRequestStatus as Status};
use gputrace_protocol::plan::Extent;
use gputrace_protocol::{WithdrawalCause, clip};
use jiff::Timestamp;

use crate::agents::Outage;
use crate::request::plan::Findings;
use crate::request::status::put_lists;
use crate::target::Resolved;

/// The longest `status.target`, in bytes.
const MAX_TARGET: usize = 100;

/// A step begins and ends in `Waiting`, `Capturing`, `Withdrawn` or `Finished`. In each of the other
/// stages, the request waits for the outcome of one effect.
#[derive(Clone, Debug)]
pub enum Stage {
    /// No attempt is under way. `status.reason` says what the request waits for.
    Waiting,
    /// It has asked for a place in its namespace.
    Queueing,
    Resolving,
    Surveying {
        resolved: Resolved,
        began: Timestamp,
    },
    /// It has asked for its turn with the processes that it found.
    Claiming(Findings),
    /// The attempt and its nodes are being written into the status. No order goes out before that.
    Committing {
        findings: Findings,
        extent: Extent,
    },
    /// The orders are on their way. `outages` are the nodes that were out of reach before.
    Ordering {
        outages: BTreeMap<String, Outage>,
        nearly_done_since: Option<Timestamp>,
    },
    /// The agents are at work. `unanswered` are the nodes that may or may not have their order.
    Capturing {
        attempt: i32,
        unanswered: BTreeSet<String>,
        /// Since when a large request waits for only its last few nodes.
        nearly_done_since: Option<Timestamp>,
    },
    /// The withdrawals are on their way.
    Withdrawing(WithdrawalCause),
    /// The agents on `unlisted` have answered the withdrawal, and get until `until` to write their entries.
    Withdrawn {
        cause: WithdrawalCause,
        unlisted: BTreeSet<String>,
        until: Timestamp,
    },
    /// The phase is decided, and is written together with the summary.
    Summarizing,
    /// The nodes are being told which traces to keep.
    Choosing,
    Finished,
}

#[derive(Clone, Debug)]
pub struct State {
    pub stage: Stage,
    /// The status as it will be written.
    pub status: Status,
}

impl State {
    /// Gives the state in which a step begins, from the request as the API server has it.
    ///
    /// This is all the recovery that there is. With nothing `remembered`, as after a crash, every
    /// node of the latest attempt that has no entry yet counts as unanswered, and is asked. `lists` are
    /// those of a status that has a manifest.
    pub fn resume(request: &GpuTraceRequest, remembered: Option<Stage>, lists: Option<Page>) -> Self {
        let mut status = request.status.clone().unwrap_or_default();
        if let Some(lists) = lists {
            put_lists(&mut status, lists);
        }
        status.observed_generation = request.metadata.generation.unwrap_or_default();
        let subject = request.spec.target.subject().map(|subject| subject.to_string());
        status.target = clip(&subject.unwrap_or_default(), MAX_TARGET);

        let stage = match remembered {
            _ if status.phase.is_finished() => Stage::Finished,
            _ if status.attempt == 0 => Stage::Waiting,
            Some(stage @ Stage::Capturing { attempt, .. }) if attempt == status.attempt => stage,
            Some(stage @ Stage::Withdrawn { .. }) => stage,
            _ => Stage::Capturing {
                attempt: status.attempt,
                unanswered: status.target_nodes.iter().cloned().collect(),
                nearly_done_since: None,
            },
        };
        Self { stage, status }
    }
}
