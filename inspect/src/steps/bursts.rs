//! Tells a step with several equal reductions from several steps with a pause after them.
//!
//! DDP over identical layers has equal buckets, and then only their times show where a step begins.

use itertools::Itertools;

use crate::history::seconds_between;

/// A gap is long when it has this many times the length of a short one.
const LONG_GAP: f64 = 2.0;
/// A forward pass takes at least this share of a step.
const LEAST_FORWARD_SHARE: f64 = 0.25;
/// No job spends more than this share of its time on checkpoints and evaluations.
const MOST_PAUSED_SHARE: f64 = 0.75;
/// No job pauses after so few steps.
const FEW_CALLS: usize = 8;
/// Calls that follow each other so closely are layers rather than steps.
const LAYER_SECONDS: f64 = 0.01;

/// One call of a kind, with the counts of what came before it.
#[derive(Clone, Copy, Debug)]
pub struct Occurrence {
    pub issued_us: i64,
    /// Among the calls of its family.
    pub position: u64,
    pub losses: u64,
    pub barriers: u64,
    pub others: u64,
}

/// Gives the first call of each burst, or all calls if they come in none.
pub fn first_of_each_step<'a>(calls: &[&'a Occurrence]) -> Vec<&'a Occurrence> {
    burst_starts(calls).map_or_else(|| calls.to_vec(), |starts| starts.iter().map(|&at| calls[at]).collect())
}

fn burst_starts(calls: &[&Occurrence]) -> Option<Vec<usize>> {
    let gap_before = |at: usize| seconds_between(calls[at - 1].issued_us, calls[at].issued_us);
    let gaps = (1..calls.len()).map(gap_before).sorted_by(f64::total_cmp).collect_vec();
    let short = *gaps.get(gaps.len() * 2 / 5)?;
    // A busy machine stretches some short gaps too, so the widest limits are tried first.
    let limits = [64.0, 16.0, 4.0, 1.0].map(|factor| short * LONG_GAP * factor);
    let found = limits.into_iter().filter_map(|limit| {
        let starts = (1..calls.len()).filter(|&at| gap_before(at) > limit).collect_vec();
        let sizes = starts.iter().tuple_windows().map(|(start, next)| next - start).counts();
        let (size, repeats) = sizes.into_iter().max_by_key(|&(size, repeats)| (repeats, size))?;
        (size > 1 && repeats >= 2 && repeats * size * 3 >= calls.len()).then_some((size, starts))
    });
    let (size, starts) = found.min_by_key(|(size, _)| *size)?;

    let inside = (1..calls.len()).filter(|at| starts.binary_search(at).is_err()).collect_vec();
    let mostly = |gaps: &[usize], has: fn(&Occurrence, &Occurrence) -> bool| {
        gaps.iter().filter(|&&at| has(calls[at - 1], calls[at])).count() * 2 > gaps.len()
    };
    // Between the buckets of a step there is no other call, and a checkpoint often ends in a barrier.
    let has_call_between = |earlier: &Occurrence, later: &Occurrence| {
        later.others > earlier.others || later.position > earlier.position + 1
    };
    let has_barrier_between = |earlier: &Occurrence, later: &Occurrence| later.barriers > earlier.barriers;
    if short > LAYER_SECONDS && (mostly(&inside, has_call_between) || mostly(&starts, has_barrier_between)) {
        return None;
    }
    let long = starts.iter().map(|&at| gap_before(at)).sorted_by(f64::total_cmp).nth(starts.len() / 2)?;
    let share = long / (long + short * (size - 1) as f64);
    let least =
        if size <= FEW_CALLS || short <= LAYER_SECONDS { LEAST_FORWARD_SHARE } else { MOST_PAUSED_SHARE };
    (share >= least).then_some(starts)
}
