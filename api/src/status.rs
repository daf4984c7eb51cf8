//! What became of a request.

use gputrace_protocol::storage::StorageStatus;
use gputrace_protocol::{Missing, NodeEntry, Reason};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, MicroTime};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::manifest::{Highlight, Manifest};
use crate::summary::Summary;

/// What became of the request. Each agent writes its own entry in `nodes`, and the operator
/// writes the rest.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GpuTraceRequestStatus {
    /// The generation of the spec that the operator last saw, or -1 before it saw any.
    #[serde(default)]
    pub observed_generation: i64,

    /// The phase is Pending, then Tracing, and ends as Succeeded, `PartiallySucceeded` or Failed. After that it
    /// never changes.
    #[serde(default)]
    pub phase: Phase,

    /// Why the request waits, or why a trace is missing, in one word.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,

    /// What happened, and what to do about it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,

    /// The target as kubectl would name it, such as `job/llama`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub target: String,

    /// The workload that the target's pods belong to, such as `job/llama`. Several are joined by commas.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub job: String,

    /// How long it records or samples, such as `14s` or `5 steps`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub length: String,

    /// Why that length was chosen, if the spec names none.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub length_reason: String,

    /// Where the trace is stored: a path on its node, or a URL in the bucket. For several traces, this is their
    /// folder.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub trace_path: String,

    /// Where the traces are now. It goes on changing after the request has finished.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage: Option<StorageStatus>,

    /// What the traces say: the job's figures, its stragglers, and findings.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<Summary>,

    /// The traces that are worth opening, at most 32. Each rank that a finding names is followed by a healthy rank
    /// to compare it with. A healthy job has one typical rank. It is set only with `manifest` or `keepTraces:
    /// Suspects`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub highlights: Vec<Highlight>,

    /// A request of more than 2048 processes has this in place of `nodes`, `targetNodes` and `missing`. It has
    /// their counts, and names the files that hold the full lists, which `kubectl gputrace get` reads.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manifest: Option<Manifest>,

    /// Warnings of anything that may harm the job, or mislead a reader of the traces.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,

    /// The time from the first process's start of recording to the last one's, read from the
    /// traces, by their nodes' clocks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_skew_microseconds: Option<i64>,

    /// When `timeout` began to run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_time: Option<MicroTime>,

    /// When gputrace first found a target process that could be traced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_poll_time: Option<MicroTime>,

    /// When `startAfter` began to run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_time: Option<MicroTime>,

    /// When the request finished.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completion_time: Option<MicroTime>,

    /// How often the request was sent to its processes. It is sent again, up to 3 times in all,
    /// when one of them missed its start or began late.
    #[serde(default)]
    pub attempt: i32,

    /// The nodes that the latest attempt was sent to. If `batched` is true, it lists only those that have no entry
    /// in `nodes` yet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub target_nodes: Vec<String>,

    /// True when the operator writes `nodes` for the agents, as it does past 8 nodes and with `keepTraces: Suspects`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub batched: bool,

    /// Ready is true when the request has succeeded, Reconciling while it runs, and Stalled when it ended without
    /// success. Finished is true on either outcome, so wait for that one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,

    /// Each node's traces.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub nodes: Vec<NodeEntry>,

    /// The parts of the target that no agent traced, such as an unscheduled pod or a node that is
    /// cut off.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<Missing>,
}

impl GpuTraceRequestStatus {
    /// The entries that count: those of the latest attempt, from the nodes that it was sent to.
    pub fn current_entries(&self) -> impl Iterator<Item = &NodeEntry> {
        let is_target = |entry: &NodeEntry| self.batched || self.target_nodes.contains(&entry.name);
        self.nodes.iter().filter(move |entry| entry.attempt == self.attempt && is_target(entry))
    }
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema, strum::IntoStaticStr,
)]
pub enum Phase {
    #[default]
    Pending,
    Tracing,
    Succeeded,
    PartiallySucceeded,
    Failed,
}

impl Phase {
    pub fn is_finished(self) -> bool {
        !matches!(self, Self::Pending | Self::Tracing)
    }
}
