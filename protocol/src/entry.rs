//! What a status says of one process, and of a part of the target that was not traced.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::reason::{Failure, Reason};
use crate::storage_state::StorageState;

/// One process's trace, or the reason why there is none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TraceEntry {
    /// The pod. Absent for a process outside any pod.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub pod: String,

    /// The container.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub container: String,

    /// The pid, as `target.pids` numbers it.
    #[serde(default)]
    pub pid: i32,

    /// The global rank, from the process's environment or its trace. Absent when it is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<i32>,

    /// Waiting, Recording, and then Stored or Failed. A process can still be Waiting or Recording
    /// after a cancel or a timeout.
    #[serde(default)]
    pub state: TraceState,

    /// The `trace_id` inside the trace.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub trace_id: String,

    /// The verified, gzipped trace: its path on this node, or its URL in the bucket. In a status
    /// that would not fit otherwise, only its name in the request's folder.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub path: String,

    /// The size of that file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size_bytes: Option<i64>,

    /// The SHA-256 of that file, in hex.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub sha256: String,

    /// Uploading, `UploadFailing` or Uploaded. Absent for a trace that stays on its node.
    #[serde(default, skip_serializing_if = "StorageState::is_default")]
    pub storage: StorageState,

    /// Why there is no trace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,

    /// What happened, and what to do about it. If several entries have the same message, only the first shows it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,

    /// True when the process missed its start or began late, and another attempt may do better.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub retryable: bool,

    /// True when the trace was analyzed and then deleted, as `keepTraces: Suspects` asks. `path` is then only the
    /// name that it had.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub discarded: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum TraceState {
    #[default]
    Waiting,
    Recording,
    Stored,
    Failed,
}

impl TraceEntry {
    /// Whether the request need not wait for this process any longer.
    pub fn is_settled(&self) -> bool {
        self.state == TraceState::Stored || self.reason.is_some()
    }

    /// Whether it is settled, and does not wait for its first try at an upload.
    pub fn is_at_rest(&self) -> bool {
        self.is_settled() && self.storage != StorageState::Uploading
    }

    /// Whether it dropped its start, began late, or found less room than was planned with. The other
    /// faults that pass are not worth tracing every rank again.
    pub fn missed_its_start(&self) -> bool {
        use Reason::{LowEphemeralStorage, LowMemory, RequestDropped};
        self.retryable && matches!(self.reason, None | Some(RequestDropped | LowMemory | LowEphemeralStorage))
    }

    /// Whether it has a file that can be downloaded.
    pub fn is_kept(&self) -> bool {
        self.state == TraceState::Stored && !self.discarded
    }

    /// The last part of `path`.
    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// Whether the process may yet write a trace.
    pub fn is_open(&self) -> bool {
        matches!(self.state, TraceState::Waiting | TraceState::Recording)
    }
}

/// A part of the target that no agent traced.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub struct Missing {
    /// The pod, if one is concerned.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub pod: String,
    /// The node, if one is concerned.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub node: String,
    /// Why it was not traced.
    pub reason: Reason,
    /// What happened, and what to do about it. If several entries have the same message, only the first shows it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

impl Missing {
    pub fn new(pod: &str, node: &str, Failure { reason, message }: Failure) -> Self {
        Self { pod: pod.to_owned(), node: node.to_owned(), reason, message }
    }
}
