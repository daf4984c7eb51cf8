//! Whether the traces of a settled attempt leave something that another attempt may do better.

use std::time::Duration;

use gputrace_api::GpuTraceRequestStatus as Status;
use gputrace_protocol::since;

use super::entries::traces;

/// Ranks that start further apart than this, and than most of a step, record different steps.
const TOLERATED_SKEW: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setbacks {
    None,
    /// A process dropped its start, began late, or found less room than was planned with.
    MissedStart,
    /// The ranks of a trace by iterations began at different steps.
    DifferentSteps,
}

pub fn setbacks(status: &Status, iterations: Option<u32>) -> Setbacks {
    let missed = traces(status).filter(|(_, trace)| trace.missed_its_start()).count();
    // Among thousands of ranks some always miss, and would again. That is not worth tracing them all twice.
    let is_tolerated = status.manifest.is_some() && missed * 100 <= traces(status).count();
    if missed > 0 && !is_tolerated {
        Setbacks::MissedStart
    // Ranks that part ways twice most likely do not step together at all.
    } else if status.attempt == 1 && iterations.is_some_and(|steps| have_parted(status, steps) == Some(true))
    {
        Setbacks::DifferentSteps
    } else {
        Setbacks::None
    }
}

fn have_parted(status: &Status, steps: u32) -> Option<bool> {
    let entries = || status.current_entries();
    let first_start = entries().filter_map(|entry| Some(entry.first_start.as_ref()?.0)).min()?;
    let last_start = entries().filter_map(|entry| Some(entry.last_start.as_ref()?.0)).max()?;
    let first_end = entries().filter_map(|entry| Some(entry.first_end.as_ref()?.0)).min()?;
    let step = since(first_start, first_end) / (steps + 1);
    Some(since(first_start, last_start) > TOLERATED_SKEW.max(step * 3 / 4))
}
