//! What an inspection could not see.

use gputrace_analysis::render::capitalized;
use gputrace_analysis::{Finding, FindingKind};
use itertools::Itertools;

use super::absence::Absence;
use super::rank::Rank;
use super::words::{concerning, finding, form, names, numbered};
use crate::history::Recorder;

pub fn caveats(ranks: &[Rank<'_>], absence: &Absence<'_>, is_absence_blamed: bool) -> Vec<Finding> {
    let absent = Some(absence).filter(|_| !is_absence_blamed).and_then(absent);
    [no_recorder(ranks), no_stacks(ranks), absent].into_iter().flatten().collect()
}

fn no_recorder(ranks: &[Rank<'_>]) -> Option<Finding> {
    let in_group = || ranks.iter().copied().filter(|rank| rank.has_process_group && rank.progress.is_none());
    let unreadable = in_group().filter(|rank| rank.recorder != Recorder::Unused).collect_vec();
    let without = if unreadable.is_empty() && ranks.iter().all(|rank| rank.progress.is_none()) {
        in_group().collect()
    } else {
        unreadable
    };
    let (why, next_step) = match without.first()?.recorder {
        Recorder::Off => (
            "is turned off",
            "Set TORCH_NCCL_TRACE_BUFFER_SIZE=2000, which covers Gloo too. It is the default from PyTorch 2.11 on.",
        ),
        Recorder::NotFound => (
            "cannot be found, since PyTorch's libraries have no symbols or cannot be opened",
            "Use a build of PyTorch that is not stripped.",
        ),
        Recorder::UnknownLayout => ("has a layout that this release does not know", "Upgrade gputrace."),
        Recorder::Unused | Recorder::Read(_) => {
            ("holds no collective", "That is normal at the start of a job, and for Gloo before PyTorch 2.8.")
        }
    };
    let evidence = format!(
        "PyTorch's flight recorder {why}. So the verdict rests on stacks, and knows only the time that it watched."
    );
    Some(concerning(
        finding(FindingKind::NoFlightRecorder, "No record of collectives", evidence, next_step),
        if without.len() < ranks.len() { &without } else { &[] },
        "",
    ))
}

fn no_stacks(ranks: &[Rank<'_>]) -> Option<Finding> {
    let without = ranks.iter().copied().filter(|rank| rank.stacks_error.is_some()).collect_vec();
    let evidence = format!(
        "{}: {}.",
        capitalized(&names(&without[..without.len().min(1)])),
        without.first()?.stacks_error.as_ref()?
    );
    let next_step = "The verdict has its collectives and its kernel state, and no line.";
    Some(concerning(
        finding(FindingKind::IncompleteRecord, "Python's stacks cannot be read", evidence, next_step),
        &without,
        "",
    ))
}

fn absent(absence: &Absence<'_>) -> Option<Finding> {
    let numbers = absence.gone.keys().chain(&absence.unseen).copied().collect_vec();
    let evidence = format!(
        "{} {} not among the inspected processes.",
        capitalized(&numbered(&numbers)),
        form(numbers.len(), "is", "are")
    );
    let next_step = "Inspect the whole job, and see the request's status for pods that were not reached.";
    (!numbers.is_empty()).then(|| {
        finding(FindingKind::PartialComparison, "Some ranks were not inspected", evidence, next_step)
    })
}
