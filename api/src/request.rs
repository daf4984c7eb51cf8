//! What a user asks for.

use std::fmt;
use std::time::Duration;

use gputrace_protocol::RecordOptions;
use gputrace_protocol::limits::{
    DEFAULT_DURATION, DEFAULT_INSPECTION, DEFAULT_TIMEOUT, DEFAULT_WARMUP, MAX_LISTED_PROCESSES, MAX_PIDS,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use kube::core::Duration as GoDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::status::GpuTraceRequestStatus;

/// What to trace, and for how long. Only `cancel` and `ttlSecondsAfterFinished` can be edited:
/// for a new capture, apply a request with a new name.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "gputrace.dev",
    version = "v1alpha1",
    kind = "GpuTraceRequest",
    shortname = "gtr",
    category = "gputrace",
    namespaced,
    status = "GpuTraceRequestStatus",
    doc = "Asks for one trace or inspection of running PyTorch processes. The status gives the path of each \
           verified file, or the reason why there is none.",
    printcolumn = r#"{"name": "Target", "type": "string", "jsonPath": ".status.target"}"#,
    printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#,
    printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.reason"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Storage", "type": "string", "jsonPath": ".status.storage.state", "priority": 1}"#,
    printcolumn = r#"{"name": "Path", "type": "string", "jsonPath": ".status.tracePath", "priority": 1}"#,
    printcolumn = r#"{"name": "Verdict", "type": "string", "jsonPath": ".status.summary.verdict", "priority": 1}"#
)]
#[serde(rename_all = "camelCase")]
pub struct GpuTraceRequestSpec {
    /// The processes to trace. Set exactly one of `pod`, `workload`, `selector` and `node`. The other fields narrow
    /// that choice. A request reaches only pods of its own namespace.
    #[serde(default, skip_serializing_if = "Target::is_empty")]
    pub target: Target,

    /// Trace, the default, records every operator and kernel, and needs `KINETO_USE_DAEMON=1` in the
    /// job. Inspect reads Python stacks and PyTorch's flight recorder from outside, and needs nothing.
    /// It names the rank and the line at which a job is hung or slow.
    #[serde(default, skip_serializing_if = "Mode::is_trace")]
    pub mode: Mode,

    /// How long to record, such as `500ms`, `1.5s` or `1m30s`: from 1ms to 10m. Without this and
    /// `iterations`, the trace holds about six whole steps of the run: at least 3s on a GPU and otherwise 500ms,
    /// at most 1m, and less if that does not fit.
    /// An inspection samples for this long: by default for 5s, and less in a job that has long been hung.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "as_typed")]
    #[schemars(with = "Option<String>")]
    pub duration: Option<GoDuration>,

    /// How many whole training steps to record, in place of `duration`: from 1 to 1000. It needs a
    /// process that calls `optimizer.step()`, once or several times in a step.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>")]
    pub iterations: Option<u32>,

    /// How long the profiler runs before it records, so that its own start does not show in the
    /// trace. Whole seconds from 0s to 60s, for a trace by duration. The default is 1s, and at least 5s
    /// while CUPTI has yet to attach.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "as_typed")]
    #[schemars(with = "Option<String>")]
    pub warmup: Option<GoDuration>,

    /// What to record beside operators and kernels. Each makes the traced steps slower.
    #[serde(default, skip_serializing_if = "RecordOptions::is_plain")]
    pub record: RecordOptions,

    /// Which traces to keep: All, which is the default, or Suspects. With Suspects, every trace is still analyzed,
    /// but only those of the ranks that a finding names, and of one healthy rank for each, are kept.
    #[serde(default, skip_serializing_if = "KeepTraces::is_all")]
    pub keep_traces: KeepTraces,

    /// How long to wait before the trace, counted from when this request finds every target
    /// polling. It skips a job's start-up, and does not use up `timeout`. From 0s to 24h.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "as_typed")]
    #[schemars(with = "Option<String>")]
    pub start_after: Option<GoDuration>,

    /// When to give up, at most 24h. The default is 5m. It does not run while the request is
    /// queued or its workload is suspended.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "as_typed")]
    #[schemars(with = "Option<String>")]
    pub timeout: Option<GoDuration>,

    /// Trace even when that may take the pod past its memory or ephemeral-storage limit, which
    /// gets it killed or evicted, or may fill the volume that the trace is written to.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ignore_headroom: bool,

    /// Set this to stop the request. It cannot be turned off again. A process that is already recording cannot be
    /// stopped, so its trace is still listed when it ends.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cancel: bool,

    /// Deletes the request this many seconds after it finished. By default its traces stay. Ignored when
    /// Argo CD, Flux or Helm manages the request, since they would create it again and trace again.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>")]
    pub ttl_seconds_after_finished: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema, strum::Display)]
