//! A job's attempts and workers, as the operator found them.

pub use gputrace_protocol::Worker;
use gputrace_protocol::storage::{self, FileKey};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::progress::{Capture, Progress};

/// The name of a node's GPU log in a run's folder.
pub const GPU_LOG: &str = "gpus.csv";

/// The workload that this run belongs to.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "gputrace.dev",
    version = "v1alpha1",
    kind = "TrainingRun",
    category = "gputrace",
    namespaced,
    status = "TrainingRunStatus",
    doc = "A workload with PyTorch processes. The operator makes it, and keeps it for a while after \
           the workload has gone. It is a valid workload in a request's target.",
    printcolumn = r#"{"name": "Kind", "type": "string", "jsonPath": ".spec.workload.kind"}"#,
    printcolumn = r#"{"name": "Workload", "type": "string", "jsonPath": ".spec.workload.name"}"#,
    printcolumn = r#"{"name": "Status", "type": "string", "jsonPath": ".status.state"}"#,
    printcolumn = r#"{"name": "Workers", "type": "integer", "jsonPath": ".status.workerCount"}"#,
    printcolumn = r#"{"name": "GPUs", "type": "integer", "jsonPath": ".status.gpuCount"}"#,
    printcolumn = r#"{"name": "Attempts", "type": "integer", "jsonPath": ".status.attemptCount"}"#,
    printcolumn = r#"{"name": "Progress", "type": "string", "jsonPath": ".status.progress.state"}"#,
    printcolumn = r#"{"name": "Step", "type": "string", "jsonPath": ".status.progress.step"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Detail", "type": "string", "jsonPath": ".status.detail", "priority": 1}"#,
    printcolumn = r#"{"name": "Verdict", "type": "string", "jsonPath": ".status.verdict", "priority": 1}"#
)]
pub struct TrainingRunSpec {
    /// The topmost owner of the pods, or a pod that has none. Each Job of a `CronJob` is a run of its own.
    pub workload: RunWorkload,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunWorkload {
    /// Its group and version.
    pub api_version: String,
    /// Its kind.
    pub kind: String,
    /// Its name.
    pub name: String,
    /// Its uid: a workload that is made again is a new run.
    pub uid: String,
}

impl std::fmt::Display for RunWorkload {
    /// As kubectl names it, such as `job/llama`.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.kind.to_lowercase(), self.name)
    }
}

impl RunWorkload {
    pub fn run_name(&self) -> String {
        let stem = self.name[..self.name.floor_char_boundary(50)].trim_end_matches(['-', '.']);
        format!("{stem}-{}", self.uid.chars().filter(char::is_ascii_alphanumeric).take(6).collect::<String>())
    }

    pub fn gpu_log(&self, namespace: &str) -> FileKey {
        FileKey {
            namespace: namespace.into(),
            folder: storage::folder(&self.run_name(), &self.uid),
            file: GPU_LOG.into(),
        }
    }
}

/// What the operator has seen of the run. Live figures are not here: see `kubectl gputrace top`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TrainingRunStatus {
    /// Running, Finished, Errored or Aborted. After a failed attempt, the run stays Running for up to ten minutes
    /// while its workload may restart it.
    pub state: RunState,
    /// Why the run is in that state, such as an exit code or a node that vanished.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub detail: String,
    /// When the first attempt began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_time: Option<Time>,
    /// When the latest attempt was seen to have ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_time: Option<Time>,
    /// How many workers the latest attempt has.
    pub worker_count: i64,
    /// How many GPUs those workers hold.
    pub gpu_count: i64,
    /// How many attempts there have been, including those that are no longer listed.
    pub attempt_count: i64,
    /// The images of the workers' containers, at most 8.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<String>,
    /// The last 50 attempts, the latest last. Only the last 3 keep their workers, and 2,048 in all.
    pub attempts: Vec<Attempt>,
    /// The last 20 requests that traced it, the latest last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub traces: Vec<String>,
    /// Its step time, and whether it is moving, slow or stalled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<Progress>,
    /// What the latest of its captures found.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub verdict: String,
    /// The last 20 requests that triggers made for it, with their verdicts, the latest last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub captures: Vec<Capture>,
    /// How many requests triggers have made for the run, including those that are no longer listed.
    #[serde(skip_serializing_if = "is_zero")]
    pub capture_count: i64,
}

impl TrainingRunStatus {
    /// How many workers of the latest attempt it has no room to list.
    pub fn unlisted_workers(&self) -> usize {
        let listed = self.attempts.last().map_or(0, |attempt| attempt.workers.len());
        usize::try_from(self.worker_count).unwrap_or(0).saturating_sub(listed)
    }
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
fn is_zero(count: &i64) -> bool {
    *count == 0
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema, strum::Display)]
pub enum RunState {
    #[default]
    Running,
    Finished,
    Errored,
    Aborted,
}

/// The time from one start or restart of the workers to the next.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Attempt {
    /// The attempt's number, counted from 1.
    pub number: i64,
    /// Running, Finished, Errored or Aborted.
    pub state: RunState,
    /// Why it ended, or what is amiss while it runs.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub detail: String,
    /// When its first worker started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_time: Option<Time>,
    /// When it was seen to have ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_time: Option<Time>,
    /// The attempt's workers, sorted by rank.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub workers: Vec<Worker>,
}
