//! The result of an analysis. Times are microseconds.

use serde::{Deserialize, Serialize};

use crate::digest::account::Account;
use crate::digest::compute::Compute;
use crate::digest::minor::MinorNames;
use crate::digest::summary::{Activity, Summary, Window};
use crate::member::{CpuThrottling, GpuHealth};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Report {
    /// One line, of at most 240 bytes.
    pub verdict: String,
    /// One for each member, in the order given. Of a job that was analyzed from outlines, only some.
    pub traces: Vec<TraceReport>,
    /// How many members were analyzed, and are not among `traces`.
    #[serde(skip_serializing_if = "is_zero")]
    pub unlisted_traces: usize,
    /// The traces that are worth opening.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub highlights: Vec<Highlight>,
    /// One, unless traces share a rank or differ in world size.
    pub jobs: Vec<Job>,
    /// The worst first, and at most 16 for a job.
    pub stragglers: Vec<Straggler>,
    /// The costliest first and caveats last, and at most one of each kind for a job.
    pub findings: Vec<Finding>,
    /// By their mean time over all traces that recorded something.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub top_kernels: Vec<MeanTotal>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub top_operators: Vec<MeanTotal>,
    /// Which values in the traces could not be used. Files with the same ones share a note.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// A message for each file that could not be analyzed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<String>,
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
fn is_zero(count: &usize) -> bool {
    *count == 0
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Highlight {
    /// Its place in [`Report::traces`].
    pub trace: usize,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// A finding singles it out.
    Suspect,
    /// A healthy rank to compare with: with the suspect before it, if there is one.
    #[serde(other)]
    Peer,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TraceReport {
    pub file: String,
    pub rank: Option<i32>,
    /// `rank 7`, or else the pod or the file, whichever tells it from the others.
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    /// Its place in [`Report::jobs`].
    pub job: usize,
    #[serde(flatten)]
    pub summary: Summary,
    /// The share of the compared time in which it waited for other ranks to come.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait_percent: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_health: Option<GpuHealth>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_throttling: Option<CpuThrottling>,
    /// One for each GPU, the busiest first; without GPU events, one for the CPU.
    pub accounts: Vec<Account>,
    pub compute: Compute,
    /// For means over the ranks, and of no use to a reader.
    #[serde(skip)]
    pub minor_names: MinorNames,
    pub findings: Vec<Finding>,
}

/// A kernel or an operator in a mean trace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MeanTotal {
    pub name: String,
    pub count: f64,
    pub total_us: f64,
    /// Its share of the trace.
    pub percent: f64,
}

/// The collectives of one group, operation and size.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CollectiveTotal {
    pub group: String,
    pub operation: String,
    /// The ranks in the group, if the traces say.
    pub ranks: Option<u32>,
    pub bytes: Option<u64>,
    pub count: usize,
    /// The median over the calls of the shortest time that any traced rank spent in it.
    pub transfer_us: f64,
    /// How much longer a rank spent in it, on average.
    pub wait_us: f64,
    pub bus_gigabytes_per_second: Option<f64>,
    /// Some of the group's ranks were not traced, so `transfer_us` may include waiting for them.
    pub may_include_waits: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Job {
    /// The members that recorded something.
    pub traces: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub world_size: Option<u32>,
    /// This and the next three are means over the traces that have the figure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_percent: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compute_percent: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub communication_percent: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overlap_percent: Option<f64>,
    /// The median over the traces of their median step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step_us: Option<f64>,
    /// The whole steps in the compared time.
    pub steps: usize,
    /// The time that every compared rank recorded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shared_window: Option<Window>,
    /// From the first rank's start of recording to the last one's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_skew_us: Option<f64>,
    pub matched_collectives: usize,
    /// Whether the traces sufficed to look for a straggler.
    pub compared: bool,
    /// Those that took the longest, and at most 32.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub collectives: Vec<CollectiveTotal>,
}

/// A rank that the others wait for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Straggler {
    pub rank: Option<i32>,
    pub name: String,
    pub file: String,
    /// Its place in [`Report::traces`].
    pub trace: usize,
    pub node: Option<String>,
    pub pod: Option<String>,
    /// How long a typical other rank waited for it, in all.
    pub delay_us: f64,
    /// The same, as a share of the compared time.
    pub delay_percent: f64,
    pub delay_per_step_us: Option<f64>,
    /// It came last to this many of its `collectives`.
    pub last_in: usize,
    pub collectives: usize,
    /// What it spent more time on than the others, and how much more; none if nothing stands out.
    pub activity: Option<Activity>,
    /// The same in words, and always present.
    pub cause: String,
    /// The deepest frame of the user's own code in which it lost the time, or else an annotation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
    /// Says so if its GPU was throttled or hot.
    pub gpu: Option<String>,
    /// It was seen over fewer than three steps.
    pub tentative: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Finding {
    pub kind: FindingKind,
    pub title: String,
    pub evidence: String,
    pub next_step: String,
    /// The names of the first 8 traces that it concerns, the worst first. Empty for the whole job.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub traces: Vec<String>,
    /// How many traces it concerns.
    pub trace_count: usize,
    /// The share of the time that it concerns, where it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub percent: Option<f64>,
    /// The share of a step that a fix could win at most.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gain_percent: Option<f64>,
    /// The deepest frame of the user's own code, or else an annotation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum FindingKind {
    NothingRecorded,
    Straggler,
    NoGpuEvents,
    DataLoader,
    LaunchBound,
    HostSync,
    MostlyIdle,
    CommunicationNotOverlapped,
    PageableCopies,
    GpuThrottled,
    SingleStall,
    CannotCompare,
    StartSkew,
    PartialComparison,
    NoWholeStep,
    SeparateJobs,
    Hang,
    PeriodicStall,
    RotatingStraggler,
    PipelineImbalance,
    PipelineBubble,
    SlowTransfer,
    HostCode,
    AllocatorStalls,
    GarbageCollection,
    CpuThrottled,
    NoTensorCores,
    IncompleteRecord,
    ProfilerOverhead,
    WarmUp,
    Paused,
    MemoryPressure,
    NoFlightRecorder,
    #[default]
    #[serde(other)]
    Unknown,
}

impl FindingKind {
    /// Whether it is about how far the traces can be trusted, and not about the job.
    pub fn is_caveat(self) -> bool {
        matches!(
            self,
            Self::SingleStall
                | Self::CannotCompare
                | Self::StartSkew
                | Self::PartialComparison
                | Self::NoWholeStep
                | Self::SeparateJobs
                | Self::IncompleteRecord
                | Self::ProfilerOverhead
                | Self::WarmUp
                | Self::NoFlightRecorder
                | Self::Unknown
        )
    }

    /// Whether it leaves little to measure, and so comes before what costs time.
    pub(crate) fn is_grave(self) -> bool {
        matches!(self, Self::Hang | Self::Paused | Self::NothingRecorded | Self::NoGpuEvents)
    }

    /// Whether only a comparison of ranks can show it.
    pub(crate) fn is_between_ranks(self) -> bool {
        matches!(
            self,
            Self::Straggler
                | Self::PeriodicStall
                | Self::RotatingStraggler
                | Self::PipelineImbalance
                | Self::PipelineBubble
                | Self::SlowTransfer
        )
    }

    /// Its name in JSON and in a request's status.
    pub fn name(self) -> String {
        crate::text::variant_name(self)
    }
}

impl Finding {
    pub(crate) const LISTED: usize = 8;

    /// Notes the names of the traces that it concerns.
    #[must_use]
    pub fn about<'a>(self, names: impl ExactSizeIterator<Item = &'a str>) -> Self {
        Self {
            trace_count: names.len(),
            traces: names.take(Self::LISTED).map(str::to_owned).collect(),
            ..self
        }
    }

    /// The traces that it concerns, as a phrase.
    pub fn subjects(&self) -> String {
        let ranks: Option<Vec<_>> = self.traces.iter().map(|name| name.strip_prefix("rank ")).collect();
        let listed = match ranks {
            Some(mut ranks) if ranks.len() > 1 => {
                ranks.sort_by_key(|&rank| (rank.len(), rank));
                format!("ranks {}", ranks.join(", "))
            }
            _ => self.traces.join(", "),
        };
        match self.trace_count.saturating_sub(self.traces.len()) {
            0 => listed,
            more => format!("{listed} and {more} more"),
        }
    }
}
