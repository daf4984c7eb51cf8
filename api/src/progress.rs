//! Whether a run moves, and what its triggers have found.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::request::Mode;
use crate::status::Phase;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Progress {
    /// Moving, Slow, Stalled, Unknown, or Ended once the run has.
    pub state: ProgressState,
    /// Since when it is in that state.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Time>,
    /// Why the state is Unknown, Slow or Stalled.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// The step time in words, such as `412ms`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub step: String,
    /// The median step of the 30 s before `updateTime`, in microseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step_us: Option<i64>,
    /// The usual step of this attempt, in microseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline_us: Option<i64>,
    /// When these figures were taken. They are written again once they are 2% off, usually at most each minute.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub update_time: Option<Time>,
    /// The number of the attempt that these figures belong to.
    pub attempt: i64,
    /// The longest pause after which the run went on within the last day, such as a checkpoint. Only a silence that
    /// is 1.5 times as long counts as a stall.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub longest_pause: Option<KnownPause>,
    /// The last 20 changes of the state, the latest last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<ProgressChange>,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Deserialize,
    Serialize,
    JsonSchema,
    strum::Display,
    strum::EnumIter,
)]
pub enum ProgressState {
    #[default]
    Unknown,
    Moving,
    Slow,
    Stalled,
    Ended,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KnownPause {
    /// How long no collective was issued.
    pub seconds: i64,
    /// When it ended.
    pub end_time: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProgressChange {
    /// When the state began.
    pub time: Time,
    /// The new state.
    pub state: ProgressState,
    /// The step at that time, in microseconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step_us: Option<i64>,
}

/// One firing of a trigger, and what its request found.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Capture {
    /// The trigger's name.
    pub trigger: String,
    /// Stall, Slowdown or Schedule.
    pub cause: Cause,
    /// When the stall or the slowdown began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Time>,
    /// When the trigger fired.
    pub time: Time,
    /// True while the stall or the slowdown lasts, and if the run ended in it. The trigger does not fire for it again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ongoing: bool,
    /// The number of the run's attempt.
    pub attempt: i64,
    /// The request's name.
    pub request: String,
    /// The request's mode.
    pub mode: Mode,
    /// Absent until the request is made, then Pending, and at last the phase in which it finished.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
    /// The request's verdict, or why it has none.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub verdict: String,
    /// The first rank that the verdict names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rank: Option<i32>,
    /// That rank's pod.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub pod: String,
    /// That rank's line, as `data.py:41 in read_shard`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub location: String,
    /// The run's step when the trigger fired, in microseconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step_us: Option<i64>,
    /// By how much that step had lately varied, in percent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub noise_percent: Option<i64>,
    /// What changed since the run's previous scheduled capture. Only a scheduled capture has this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comparison: Option<Comparison>,
}

impl Capture {
    /// Whether its request has finished, or could not be made.
    pub fn is_settled(&self) -> bool {
        self.phase.is_some_and(Phase::is_finished)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize, JsonSchema, strum::Display)]
pub enum Cause {
    Stall,
    Slowdown,
    Schedule,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Comparison {
    /// The earlier request.
    pub with: String,
    /// True if the step got slower by more than the noise.
    pub regression: bool,
    /// By how much the step got slower, or below zero quicker.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub percent: Option<i64>,
    /// The change in words, with its cause if both are traces.
    pub message: String,
}
