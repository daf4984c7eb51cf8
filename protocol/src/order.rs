//! The order that starts a capture, and the withdrawal that takes it back.

use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::candidate::Candidate;
use crate::capability::Capability;
use crate::inspection::InspectionTerms;
use crate::reference::RequestRef;
use crate::storage::Description;

/// A way to look at a process.
///
/// An agent refuses a kind that it does not know. One of release 1 would take any kind for a trace,
/// so the operator sends only the kinds that an agent lists among its capabilities.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum CaptureKind {
    /// libkineto records every operator and kernel.
    #[default]
    Trace,
    /// The agent reads stacks and the flight recorder from outside.
    Inspection,
}

impl CaptureKind {
    /// What an agent must list to be sent an order of this kind.
    pub fn capability(self) -> Capability {
        match self {
            Self::Trace => Capability::Trace,
            Self::Inspection => Capability::Inspection,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[expect(clippy::struct_excessive_bools, reason = "independent switches")]
pub struct RecordOptions {
    /// The shapes of each operator's inputs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shapes: bool,
    /// Python call stacks. A script that ends during such a trace can hang or abort.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stacks: bool,
    /// Tensor allocations and frees.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub memory: bool,
    /// Estimates of each operator's floating-point operations.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub flops: bool,
    /// The module that called each operator.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub modules: bool,
}

impl RecordOptions {
    /// Whether nothing is recorded beside operators and kernels.
    pub fn is_plain(&self) -> bool {
        *self == Self::default()
    }
}

/// When to record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Window {
    /// For `duration` from `start`. The warm-up lies before the start.
    Timed { start: Timestamp, warmup: Duration, duration: Duration },
    /// From the next call of an optimizer whose number is a multiple of `align`.
    Steps { count: u32, align: u32 },
}

/// Who puts an order's outcome where.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Purpose {
    /// A trace, whose entry the agent writes into the status.
    Trace,
    /// A trace, whose entry the operator takes from the event stream.
    BatchedTrace,
    /// Only a sample, whose figures show in the next survey.
    Pacing,
}

/// Tells an agent to capture some processes.
///
/// An agent that does not take it answers with an entry whose `attempt` is not the order's.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "independent switches")]
pub struct Order {
    pub request: RequestRef,
    /// The uid of the request's namespace, which is stored with its files. Release 1 sends none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace_uid: Option<String>,
    /// The policy says that the files go with the request. That is stored with them, so that a
    /// deletion which was missed can be caught up on.
    #[serde(default)]
    pub erase_with_request: bool,
    /// It is stored with the files too.
    #[serde(default)]
    pub description: Description,
    /// Release 1 sends none, and ignores it.
    #[serde(default)]
    pub kind: CaptureKind,
    /// An order whose attempt is not above the last one's changes nothing.
    pub attempt: i32,
    pub purpose: Purpose,
    pub processes: Vec<Candidate>,
    pub window: Window,
    /// Makes a window by steps count whole training steps, and not calls of an optimizer. Each process aims
    /// at the first step that begins after this time, whenever it gets its config.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub whole_steps_after: Option<Timestamp>,
    pub record: RecordOptions,
    pub ignore_headroom: bool,
    /// Its sender has checked that it fits, and plans anew at another attempt. Release 1 does neither.
    #[serde(default)]
    pub is_planned: bool,
    /// The traces stay on the node until the operator has chosen those to keep.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_choice: bool,
    /// For an inspection, in place of `window` and the other fields of a trace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inspection: Option<InspectionTerms>,
    /// When the agent gives the order up by itself.
    pub deadline: Timestamp,
}

/// Tells an agent to take back the configs that no process has yet, and to take no later order of the request.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Withdrawal {
    pub request: RequestRef,
    pub cause: WithdrawalCause,
}

/// Why a request is withdrawn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum WithdrawalCause {
    Cancelled,
    TimedOut,
    Paused,
    Deleted,
    /// Deleted, and its traces go with it.
    Erased,
}
