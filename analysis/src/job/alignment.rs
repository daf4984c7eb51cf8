//! Lines up two ranks' sequences of collectives.
//!
//! Counting does not work, because an on-demand trace begins anywhere in a step, and clocks alone
//! do not, because nodes differ by more than a small collective takes. So one sequence is slid along
//! the other, and the ends of collectives, which ranks share, show where it fits.

use itertools::Itertools;

use crate::digest::collectives::{Collective, Group, Operation};
use crate::statistics::median;

/// How many places a sequence is slid each way from a first guess.
const SHIFTS: isize = 32;
const SAMPLES: usize = 24;
/// By how much two ranks' records of one collective may miss each other, in microseconds.
const SLACK: f64 = 50.0;

#[derive(Clone, Copy)]
pub(super) struct Call {
    pub start: f64,
    pub end: f64,
    pub operation: u8,
}

/// `clock` is how far the rank's clock is ahead.
pub(super) fn call(group: &Group, Collective(start, length, operation): Collective, clock: f64) -> Call {
    let start = group.origin_us - clock + f64::from(start);
    Call { start, end: start + f64::from(length), operation }
}

pub(super) fn calls(group: &Group, clock: f64) -> Vec<Call> {
    group.collectives.iter().map(|&collective| call(group, collective, clock)).collect()
}

#[derive(Clone, Copy)]
struct Fit {
    shift: isize,
    pairs: usize,
    /// The median difference of the ends, and the mean distance from it.
    offset: f64,
    scatter: f64,
}

/// The fits around the shift at which the clocks agree.
fn fits_by_clock(reference: &[Call], own: &[Call]) -> Vec<Fit> {
    let nearest = |calls: &[Call], to: f64| {
        calls.iter().map(|call| (call.end - to).abs()).position_min_by(f64::total_cmp)
    };
    let last_shared = |calls: &[Call]| calls.last().map_or(0.0, |call| call.end);
    let anchor = last_shared(reference).min(last_shared(own));
    let guess = nearest(own, anchor).zip(nearest(reference, anchor));
    guess.map_or_else(Vec::new, |(ours, theirs)| {
        fits_around(reference, own, ours.cast_signed() - theirs.cast_signed())
    })
}

fn fits_around(reference: &[Call], own: &[Call], guess: isize) -> Vec<Fit> {
    (guess - SHIFTS..=guess + SHIFTS).filter_map(|shift| fit(reference, own, shift)).collect()
}

fn nearest_in_time(fits: &[Fit]) -> Option<Fit> {
    let distance = |fit: &Fit| fit.offset.abs() + fit.scatter;
    fits.iter().copied().min_by(|a, b| distance(a).total_cmp(&distance(b)))
}

/// The tightest fit, if its scatter is far below `other_scatter`. Of equal ones, the longest.
fn by_rhythm(fits: &[Fit], other_scatter: f64) -> Option<Fit> {
    let tight = fits.iter().filter(|fit| fit.pairs >= 6 && fit.scatter * 5.0 + 1.0 < other_scatter);
    tight.copied().min_by(|a, b| a.scatter.round().total_cmp(&b.scatter.round()).then(b.pairs.cmp(&a.pairs)))
}

/// The places by which `own` is ahead of `reference`, when both are on one clock.
pub(super) fn shift(reference: &[Call], own: &[Call]) -> Option<isize> {
    nearest_in_time(&fits_by_clock(reference, own)).map(|fit| fit.shift)
}

/// How far the clock of `own` is ahead, for two traces that overlap in time.
pub(super) fn small_offset(reference: &[Call], own: &[Call]) -> f64 {
    let mut fits = fits_by_clock(reference, own);
    let Some(by_clock) = nearest_in_time(&fits) else { return 0.0 };
    let ending_together = own.len().cast_signed() - reference.len().cast_signed();
    if (ending_together - by_clock.shift).abs() > SHIFTS / 2 {
        fits.extend(fits_around(reference, own, ending_together));
    }
    // Steps repeat, so the rhythm overrules the clocks only if it fits far better elsewhere.
    let best = by_rhythm(&fits, by_clock.scatter).unwrap_or(by_clock);
    // An offset within the scatter is more likely a busy CPU than a clock.
    if best.pairs >= 3 && best.offset.abs() > 3.0 * best.scatter { best.offset } else { 0.0 }
}

/// The same for two traces whose clocks share no moment. None unless their rhythm shows that they ran together.
pub(super) fn large_offset(reference: &[Call], own: &[Call]) -> Option<f64> {
    let fits = fits_around(reference, own, own.len().cast_signed() - reference.len().cast_signed());
    // Two runs of one program fit about as well at every whole step, and one run at one place alone.
    let scatters = fits.iter().filter(|fit| fit.pairs >= 6).map(|fit| fit.scatter).sorted_by(f64::total_cmp);
    by_rhythm(&fits, scatters.into_iter().nth(1)?).map(|fit| fit.offset)
}

fn fit(reference: &[Call], own: &[Call], shift: isize) -> Option<Fit> {
    let (reference, own) =
        (reference.get((-shift).max(0).unsigned_abs()..)?, own.get(shift.max(0).unsigned_abs()..)?);
    let count = reference.len().min(own.len());
    // An odd stride, so as not to sample the same place of an alternating sequence each time.
    let sampled = || reference.iter().zip(own).step_by((count / SAMPLES) | 1);
    if sampled().filter(|(a, b)| a.operation != b.operation).count() * 4 > sampled().count() {
        return None;
    }
    let together = sampled()
        .filter(|(a, b)| a.operation == b.operation && Operation::numbered(a.operation).ends_together());
    let differences = together.map(|(a, b)| b.end - a.end).collect_vec();
    let offset = median(differences.iter().copied())?;
    let scatter = differences.iter().map(|difference| (difference - offset).abs()).sum::<f64>()
        / differences.len() as f64;
    Some(Fit { shift, pairs: differences.len(), offset, scatter })
}

/// For each call of `reference`, the place of the same in `own`. Survives a record that was lost.
pub(super) fn pair(reference: &[Call], own: &[Call], shift: Option<isize>) -> Vec<Option<u16>> {
    let mut places = vec![None; reference.len()];
    let is_same = |theirs: usize, ours: usize| {
        reference.get(theirs).zip(own.get(ours)).is_some_and(|(a, b)| {
            a.operation == b.operation && a.start.max(b.start) <= a.end.min(b.end) + SLACK
        })
    };
    let (mut theirs, mut ours) = (0, 0);
    while let Some((a, b)) = reference.get(theirs).zip(own.get(ours)) {
        // Collectives that run back to back all touch, so the shift decides among them.
        let by_shift =
            shift.and_then(|shift| theirs.checked_add_signed(shift)).filter(|&place| place >= ours);
        let taken_later =
            shift.and_then(|shift| ours.checked_add_signed(-shift)).filter(|&place| place > theirs);
        if let Some(place) = by_shift.filter(|&place| is_same(theirs, place)) {
            ours = place;
        } else if let Some(place) = taken_later.filter(|&place| is_same(place, ours)) {
            theirs = place;
        }
        if is_same(theirs, ours) {
            places[theirs] = u16::try_from(ours).ok();
            (theirs, ours) = (theirs + 1, ours + 1);
        } else if a.end < b.end {
            theirs += 1;
        } else {
            ours += 1;
        }
    }
    places
}
