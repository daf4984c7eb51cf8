//! What goes into a plan, and what comes out.

use std::time::Duration;

use jiff::Timestamp;

use crate::candidate::Candidate;
use crate::limits::{
    DEFAULT_DURATION, DEFAULT_GPU_DURATION, DEFAULT_STEPS, DEFAULT_WARMUP, LONGEST_DEFAULT_DURATION,
    MAX_WARMUP,
};
use crate::order::{RecordOptions, Window};
use crate::reason::Failure;
use crate::schedule::{start_time, steps_time};

/// What a request asks for.
#[derive(Clone, Copy, Debug)]
pub struct Wish {
    pub length: Length,
    /// Absent when nobody chose one.
    pub warmup: Option<Duration>,
    pub record: RecordOptions,
    pub ignore_headroom: bool,
    /// The processes take their steps together.
    pub is_one_job: bool,
    /// The attempt that the trace will be, counted from 1.
    pub attempt: i32,
    /// Until the request times out.
    pub time_left: Duration,
}

impl Wish {
    /// The warm-up of a trace by duration. One that somebody chose gets one attempt.
    pub fn warmup_for<'a>(&self, processes: impl IntoIterator<Item = &'a Candidate>) -> Duration {
        match self.warmup {
            Some(chosen) if self.attempt == 1 => chosen,
            chosen => chosen.unwrap_or(DEFAULT_WARMUP).max(attach_time(processes)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    /// The user gave this duration.
    Exactly(Duration),
    /// The user gave none, so this one may be shortened.
    AtMost(Duration),
    /// Whole training steps.
    Steps(u32),
}

/// How much to record. The start is chosen when the orders go out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    Time {
        duration: Duration,
        warmup: Duration,
    },
    /// Calls of an optimizer, from one whose number is a multiple of `align`.
    Calls {
        count: u32,
        align: u32,
    },
    /// Whole steps, from one whose number is a multiple of `align`. Each process's rhythm turns them into calls.
    Steps {
        count: u32,
        align: u32,
    },
}

impl Extent {
    /// The window of an order that goes out now, and its `whole_steps_after`. The arguments are those of [`start_time`].
    pub fn schedule(
        self,
        processes: &[&Candidate],
        now: Timestamp,
        survey: Duration,
        attempt: i32,
    ) -> (Window, Option<Timestamp>) {
        match self {
            Self::Time { duration, warmup } => (
                Window::Timed {
                    start: start_time(processes, warmup, now, survey, attempt),
                    warmup,
                    duration,
                },
                None,
            ),
            Self::Calls { count, align } => (Window::Steps { count, align }, None),
            Self::Steps { count, align } => {
                (Window::Steps { count, align }, Some(steps_time(processes, now, survey)))
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Plan {
    /// A process must rest after its last trace.
    Wait,
    Sample {
        /// Indexes into the processes.
        processes: Vec<usize>,
        extent: Extent,
        goal: Goal,
    },
    Trace {
        extent: Extent,
        /// Says why the trace is shorter than the default.
        warning: Option<String>,
    },
    /// No process is to be traced.
    Refuse(Failure),
    /// As `Refuse`, but only until the traces of other requests have ended.
    Crowded(Failure),
}

/// What a sample is taken for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    Price,
    Rhythm,
    /// As `Rhythm`, for a process whose samples have shown no optimizer so far.
    FirstStep,
}

/// A process with its index. It has not been refused.
pub(super) type Member<'a> = (usize, &'a Candidate);

/// The step that the flight recorders of these processes show. Of several jobs, it is the slowest one's.
pub fn watched_step<'a>(processes: impl IntoIterator<Item = &'a Candidate>) -> Option<Duration> {
    processes.into_iter().filter_map(|process| process.step).max()
}

/// The duration of a trace for which nobody chose one.
pub fn default_duration<'a>(processes: impl IntoIterator<Item = &'a Candidate> + Clone) -> Duration {
    let uses_gpu = processes.clone().into_iter().any(|process| process.uses_gpu);
    let least = if uses_gpu { DEFAULT_GPU_DURATION } else { DEFAULT_DURATION };
    // A trace begins and ends within a step.
    let steps = watched_step(processes).unwrap_or_default().saturating_mul(DEFAULT_STEPS + 1);
    let tenths = steps.min(LONGEST_DEFAULT_DURATION).as_millis().div_ceil(100);
    least.max(Duration::from_millis(100) * u32::try_from(tenths).unwrap_or(0))
}

/// The warm-up within which every profiler is expected to be ready, in whole seconds.
pub(super) fn attach_time<'a>(processes: impl IntoIterator<Item = &'a Candidate>) -> Duration {
    let longest = processes.into_iter().map(|process| process.attach_time).max().unwrap_or_default();
    Duration::from_secs(longest.as_secs() + u64::from(longest.subsec_nanos() > 0)).min(MAX_WARMUP)
}

pub(super) fn timed_sample(members: &[Member<'_>], duration: Duration, goal: Goal) -> Plan {
    let extent = Extent::Time { duration, warmup: attach_time(members.iter().map(|(_, process)| *process)) };
    Plan::Sample { processes: members.iter().map(|(index, _)| *index).collect(), extent, goal }
}
