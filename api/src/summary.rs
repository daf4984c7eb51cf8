//! What the traces say, in a size that fits a status.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The job's figures, stragglers and findings. `kubectl gputrace analyze` gives each rank's.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Summary {
    /// The answer in one line.
    pub verdict: String,
    /// How many traces or inspected processes the verdict is based on.
    pub traces: i64,
    /// The percentage of time in which a GPU did nothing, as a mean over the traces.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_percent: Option<f64>,
    /// The percentage of time in which a compute kernel ran, as a mean over the traces.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compute_percent: Option<f64>,
    /// The percentage of time in which a communication kernel ran, as a mean over the traces.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub communication_percent: Option<f64>,
    /// The percentage of communication time in which a compute kernel ran too, as a mean over the traces.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overlap_percent: Option<f64>,
    /// The median step, in microseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step_us: Option<f64>,
    /// How long the job has been hung, and which ranks hold it up. Only an inspection of a hung job sets this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hang: Option<Hang>,
    /// The ranks that the others wait for, the worst first; at most 8.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stragglers: Vec<Straggler>,
    /// What slows the job down, at most 12 findings. The costliest comes first, and caveats about the evidence come
    /// last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Hang {
    /// For how long the job has not moved. Without PyTorch's flight recorder, for how long it was watched.
    pub seconds: i64,
    /// The ranks that hold it up, at most 32. Empty when none stands out, as when the network has failed.
    pub culprits: Vec<Culprit>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Culprit {
    /// Its global rank, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<i32>,
    /// Its pod.
    pub pod: String,
    /// Its node.
    pub node: String,
    /// The deepest frame of the user's own code, as `data.py:41 in read_shard`. Empty for a rank that is gone.
    pub location: String,
    /// What the rank is doing at that line. If it waits for a child process, this also says where the child is.
    pub cause: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Straggler {
    /// Its global rank, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<i32>,
    /// Its pod.
    pub pod: String,
    /// Its node.
    pub node: String,
    /// How long a typical other rank waited for it, in microseconds.
    pub delay_us: f64,
    /// How long a typical other rank waited for it, as a percentage of the time in which the ranks were compared.
    pub delay_percent: f64,
    /// How long a typical other rank waited for it in each step, in microseconds. Absent if the step is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delay_per_step_us: Option<f64>,
    /// What the rank was doing while the others waited, and whether its GPU was throttled or hot.
    pub cause: String,
    /// The deepest frame of the user's own code in which it lost the time, as `train.py:88 in log_metrics`,
    /// or else an annotation.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub location: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Finding {
    /// One word, such as `DataLoader` or `HostSync`.
    pub kind: String,
    /// What is wrong.
    pub title: String,
    /// The ranks that it concerns. Absent for the whole job.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub concerns: String,
    /// What in the traces shows it, and how much of a step a fix could win at most.
    pub evidence: String,
    /// What to try.
    pub next_step: String,
    /// The deepest frame of the user's own code, or else an annotation.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub location: String,
}
