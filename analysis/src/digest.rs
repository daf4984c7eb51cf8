//! What is kept of a trace: small enough to store beside it, and to hold thousands of.
//!
//! Programs a release apart exchange these, so every field has a default. Times are microseconds.

use serde::{Deserialize, Serialize};

/// A trace's summary, and what comparing it with other ranks takes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Digest {
    pub rank: Option<i32>,
    pub world_size: Option<u32>,
    pub host: Option<String>,
    pub summary: Summary,
    pub signals: Signals,
    /// Where the time went that was not spent waiting in a collective, longest first.
    pub activities: Vec<Activity>,
    pub groups: Vec<Group>,
}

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

    pub(crate) fn between(start_us: f64, end_us: f64) -> Self {
        Self { start_us, duration_us: (end_us - start_us).max(0.0) }
    }
}

/// The whole steps in a trace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Steps {
    /// `ProfilerStep` or `Optimizer.step`.
    pub source: String,
    pub count: usize,
    pub mean_us: f64,
    pub median_us: f64,
    pub min_us: f64,
    pub max_us: f64,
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

/// The measurements that findings rest on.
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

/// A rank's collectives in one process group, in order of their start.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Group {
    /// The same on all of the group's ranks.
    pub key: String,
    /// Since the Unix epoch.
    pub origin_us: f64,
    /// Whether earlier collectives were dropped to keep the digest small. A truncated group with no
    /// collectives stands for the groups that were dropped whole.
    pub truncated: bool,
    pub collectives: Vec<Collective>,
}

/// The start after the group's origin, the length, and the operation. A tuple keeps the JSON short.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Collective(pub u32, pub u32, pub u8);

impl Collective {
    /// An operation's number is its place here. Digests hold the numbers, so only ever append.
    const OPERATIONS: [&str; 9] = [
        "allreduce",
        "reducescatter",
        "allgather",
        "alltoall",
        "sendrecv",
        "broadcast",
        "reduce",
        "gather",
        "scatter",
    ];

    pub(crate) fn operation(name: &[u8]) -> u8 {
        let letters = name.iter().take_while(|&&byte| byte != b'(').filter(|byte| byte.is_ascii_alphabetic());
        let name: String = letters.map(|byte| char::from(byte.to_ascii_lowercase())).collect();
        (0..)
            .zip(Self::OPERATIONS)
            .find(|(_, word)| name.contains(word))
            .map_or(u8::MAX, |(number, _)| number)
    }

    /// An operation with a root lets some ranks leave before others have come.
    pub(crate) fn ends_together(operation: u8) -> bool {
        !(5..=8).contains(&operation)
    }
}