pub enum Mode {
    #[default]
    Trace,
    Inspect,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum KeepTraces {
    #[default]
    All,
    Suspects,
}

impl KeepTraces {
    pub fn is_all(&self) -> bool {
        *self == Self::All
    }
}

impl Mode {
    pub fn is_trace(&self) -> bool {
        *self == Self::Trace
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Target {
    /// The name of one pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub pod: Option<String>,

    /// The workload whose pods to trace, such as a Job, a Deployment or a `PyTorchJob`. It may own them through
    /// other objects. A `TrainingRun` stands for its workload.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workload: Option<Workload>,

    /// The pods with these labels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,

    /// The name of a node. The request reaches this namespace's pods on it. A request in gputrace's own namespace
    /// also reaches processes that are in no pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub node: Option<String>,

    /// Trace only on nodes with GPUs of this type, or of a type that begins with these words, such as `A100` or
    /// `H100-80GB`. With no other field, the target is this namespace's pods on all such nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63))]
    pub accelerator_type: Option<String>,

    /// Only the container with this name.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63))]
    pub container: Option<String>,

    /// Only these processes and their descendants, at most 256. With `node` they are the node's
    /// pids, and otherwise those that `ps` shows in the container. `[0]` means all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_PIDS))]
    pub pids: Vec<i32>,

    /// Only the workers with these global ranks, at most 2048.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_LISTED_PROCESSES))]
    pub ranks: Vec<i32>,

    /// Only processes with this libkineto job id, which is `SLURM_JOB_ID`, or 0 without it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job_id: Option<i64>,

    /// Trace at most this many processes in all, lowest ranks first: from 1 to 20480.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>")]
    pub process_limit: Option<usize>,

    /// Trace at most this many pods, lowest ranks first: from 1 to 20480. By default all pods are traced, except
    /// that a Deployment gives one Ready pod, and a `LeaderWorkerSet` one group.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>")]
    pub pod_limit: Option<usize>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub struct Workload {
    /// The kind, as kubectl reads it: `Job`, `job`, `jobs.batch` or `deploy`.
    #[schemars(length(max = 253))]
    pub kind: String,
    /// The name, in the request's namespace.
    #[schemars(length(max = 253))]
    pub name: String,
}

/// The one thing that a target names.
#[derive(Clone, Copy, Debug)]
pub enum Subject<'a> {
    Pod(&'a str),
    Workload(&'a Workload),
    Selector(&'a LabelSelector),
    Node(&'a str),
    Accelerator(&'a str),
}

impl Target {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The API server lets in no target without one.
    pub fn subject(&self) -> Option<Subject<'_>> {
        (self.pod.as_deref().map(Subject::Pod))
            .or(self.workload.as_ref().map(Subject::Workload))
            .or(self.selector.as_ref().map(Subject::Selector))
            .or(self.node.as_deref().map(Subject::Node))
            .or(self.accelerator_type.as_deref().map(Subject::Accelerator))
    }
}

impl fmt::Display for Subject<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Pod(name) => write!(f, "pod/{name}"),
            Self::Node(name) => write!(f, "node/{name}"),
            Self::Accelerator(name) => write!(f, "accelerator/{name}"),
            Self::Workload(Workload { kind, name }) => write!(f, "{}/{name}", kind.to_lowercase()),
            Self::Selector(selector) => match kube::core::Selector::try_from(selector.clone()) {
                Ok(selector) => selector.fmt(f),
                Err(_) => f.write_str("selector"),
            },
        }
    }
}

/// How much to record, with the defaults filled in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    Time { duration: Duration, warmup: Duration },
    Steps(u32),
}

impl GpuTraceRequestSpec {
    pub fn length(&self) -> Length {
        if self.mode == Mode::Inspect {
            return Length::Time {
                duration: self.duration.map_or(DEFAULT_INSPECTION, whole_millis),
                warmup: Duration::ZERO,
            };
        }
        self.iterations.map_or_else(
            || Length::Time {
                duration: self.duration.map_or(DEFAULT_DURATION, whole_millis),
                warmup: self.warmup.map_or(DEFAULT_WARMUP, whole_millis),
            },
            Length::Steps,
        )
    }

    pub fn start_after(&self) -> Duration {
        self.start_after.map_or(Duration::ZERO, whole_millis)
    }

    pub fn timeout(&self) -> Duration {
        self.timeout.map_or(DEFAULT_TIMEOUT, whole_millis)
    }
}

/// kube would write a zero as `0ns`, which the schema refuses.
#[expect(clippy::ref_option, reason = "serde passes a reference")]
pub(crate) fn as_typed<S: serde::Serializer>(
    duration: &Option<GoDuration>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let millis = duration.map(whole_millis).unwrap_or_default().as_millis();
    serializer.collect_str(&match (millis / 1000, millis % 1000) {
        (seconds, 0) => format!("{seconds}s"),
        (0, millis) => format!("{millis}ms"),
        (seconds, millis) => format!("{seconds}.{}s", format!("{millis:03}").trim_end_matches('0')),
    })
}

/// Rounds, since a fraction such as `1.001s` is parsed as a float.
fn whole_millis(duration: GoDuration) -> Duration {
    let millis = (Duration::from(duration).as_micros() + 500) / 1000;
    Duration::from_millis(millis.try_into().unwrap_or(u64::MAX))
}
