//! What an analysis found, as figures. `render::wording` puts it into sentences. Times are microseconds.

use crate::digest::account::{Part, Place};
use crate::digest::compute::InputSize;
use crate::digest::record::Standstill;
use crate::digest::summary::{Activity, Copies};
use crate::member::{CpuThrottling, GpuHealth};
use crate::report::{CollectiveTotal, FindingKind};

#[derive(Clone)]
pub(crate) struct Observation {
    pub evidence: Evidence,
    /// Places in the report's traces, the worst first. Empty for the whole job.
    pub traces: Vec<usize>,
    /// The share of a step that it takes, which is the most that a fix could win.
    pub percent: Option<f64>,
}

impl Observation {
    pub fn of_job(evidence: Evidence) -> Self {
        Self { evidence, traces: Vec::new(), percent: None }
    }

    pub fn cost(&self) -> f64 {
        self.percent.unwrap_or(0.0)
    }
}

#[derive(Clone)]
pub(crate) enum Evidence {
    /// The ranks that stand where most do come first.
    Hang {
        stands: Vec<Stand>,
        length_us: f64,
    },
    NothingRecorded {
        others: usize,
    },
    NoGpuEvents {
        events: u64,
    },
    /// The worst comes first.
    Late {
        pattern: Pattern,
        ranks: Vec<LateRank>,
    },
    /// `suspect` is a part of the ranks' accounts that is as large as what they lose.
    Rotating {
        late_ranks: usize,
        steps: usize,
        per_step_us: Option<f64>,
        suspect: Option<Part>,
    },
    /// `lighter` are the traces of stages that have less to do than most.
    Bubble {
        lighter: Vec<usize>,
        per_step_us: Option<f64>,
    },
    SlowTransfer {
        collective: CollectiveTotal,
        usual_gigabytes_per_second: f64,
    },
    /// The host leaves the GPU idle, or a CPU job does something other than compute.
    Part(PartCost),
    Communication {
        may_be_waiting: bool,
        overlap_percent: Option<f64>,
    },
    PageableCopies(Copies),
    NoTensorCores,
    GpuThrottled(GpuHealth),
    CpuThrottled(CpuThrottling),
    IncompleteRecord {
        damaged: u64,
        lost_kernels: u64,
        unknown: Option<(u64, String)>,
    },
    SingleStall {
        length_us: f64,
        difference: Option<Difference>,
    },
    CannotCompare(Obstacle),
    /// `expected` is at least so many, unless `is_size_known`.
    Partial {
        compared: usize,
        traced: usize,
        expected: usize,
        is_size_known: bool,
    },
    StartSkew {
        skew_us: f64,
        shared_us: f64,
    },
    NoWholeStep {
        length_us: f64,
    },
    SeparateJobs {
        count: usize,
    },
}

