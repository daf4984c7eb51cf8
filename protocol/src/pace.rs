//! How quickly a pod's workers step, as their flight recorders show it.

use serde::{Deserialize, Serialize};

/// One pod at one moment. Its times are lengths, so that no two clocks are compared.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Pace {
    pub namespace: String,
    pub pod: String,
    /// The median of the latest steps.
    pub step_seconds: Option<f64>,
    /// Why there is no step.
    pub no_step: Option<NoStep>,
    /// It changes with each step.
    pub steps: u64,
    /// It grows when steps are measured in another way, as when training begins after an evaluation.
    pub phase: u32,
    /// The time since the last collective of any of its workers.
    pub silent_seconds: Option<f64>,
    /// The longest silence that has ended within the last day.
    pub longest_pause: Option<Pause>,
    /// A worker is being traced, which slows it.
    pub is_traced: bool,
    /// The share of the scheduler's latest periods in which a CPU limit stopped a worker, from 0 to 1.
    pub throttled_share: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Pause {
    pub seconds: f64,
    /// The time since its end.
    pub age_seconds: f64,
}

/// Why a step is not known. Of several reasons, the first in this list says most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub enum NoStep {
    TooFewSteps,
    NoGradients,
    RecorderOff,
    UnknownLayout,
    NoCollectives,
    RecorderNotFound,
    TurnedOff,
    TooManyWorkers,
    /// It also stands for a reason that only a later release knows.
    #[serde(other)]
    Unreadable,
}

impl NoStep {
    /// The cause, and what to do about it.
    pub fn message(self) -> &'static str {
        match self {
            Self::TooFewSteps => "It has taken too few steps so far.",
            Self::NoGradients => {
                "It has issued collectives, but no reduction of gradients has recurred. It may be starting, serving, \
                 or running without data parallelism."
            }
            Self::RecorderOff => {
                "PyTorch's flight recorder is off, as it is by default before PyTorch 2.11. Set \
                 TORCH_NCCL_TRACE_BUFFER_SIZE=2000 in the job."
            }
            Self::UnknownLayout => {
                "This release of gputrace cannot read the flight recorder of this PyTorch."
            }
            Self::NoCollectives => {
                "It has recorded no collective. It may be starting, and a job of one process never has any."
            }
            Self::RecorderNotFound => {
                "PyTorch's flight recorder was not found. PyTorch is not loaded yet, or its libraries are stripped."
            }
            Self::TurnedOff => "An administrator has turned runs.watchSteps or policy.inspection off.",
            Self::TooManyWorkers => "Its node has more workers than an agent watches.",
            Self::Unreadable => "The agent cannot read its workers' memory. `kubectl gputrace why` says why.",
        }
    }
}

/// A pod's step over its whole life.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StepHistory {
    pub pod: String,
    /// The time that one point stands for. It doubles as the pod gets older.
    pub interval_seconds: i64,
    /// Oldest first. A time in which no step ended has none.
    pub points: Vec<StepPoint>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StepPoint {
    /// In seconds since 1970.
    pub time: i64,
    pub step_seconds: f64,
}

/// Writes a step's time with three digits, as `412ms` or `2.05s`.
pub fn spoken_step(seconds: f64) -> String {
    match seconds {
        ..0.009_995 => format!("{:.2}ms", seconds * 1000.0),
        ..0.099_95 => format!("{:.1}ms", seconds * 1000.0),
        ..0.999_5 => format!("{:.0}ms", seconds * 1000.0),
        ..9.995 => format!("{seconds:.2}s"),
        _ => format!("{seconds:.1}s"),
    }
}
