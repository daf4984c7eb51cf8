//! Where the time of one GPU went, in parts that add up to it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::summary::Window;
use crate::statistics::share;

/// Each moment belongs to one part.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Part {
    /// Kernels that compute. On a CPU: operators, and the model's code between them.
    Compute,
    /// Copies and fills that no compute hides.
    Copies,
    /// Data on its way between ranks, which no compute hides.
    Transfer,
    /// In a collective or a receive that another rank has not reached.
    Waiting,
    /// Transfer or waiting. Telling them apart takes the other ranks' traces.
    Communication,
    /// In this and all that follow, the GPU is idle, and the part says what the host was doing.
    DataLoader,
    /// The program's own code.
    HostCode,
    /// Refilling the queue that a sync had emptied.
    Sync,
    Allocator,
    GarbageCollection,
    /// Short gaps between kernels.
    Launching,
    /// The process kept another of its GPUs busy.
    OtherGpus,
    Profiler,
    /// Compiling, loading kernels, and trying out algorithms.
    WarmUp,
    /// The GPU probably worked, but the trace lacks the records.
    Unrecorded,
    #[default]
    #[serde(other)]
    Unexplained,
}

impl Part {
    pub(crate) fn is_communication(self) -> bool {
        matches!(self, Self::Transfer | Self::Waiting | Self::Communication)
    }

    /// Whether the trace shows a GPU that had nothing to do.
    pub(crate) fn is_idle(self) -> bool {
        !self.is_communication() && !matches!(self, Self::Compute | Self::Copies | Self::Unrecorded)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Account {
    /// The GPU's number in its process. Absent in the account of a CPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu: Option<u32>,
    /// The whole steps, or all of the trace if they leave much of it out.
    pub window: Window,
    /// The mean step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step_us: Option<f64>,
    /// Microseconds, which add up to the length of `window`.
    pub parts: BTreeMap<Part, f64>,
    /// Where in the program the host's larger parts were spent.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub places: Vec<Place>,
}

impl Account {
    pub fn time_us(&self, part: Part) -> f64 {
        self.parts.get(&part).copied().unwrap_or(0.0)
    }

    pub fn percent(&self, part: Part) -> f64 {
        share(self.time_us(part), self.window.duration_us)
    }

    /// The share of the parts that pass the test.
    pub(crate) fn percent_of(&self, test: impl Fn(Part) -> bool) -> f64 {
        let times = self.parts.iter().filter(|(part, _)| test(**part)).map(|(_, time)| *time);
        share(crate::statistics::total(times), self.window.duration_us)
    }

    pub(crate) fn places_of(&self, part: Part) -> impl Iterator<Item = &Place> {
        self.places.iter().filter(move |place| place.part == part)
    }

    /// What a time in `window` comes to in a mean step.
    pub(crate) fn per_step(&self, time_us: f64) -> Option<f64> {
        Some(time_us * self.step_us? / self.window.duration_us.max(1e-3))
    }
}

/// A spot in the program, and the time of one part that was spent there.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Place {
    pub part: Part,
    /// The deepest frame of the user's own code, as `train.py:88 in log_metrics`, or else an annotation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
    /// The calls below it that hold most of the time: the outermost and the innermost.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<String>,
    pub total_us: f64,
}

impl Place {
    /// What tells it from other places, on any rank and in any run.
    pub(crate) fn key(&self) -> Option<&str> {
        self.location.as_deref().or(self.calls.first().map(String::as_str))
    }
}