/// The ranks that stood at one place.
#[derive(Clone)]
pub(crate) struct Stand {
    pub traces: Vec<usize>,
    /// None for ranks that ran operators.
    pub at: Option<Standstill>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Pattern {
    Steady,
    /// All traced ranks of the worst one's node, and few others.
    WholeNode,
    Periodic {
        stalls: usize,
        stall_us: f64,
        steps: usize,
    },
    /// Steadily late, but only in a run of steps.
    Spell {
        late_steps: usize,
        steps: usize,
    },
    /// `work_ratio` compares its work with that of the other stages.
    Stage {
        work_ratio: f64,
    },
}

#[derive(Clone)]
pub(crate) struct LateRank {
    pub trace: usize,
    pub delay_us: f64,
    pub delay_percent: f64,
    pub per_step_us: Option<f64>,
    pub last_in: usize,
    pub collectives: usize,
    pub activity: Option<Activity>,
    pub difference: Option<Difference>,
    /// The line at which sampled stacks show it more often than the others.
    pub sampled_line: Option<String>,
    /// This and the next are present only where the other ranks fare better.
    pub cpu: Option<CpuThrottling>,
    pub gpu: Option<GpuHealth>,
    pub tentative: bool,
}

/// The part in which a late rank spent more time than the others.
#[derive(Clone)]
pub(crate) struct Difference {
    pub part: Part,
    /// Over the compared time.
    pub more_us: f64,
    pub detail: Detail,
}

#[derive(Clone)]
pub(crate) enum Detail {
    Unknown,
    Place(Place),
    LargerInputs {
        own: InputSize,
        others: InputSize,
    },
    /// It ran as many kernels as the others. Only with shapes are its inputs known to be no larger.
    SlowerGpu {
        longer_percent: f64,
        has_same_inputs: bool,
    },
    /// The kernel, or on a CPU the operator, that holds most of the difference.
    Name(String),
}

#[derive(Clone)]
pub(crate) struct PartCost {
    pub part: Part,
    pub on_gpu: bool,
    pub gpus: usize,
    pub total_us: f64,
    pub per_step_us: Option<f64>,
    pub place: Option<Place>,
    /// One long step holds most of it.
    pub is_in_one_step: bool,
    /// The batches, syncs or launches in the whole trace, whichever the part is about.
    pub count: u64,
}

/// Why the traces do not show whether there is a straggler.
#[derive(Clone, Copy)]
pub(crate) enum Obstacle {
    TooFewRanks,
    NoSharedTime,
    TooFewCollectives,
    /// Ranks wait this share of the time, in no pattern.
    UnexplainedWaits {
        percent: f64,
    },
    /// A few ranks wait this share of the time for all the others.
    MostAreLate {
        percent: f64,
    },
    /// A rank seems late only by time that its trace does not record.
    MissingRecords,
}

impl Evidence {
    pub fn kind(&self) -> FindingKind {
        match self {
            Self::Hang { .. } => FindingKind::Hang,
            Self::NothingRecorded { .. } => FindingKind::NothingRecorded,
            Self::NoGpuEvents { .. } => FindingKind::NoGpuEvents,
            Self::Late { pattern: Pattern::Steady | Pattern::WholeNode | Pattern::Spell { .. }, .. } => {
                FindingKind::Straggler
            }
            Self::Late { pattern: Pattern::Periodic { .. }, .. } => FindingKind::PeriodicStall,
            Self::Late { pattern: Pattern::Stage { .. }, .. } => FindingKind::PipelineImbalance,
            Self::Rotating { .. } => FindingKind::RotatingStraggler,
            Self::Bubble { .. } => FindingKind::PipelineBubble,
            Self::SlowTransfer { .. } => FindingKind::SlowTransfer,
            Self::Part(cost) => match cost.part {
                Part::DataLoader => FindingKind::DataLoader,
                Part::HostCode => FindingKind::HostCode,
                Part::Sync => FindingKind::HostSync,
                Part::Allocator => FindingKind::AllocatorStalls,
                Part::GarbageCollection => FindingKind::GarbageCollection,
                Part::Launching => FindingKind::LaunchBound,
                Part::Profiler => FindingKind::ProfilerOverhead,
                Part::WarmUp => FindingKind::WarmUp,
                _ => FindingKind::MostlyIdle,
            },
            Self::Communication { .. } => FindingKind::CommunicationNotOverlapped,
            Self::PageableCopies(_) => FindingKind::PageableCopies,
            Self::NoTensorCores => FindingKind::NoTensorCores,
            Self::GpuThrottled(_) => FindingKind::GpuThrottled,
            Self::CpuThrottled(_) => FindingKind::CpuThrottled,
            Self::IncompleteRecord { .. } => FindingKind::IncompleteRecord,
            Self::SingleStall { .. } => FindingKind::SingleStall,
            Self::CannotCompare(_) => FindingKind::CannotCompare,
            Self::Partial { .. } => FindingKind::PartialComparison,
            Self::StartSkew { .. } => FindingKind::StartSkew,
            Self::NoWholeStep { .. } => FindingKind::NoWholeStep,
            Self::SeparateJobs { .. } => FindingKind::SeparateJobs,
        }
    }
}
