//! What must be known of the traces before any is written: their ranks, and where they lie in time.

use std::io;

use itertools::Itertools;

use crate::files::{Input, MAX_GPU_EVENTS, in_parallel};
use crate::job::clocks::synchronize;
use crate::job::rank::Rank;
use crate::read::Sink;
use crate::read::event::Event;
use crate::read::file::{FileError, read_file};
use crate::render::wording::merging::Remark;
use crate::trace::collector::{Limits, digest_within};
use crate::trace::spans::Span;

/// No work was launched this many nanoseconds before its trace began.
const LONG_BEFORE: i64 = 600_000_000_000;
/// Traces that begin so many nanoseconds apart are worth one more reading, to compare their clocks.
const SUSPECT_SKEW: i64 = 10_000_000;
const LEAST_CORRECTION_US: f64 = 1000.0;

pub(super) struct Survey {
    pub input: Input,
    pub rank: Option<i32>,
    /// What puts its times on the merged trace's wall clock.
    pub base: i64,
    /// From the first event's start to the last one's.
    pub extent: Option<Span>,
    /// Events that begin earlier are damaged.
    pub earliest: i64,
    /// The members of its header and the times that could not be used.
    pub unusable: Vec<String>,
}

/// The starts of a trace's events.
#[derive(Default)]
struct Starts {
    /// The earliest in each power of two, so that a few damaged times do not hide the true first.
    earliest: std::collections::BTreeMap<u32, i64>,
    latest: Option<i64>,
}

impl Sink for Starts {
    fn event(&mut self, event: &Event<'_>) -> io::Result<()> {
        if let Some(start) = event.category().and_then(|_| event.start()) {
            let earliest = self.earliest.entry(start.max(0).leading_zeros()).or_insert(start);
            *earliest = start.min(*earliest);
            self.latest = self.latest.max(Some(start));
        }
        Ok(())
    }
}

pub(super) fn survey(input: &Input) -> Result<Survey, FileError> {
    let mut starts = Starts::default();
    let header = read_file(&input.path, &mut starts).map_err(|cause| cause.at(&input.path))?;
    let stated = header.window.and_then(|(start, _)| start);
    // CUPTI gives a record that it could not complete the time zero.
    let first_real = starts.earliest.values().copied().filter(|&start| start > 0).min();
    let earliest = stated.or(first_real).map_or(i64::MIN, |start| start - LONG_BEFORE);
    let first = starts.earliest.values().copied().filter(|&start| start >= earliest).chain(stated).min();
    Ok(Survey {
        input: input.clone(),
        rank: input.context.rank.or(header.rank),
        base: header.base_for(first.unwrap_or(0)),
        extent: first.zip(starts.latest),
        earliest,
        unusable: header.unusable.members().collect(),
    })
}

/// Moves traces that do not begin together to where their collectives meet.
pub(super) fn correct_clocks(surveys: &mut [Survey]) -> Vec<Remark> {
    let starts = surveys.iter().filter_map(|survey| Some(survey.base.saturating_add(survey.extent?.0)));
    if starts.minmax().into_option().is_none_or(|(first, last)| last.saturating_sub(first) < SUSPECT_SKEW) {
        return Vec::new();
    }
    // Traces that share a rank are of separate jobs, whose collectives never meet.
    let is_one_job = surveys.iter().filter_map(|survey| survey.rank).all_unique();
    let inputs = surveys.iter().filter(|_| is_one_job).map(|survey| survey.input.clone()).collect_vec();
    let limits = Limits { gpu_events: MAX_GPU_EVENTS, ..Limits::default() };
    let digests = in_parallel(&inputs, |input| digest_within(&input.path, limits).ok());
    let ranks = inputs.iter().zip(&digests).enumerate();
    let mut ranks = ranks
        .filter_map(|(trace, (input, digest))| {
            Some(Rank { trace, digest: digest.as_ref()?, context: &input.context, clock: 0.0 })
        })
        .collect_vec();
    synchronize(&mut ranks);
    let moved = ranks.iter().filter(|rank| rank.clock.abs() >= LEAST_CORRECTION_US).collect_vec();
    for rank in &moved {
        #[allow(clippy::cast_possible_truncation, reason = "the cast saturates")]
        let ahead = (rank.clock * 1e3) as i64;
        surveys[rank.trace].base = surveys[rank.trace].base.saturating_sub(ahead);
    }
    let by_us = moved.iter().map(|rank| rank.clock.abs()).fold(0.0, f64::max);
    let moved = (!moved.is_empty()).then_some(Remark::Moved { traces: moved.len(), by_us });
    moved.into_iter().chain(apart(surveys).map(|by_us| Remark::Apart { by_us })).collect()
}

/// How long after one trace's end another begins, if any does.
fn apart(surveys: &[Survey]) -> Option<f64> {
    let extents = || {
        surveys
            .iter()
            .filter_map(|survey| Some((survey.base, survey.extent.filter(|extent| extent.0 < extent.1)?)))
    };
    let last_start = extents().map(|(base, extent)| base.saturating_add(extent.0)).max()?;
    let first_end = extents().map(|(base, extent)| base.saturating_add(extent.1)).min()?;
    (last_start > first_end).then(|| last_start.saturating_sub(first_end) as f64 / 1e3)
}
