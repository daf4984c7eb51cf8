//! Findings on what the traces lack, and so on how far a verdict holds.

use itertools::Itertools;

use super::ranks::{location, spent_in};
use super::setting::{Setting, Words, subject};
use crate::digest::record::Trait;
use crate::evidence::{Difference, Obstacle};
use crate::render::units::{counted, time};
use crate::text::printable;

const CANNOT_TELL: &str = "too little to tell whether there is a straggler";
const ALL_RANKS: &str = "Trace all ranks together: kubectl gputrace run TARGET, without --ranks.";

pub(super) fn nothing_recorded(traces: &[usize], others: usize, setting: &Setting<'_>) -> Words {
    let others =
        if others == 0 { String::new() } else { format!(", while {} did", counted(others, "other")) };
    Words::new(
        "Recorded nothing",
        format!("{} recorded nothing: idle, between steps or stuck", subject(&setting.names(traces))),
        format!(
            "{} ran no PyTorch operator during the trace{others}. A trace does not tell a process that is idle or \
             between two long steps from one that is stuck.",
            counted(traces.len(), "process"),
        ),
        "Run kubectl gputrace why TARGET, which tells whether the job moves and where each rank is. If it moves, trace \
         for longer than a step, such as with --duration 30s.",
    )
}

pub(super) fn cannot_compare(obstacle: Obstacle, traces: &[usize], setting: &Setting<'_>) -> Words {
    let longer = setting.longer_trace();
    let (evidence, next_step) = match obstacle {
        Obstacle::TooFewRanks => {
            ("Too few ranks: it takes the traces of two or more.".into(), ALL_RANKS.into())
        }
        Obstacle::NoSharedTime => (
            "No two traces cover the same time.".into(),
            "Trace the ranks with one request, and check that the nodes' clocks agree.".into(),
        ),
        Obstacle::TooFewCollectives => (
            "Ranks are compared by the collectives that they make together, and these traces hold fewer \
             than three of those."
                .into(),
            format!("If the processes do work together, record more: {longer}."),
        ),
        Obstacle::UnexplainedWaits { percent } => (
            format!(
                "Some ranks wait for others for up to {percent:.0}% of the time, but no rank is \
                clearly the one that they wait for."
            ),
            format!("Record more steps: {longer}."),
        ),
        Obstacle::MostAreLate { percent } => {
            let names = setting.names(traces);
            return Words::new(
                "Most ranks are slower than a few",
                format!(
                    "all other ranks are slower than {names}, where waiting takes {percent:.0}% of the time"
                ),
                format!(
                    "Waiting for the other ranks takes up to {percent:.0}% of the time on {names}. \
                    Either there is less work there, or all the others are slow."
                ),
                "Compare the ranks' accounts. Trace with --record shapes to see whether their inputs differ.",
            );
        }
        Obstacle::MissingRecords => (
            format!(
                "What looks like lateness on {} is time that the records lack, or that the \
                profiler took.",
                setting.names(traces)
            ),
            format!("Trace again: {longer}."),
        ),
    };
    Words::new("Cannot tell whether there is a straggler", CANNOT_TELL, evidence, next_step)
}

/// `size` is the job's number of ranks, in words.
pub(super) fn partial(compared: usize, traced: usize, size: &str) -> Words {
    let left_out = match traced - compared {
        0 => String::new(),
        count => {
            format!(" {} shared too few collectives, or no time, with the others.", counted(count, "trace"))
        }
    };
    Words::new(
        "Only a part of the job was compared",
        format!("{compared} of {size} ranks were compared, which is {CANNOT_TELL}"),
        format!(
            "{compared} of {size} ranks were compared, and they may all wait for one that was not.{left_out}"
        ),
        ALL_RANKS,
    )
}

pub(super) fn start_skew(skew_us: f64, shared_us: f64) -> Words {
    let evidence = format!(
        "The traces begin up to {} apart, so ranks were compared over the {} that they share. Each trace's own \
         figures cover all of it, waiting for a later rank included.",
        time(skew_us),
        time(shared_us),
    );
    Words::new(
        "The traces did not start together",
        "",
        evidence,
        "Trace all ranks with one request, and with --duration.",
    )
}

pub(super) fn no_whole_step(length_us: f64, setting: &Setting<'_>) -> Words {
    let next_step = if setting.has(Trait::Training) {
        format!("Record whole steps: {}.", setting.longer_trace())
    } else {
        format!("Record for longer: {}.", setting.longer_trace())
    };
    let evidence = format!(
        "No step begins and ends in the {} that were analyzed, so the figures may describe only a part of one.",
        time(length_us),
    );
    Words::new("No whole step", "no whole step was traced", evidence, next_step)
}

pub(super) fn single_stall(name: &str, length_us: f64, difference: Option<&Difference>) -> Words {
    let cause =
        difference.map(|difference| format!(", which was in {}", spent_in(difference))).unwrap_or_default();
    let words = Words::new(
        "One long wait",
        format!("the others once waited {} for {name}, which is {CANNOT_TELL}", time(length_us)),
        format!(
            "The others once waited {} for {name}{cause}. The traces do not show that this repeats.",
            time(length_us)
        ),
        "Record several times as long, to see whether it repeats: kubectl gputrace run TARGET --duration 60s.",
    );
    Words { location: location(difference), ..words }
}

pub(super) fn incomplete_record(
    damaged: u64,
    lost_kernels: u64,
    unknown: Option<&(u64, String)>,
    percent: Option<f64>,
) -> Words {
    let is_at_an_edge = percent.is_some() && lost_kernels == 0;
    let sentences = [
        (damaged > 0).then(|| format!("Left out for an impossible time: {}.", counted(damaged, "GPU event"))),
        (lost_kernels > 0)
            .then(|| format!("No usable kernel was recorded for {}.", counted(lost_kernels, "launch"))),
        is_at_an_edge.then(|| {
            "Some of the GPU's work is not in the trace. The profiler leaves out the kernels that were \
             launched before it was ready, and those that run across the trace's start or end."
                .into()
        }),
        percent.map(|percent| format!("What the GPU did in {percent:.0}% of the time is not known.")),
        unknown.map(|(count, category)| {
            format!(
                "Left out as not understood: {}, such as those of the category {}.",
                counted(count, "event"),
                printable(category)
            )
        }),
    ];
    let headline = match (percent, unknown) {
        (Some(percent), _) => format!("the GPU's records are missing for {percent:.0}% of the time"),
        (None, Some((_, category))) => format!("events such as {} are not understood", printable(category)),
        (None, None) => "some GPU records are damaged".into(),
    };
    let next_step = if percent.is_none() && unknown.is_some() {
        "Only CUDA and ROCm devices are analyzed. View the rest with kubectl gputrace merge."
    } else if is_at_an_edge {
        "Trace more steps or a longer time, so that the edges matter less. If more is then missing, the \
         profiler's buffers are full: trace less."
    } else {
        "Trace again. If kernels are still missing, trace a shorter time, so that the profiler's buffers \
         hold them all."
    };
    Words::new(
        "Records are damaged or missing",
        headline,
        sentences.into_iter().flatten().join(" "),
        next_step,
    )
}

pub(super) fn separate_jobs(count: usize) -> Words {
    Words::new(
        "These are separate jobs",
        "",
        format!("Traces that share a rank or differ in world size were analyzed apart, as {count} jobs."),
        "Analyze one job at a time, or compare two with kubectl gputrace diff.",
    )
}
