//! The question that comes before an order, and its answer.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::candidate::Candidate;
use crate::order::Window;
use crate::reason::Failure;
use crate::reference::{PodRef, RequestRef};
use crate::sample::Sampling;

/// Asks an agent which of its processes a request reaches.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SurveyRequest {
    pub request: RequestRef,
    /// Absent for a `node` target.
    pub pods: Option<Vec<PodRef>>,
    pub container: Option<String>,
    pub pids: Vec<i32>,
    pub job_id: Option<i64>,
}

/// The processes that a request reaches on one node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Survey {
    /// When the question came. With `now`, it tells how far the node's clock is off.
    pub asked: Timestamp,
    pub now: Timestamp,
    pub candidates: Vec<Candidate>,
    pub problems: Vec<Problem>,
    /// The number and the window of the request's latest attempt on this node.
    pub ordered: Option<(i32, Window)>,
    /// The request's latest measurement of a step on this node.
    pub pacing: Option<StepMeasurement>,
    /// The duration that the node's base config sets.
    pub duration: Option<Duration>,
    /// The warm-up that it sets.
    pub warmup: Option<Duration>,
    /// Absent from an agent of release 1, which takes no samples and reports no limits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sampling: Option<Sampling>,
    /// What each pod in which nothing polls is running, by its name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub contents: BTreeMap<String, PodContents>,
}

/// The strongest sign of a job's work in a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum PodContents {
    NoPyTorch,
    /// A process has loaded PyTorch.
    PyTorch,
    /// A process has a rank, a process group, a data loader or a GPU.
    #[serde(other)]
    Training,
}

/// Why a pod, or the node, gives no process or not all of them.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Problem {
    pub pod: String,
    pub failure: Failure,
    /// It is likely to pass by itself.
    pub passing: bool,
}

/// The outcome of an order that only measures one optimizer step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum StepMeasurement {
    Running,
    Failed,
    /// A step whose number is a multiple of `align` began at `start`, and took `step`.
    Measured {
        round: i32,
        align: u32,
        start: Timestamp,
        step: Duration,
    },
}
