//! The figures of one trace. Times are microseconds.

use serde::{Deserialize, Serialize};

/// The figures of one trace. One that has no meaning for the trace is left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Summary {
    pub kernel_count: u64,
    /// From the first GPU event's start to the last one's end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub span_us: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_percent: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compute_percent: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub communication_percent: Option<f64>,
    /// The share of communication time that compute also covers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overlap_percent: Option<f64>,
    pub event_count: u64,
    pub gpu_event_count: u64,
    pub repairs: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    /// When the profiler recorded, or else when the events took place.
    pub window: Window,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub steps: Option<Steps>,
    pub top_kernels: Vec<Total>,
    /// An operator's time includes the operators that it calls.
    pub top_operators: Vec<Total>,
    /// How many different kernels there were, listed or not.
    pub kernel_names: usize,
    pub operator_names: usize,
    pub copies: Vec<Copies>,
    pub idle_gaps: Vec<Gap>,
    pub timeline: Timeline,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Window {
    /// Since the Unix epoch.
    pub start_us: f64,
    pub duration_us: f64,
}

impl Window {
    pub fn end_us(self) -> f64 {
        self.start_us + self.duration_us
    }

    pub(crate) fn shifted(self, by_us: f64) -> Self {
        Self { start_us: self.start_us + by_us, ..self }
    }

    pub(crate) fn between(start_us: f64, end_us: f64) -> Self {
        Self { start_us, duration_us: (end_us - start_us).max(0.0) }
    }
}

/// The whole steps in a trace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Steps {
    /// `ProfilerStep`, `Optimizer.step`, `Server` or `Repetition`.
    pub source: String,
    pub count: usize,
    pub mean_us: f64,
    pub median_us: f64,
    pub min_us: f64,
    pub max_us: f64,
    /// How many took over a quarter longer than the median.
    pub long_count: usize,
    /// The standard deviation of their lengths.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deviation_us: Option<f64>,
    /// The same from the median absolute deviation, which a few very long steps do not move.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub typical_deviation_us: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Total {
    pub name: String,
    pub count: u64,
    pub total_us: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Copies {
    /// `HtoD`, `DtoH`, `DtoD`, `PtoP`, `HtoH` or `other`.
    pub direction: String,
    pub count: u64,
    /// Of the copies that state their size.
    pub bytes: u64,
    pub total_us: f64,
}

/// A time in which no GPU event ran.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Gap {
    /// From the start of the trace's window.
    pub at_us: f64,
    pub duration_us: f64,
    /// What took the CPU the longest during the gap.
    pub cpu: Activity,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Activity {
    pub kind: ActivityKind,
    /// Empty for time that is not told apart by name.
    pub name: String,
    pub total_us: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum ActivityKind {
    DataLoader,
    GpuCompute,
    GpuCopy,
    HostSync,
    /// Other calls of CUDA or HIP.
    Runtime,
    Operator,
    /// Inside an annotation or a Python function, but in no operator.
    Code,
    /// In nothing that was recorded.
    Untraced,
    #[default]
    #[serde(other)]
    Unknown,
}

/// Each string has a digit for each equal slice of `window`: the ninths of it that were covered.
/// Where kinds overlap, the first here takes the time. Without GPU events, compute means operators.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Timeline {
    /// From the first event to the last.
    pub window: Window,
    pub compute: String,
    pub communication: String,
    pub data_loading: String,
    /// The share of the whole window that each of the three took.
    pub percents: [f64; 3],
}

/// Counts and totals over the whole trace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Signals {
    /// Kernels that compute; without GPU events, operators outside the data loader.
    pub compute_us: f64,
    /// Communication that no compute covers.
    pub exposed_communication_us: f64,
    /// In the data loader, with no GPU event running.
    pub data_loader_us: f64,
    pub batches: u64,
    pub syncs: u64,
    pub sync_us: f64,
    /// Idle gaps that began while the host was blocked in a sync.
    pub idle_after_sync_us: f64,
    /// The call that blocked the longest, or `aten::item` if that was behind most of the time.
    pub sync_name: String,
    pub launches: u64,
    pub short_gaps: u64,
    pub short_gap_us: f64,
    pub pageable: Copies,
}
