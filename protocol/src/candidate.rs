//! A process that a survey offers, and an order names.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::inspection::Launch;
use crate::reason::Failure;
use crate::reference::{ProcessRef, RequestRef};
use crate::sample::Samples;

/// A process that is worth capturing. For an inspection it need not poll, and the fields on polls mean nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct Candidate {
    pub process: ProcessRef,
    pub pod: String,
    pub container: String,
    /// As `target.pids` numbers it.
    pub pid: i32,
    pub rank: Option<i32>,
    /// It may be only a parent or a helper. If it records nothing while others do, it is left out.
    pub unsure: bool,
    /// The request that has it now.
    pub held_by: Option<RequestRef>,
    pub next_poll: Timestamp,
    pub poll_interval: Duration,
    /// A past tick of its profiler thread. Absent before its first trace.
    pub tick: Option<Timestamp>,

    // Release 1 neither sends nor reads the rest.
    /// It has a rank, a process group, a data loader or a GPU.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shows_training: bool,
    /// It has a context on a GPU, or a GPU's device file open.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub uses_gpu: bool,
    /// How long its profiler is expected to take to attach at the next trace. Zero when it is attached.
    #[serde(default, skip_serializing_if = "Duration::is_zero")]
    pub attach_time: Duration,
    /// CUPTI may still be detaching after its last trace, and a new one would race with that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_resting: bool,
    /// The CPU that it would lately have used if it had never waited for a core, in percent of one core.
    #[serde(default)]
    pub cpu_percent: u32,
    /// What its trace counts against. An order leaves them out, since the agent reads them again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub limits: Vec<Limit>,
    /// Its node's base config turns stacks on for every trace.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub always_records_stacks: bool,
    /// Its trace folder is a tmpfs, so the file counts as memory too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub writes_to_memory: bool,
    #[serde(default, skip_serializing_if = "Samples::is_empty")]
    pub samples: Samples,
    /// Its step, as its flight recorder shows it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<Duration>,
    /// Why it is not to be traced. An agent that is ordered to trace it writes this into its entry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<Failure>,
    /// Only for an inspection.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub launch: Option<Launch>,
}

/// Memory or space that a trace must not use up.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Limit {
    /// The same for all processes that share the limit, and for no other on any node.
    pub id: u64,
    pub resource: Resource,
    /// In bytes, without `set_aside`.
    pub free: u64,
    /// What is unused now, but may still be taken by other traces that are under way. In bytes.
    #[serde(default)]
    pub set_aside: u64,
    /// Ends the sentence "So much is free ...", as in "below the limit of 800 MiB".
    pub place: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Resource {
    Memory,
    /// A limit past which the kubelet evicts the pod.
    EphemeralStorage,
    /// The file system of the trace folder. It also stands for a resource that only a later release knows.
    #[serde(other)]
    Volume,
}
