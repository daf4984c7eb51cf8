//! Finds the ranks that slow a moving job down. The recorder says who is late, and the stacks say where.
//!
//! Neither is believed alone where it can mislead: clocks can be off, a GPU's host runs ahead, and
//! the ranks of a job may do different work at the same pace.

use std::collections::HashMap;

use gputrace_analysis::Excess;
use itertools::Itertools;

use super::lateness::{Lateness, lateness};
use super::rank::Rank;
use crate::digest::activity::Activity;
use crate::digest::places::Place;
use crate::digest::progress::Progress;
use crate::history::History;

/// The least share of a step that is worth naming a rank for.
const LEAST_SHARE: f64 = 0.05;
/// Less than this is the scheduler's noise.
const LEAST_SECONDS: f64 = 0.0015;
/// The least share when the stacks are the only evidence, or the rank is late only at times.
const LEAST_SHARE_BY_STACKS: f64 = 0.06;
/// The share of a delay that the stacks must show too.
const CONFIRMED: f64 = 0.4;
/// In standard deviations: enough to confirm the recorder, and enough to stand alone in a small job.
const CONFIRMING_DEVIATIONS: f64 = 1.5;
const SURE_DEVIATIONS: f64 = 4.0;
/// More than any clock that the operator took for right can be off.
const BEYOND_CLOCKS_SECONDS: f64 = 0.1;
/// A GPU that is this busy does not wait for its host.
const FED_GPU_PERCENT: f64 = 97.0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pattern {
    Steady,
    /// It is late at some steps only.
    Periodic,
    /// The job's ranks pass their results on, so it is a stage with more work.
    Stage,
}

pub struct Slow<'a> {
    pub rank: Rank<'a>,
    pub pattern: Pattern,
    /// The share of the time that it costs, from 0 to 1.
    pub share: f64,
    /// Where it spends more time than the others.
    pub place: Option<&'a Place>,
}

pub struct Comparison<'a> {
    /// The worst first.
    pub slow: Vec<Slow<'a>>,
    /// Whether a straggler would have shown.
    pub is_conclusive: bool,
}

/// What the stacks say of one rank, against a typical one.
struct ByStacks<'a> {
    /// By how much it waits less.
    waits_less: Excess,
    /// The same if locks count as waits for others. A wait for an asynchronous collective, as in `DTensor`, shows only as a lock.
    blocks_less: Excess,
    place: Option<(&'a Place, Excess)>,
}

pub fn compare<'a>(ranks: &[Rank<'a>], step: Option<f64>) -> Comparison<'a> {
    let (lateness, stacks) = (lateness(ranks), by_stacks(ranks));
    let passes_results_on = ranks.iter().any(|&rank| sends_or_receives(rank));
    // Among more ranks, chance gives a larger extreme.
    let sure = SURE_DEVIATIONS + (ranks.len() as f64 / 8.0).log10().max(0.0) * 0.6;
    let is_judged_later = |rank: Rank<'_>| rank.lacks_its_calls() && step.is_some() && !passes_results_on;
    let judge = |((&rank, late), stacks): ((&Rank<'a>, &Option<Lateness>), &ByStacks<'a>)| {
        let recorded = late.zip(step).filter(|_| !passes_results_on);
        let (pattern, share) = match recorded {
            _ if rank.feeds_its_gpu(FED_GPU_PERCENT) => None,
            None if is_judged_later(rank) => None,
            Some((late, step)) => by_recorder(rank, late, step, stacks, sure).map(|(pattern, share)| {
                // The other ranks' hosts run ahead of their GPUs, which makes this one look later than it is.
                let at_line = stacks.place.filter(|_| rank.is_on_gpu()).map(|(_, excess)| excess.share);
                (pattern, at_line.map_or(share, |at_line| share.min(at_line)))
            }),
            None => alone(rank, stacks, sure, ranks.len())
                .map(|share| (if passes_results_on { Pattern::Stage } else { Pattern::Steady }, share)),
        }?;
        let explains = |(_, excess): &(&Place, Excess)| {
            excess.share >= CONFIRMED * share && excess.deviations >= CONFIRMING_DEVIATIONS
        };
        Some(Slow {
            rank,
            pattern,
            share: share.min(1.0),
            place: stacks.place.filter(explains).map(|(place, _)| place),
        })
    };
    let slow = ranks.iter().zip(&lateness).zip(&stacks).filter(|_| ranks.len() > 1).filter_map(judge);
    let mut slow = slow.sorted_by(|a, b| b.share.total_cmp(&a.share)).collect_vec();
    // An outline has no calls to confirm its stacks. It counts if those show as much of the worst rank's line.
    if let Some(&Slow { pattern, share, place: Some(line), .. }) = slow.first() {
        let is_alike = |(place, excess): &(&Place, Excess)| {
            (&place.location, place.activity) == (&line.location, line.activity)
                && excess.share >= CONFIRMED * share
                && excess.deviations >= sure
        };
        let unjudged = ranks
            .iter()
            .zip(&stacks)
            .filter(|(rank, _)| is_judged_later(**rank) && !rank.feeds_its_gpu(FED_GPU_PERCENT));
        slow.extend(unjudged.filter_map(|(&rank, stacks)| {
            let (place, excess) = stacks.place.filter(is_alike)?;
            Some(Slow { rank, pattern, share: excess.share.min(share), place: Some(place) })
        }));
    }
    let has_enough_samples = |rank: &Rank<'_>| rank.samples >= 100 && !rank.is_on_gpu() && !rank.is_still;
    Comparison {
        slow,
        is_conclusive: step.is_some()
            && !ranks.iter().any(|rank| rank.lacks_its_calls())
            && !passes_results_on
            && lateness.iter().all(|late| late.is_some_and(|late| late.share < LEAST_SHARE_BY_STACKS))
            || ranks.iter().all(has_enough_samples)
                && stacks.iter().all(|stacks| {
                    stacks.waits_less.share.max(stacks.blocks_less.share) < LEAST_SHARE_BY_STACKS
                }),
    }
}

/// The ranks whose stacks differ most from a typical one's, as a straggler's would. The likeliest comes first.
pub fn likeliest<'a>(ranks: &[Rank<'a>], count: usize) -> Vec<Rank<'a>> {
    let deviations = |stacks: ByStacks<'_>| {
        let line = stacks.place.map(|(_, excess)| excess).unwrap_or_default();
        let large = [line, stacks.waits_less, stacks.blocks_less].into_iter();
        large
            .filter(|excess| excess.share >= CONFIRMED * LEAST_SHARE)
            .map(|excess| excess.deviations)
            .fold(0.0, f64::max)
    };
    let all = ranks.iter().copied().zip(by_stacks(ranks).into_iter().map(deviations));
    let possible = all.filter(|(rank, deviations)| {
        *deviations >= CONFIRMING_DEVIATIONS && !rank.feeds_its_gpu(FED_GPU_PERCENT)
    });
    possible.sorted_by(|a, b| b.1.total_cmp(&a.1)).take(count).map(|(rank, _)| rank).collect()
}

fn by_recorder(
    rank: Rank<'_>,
    late: Lateness,
    step: f64,
    stacks: &ByStacks<'_>,
    sure: f64,
) -> Option<(Pattern, f64)> {
    let shows = |excess: Excess, share: f64, deviations: f64| {
        excess.share >= CONFIRMED * share && excess.deviations >= deviations
    };
    let line = stacks.place.map(|(_, excess)| excess).unwrap_or_default();
    let share = late.steady / step;
    if share >= LEAST_SHARE && late.steady >= LEAST_SECONDS {
        // A rank whose clock is off is late too, and has nothing in its stacks to show for it.
        let is_confirmed = if rank.is_on_gpu() {
            shows(line, share, 2.0 * CONFIRMING_DEVIATIONS)
        } else {
            shows(stacks.waits_less, share, CONFIRMING_DEVIATIONS)
                || shows(stacks.blocks_less, share, CONFIRMING_DEVIATIONS)
                || shows(line, share, 2.0 * CONFIRMING_DEVIATIONS)
        };
        let is_too_slow_to_sample =
            step > rank.seconds / 2.0 && late.steady >= BEYOND_CLOCKS_SECONDS && !rank.is_on_gpu();
        let has_one_group = rank.history().is_some_and(History::has_one_group);
        if is_confirmed || is_too_slow_to_sample && has_one_group {
            // A rank that is slow at every layer is only a little late at each of their collectives.
            let by_waits = if stacks.waits_less.deviations >= sure && stacks.waits_less.share >= 2.0 * share {
                stacks.waits_less.share
            } else {
                0.0
            };
            return Some((Pattern::Steady, share.max(by_waits)));
        }
    }
    let is_sure = late.share >= LEAST_SHARE_BY_STACKS
        && shows(line, late.share, sure)
        && (rank.is_on_gpu()
            || [stacks.waits_less, stacks.blocks_less].into_iter().any(|less| shows(less, late.share, sure)));
    // What each of its calls is late by, in all, against what it loses.
    let is_always_late = late.steady * late.calls as f64 >= late.share * rank.seconds / 2.0;
    is_sure.then_some((if is_always_late { Pattern::Steady } else { Pattern::Periodic }, late.share))
}

/// The share that a rank costs, by its stacks alone.
fn alone(rank: Rank<'_>, stacks: &ByStacks<'_>, sure: f64, ranks: usize) -> Option<f64> {
    let is_sure = |excess: Excess| excess.share >= LEAST_SHARE_BY_STACKS && excess.deviations >= sure;
    let (place, excess) = stacks.place?;
    if rank.is_on_gpu() {
        // A line that runs may be one that waits for the GPU, and then the rank with most of it is the fastest.
        let may_be_waiting = matches!(place.activity, Activity::Python | Activity::PyTorch);
        return (ranks > 2 && !may_be_waiting && is_sure(excess)).then_some(excess.share);
    }
    (is_sure(stacks.waits_less) && excess.deviations >= 2.0 * CONFIRMING_DEVIATIONS)
        .then_some(stacks.waits_less.share)
}

fn sends_or_receives(rank: Rank<'_>) -> bool {
    let is_recorded = rank.progress.as_ref().is_some_and(Progress::has_point_to_point);
    let is_such_a_call = |place: &Place| ["send", "recv", "p2p"].iter().any(|word| place.call.contains(word));
    is_recorded
        || rank.share(|place| place.activity == Activity::Communication && is_such_a_call(place))
            >= LEAST_SHARE
}

fn by_stacks<'a>(ranks: &[Rank<'a>]) -> Vec<ByStacks<'a>> {
    let sampled = ranks.iter().filter(|rank| rank.samples > 0).collect_vec();
    // The lower median, with a zero for each rank that was never there.
    let typical = |shares: Vec<f64>| {
        let zeros = sampled.len() - shares.len();
        let middle = (sampled.len().saturating_sub(1) / 2).checked_sub(zeros);
        middle.and_then(|middle| shares.into_iter().sorted_by(f64::total_cmp).nth(middle)).unwrap_or(0.0)
    };
    let share_of = |rank: &Rank<'_>, place: &Place| f64::from(place.samples) / f64::from(rank.samples.max(1));
    let shares = sampled.iter().flat_map(|rank| {
        let own = rank
            .digest()
            .places
            .iter()
            .map(|place| ((&place.location, place.activity), share_of(rank, place)));
        own.into_grouping_map().sum()
    });
    let usual: HashMap<_, _> =
        shares.into_group_map().into_iter().map(|(key, shares)| (key, typical(shares))).collect();
    let usual_busy = typical(sampled.iter().map(|rank| 1.0 - rank.waiting_share()).collect());
    let unblocked =
        |rank: &Rank<'_>| 1.0 - rank.waiting_share() - rank.share(|place| place.activity == Activity::Lock);
    let usual_unblocked = typical(sampled.iter().map(|rank| unblocked(rank)).collect());
    let of_rank = |rank: &Rank<'a>| {
        let excess = |own, usual| {
            if rank.samples > 0 { Excess::of(own, usual, rank.samples.into()) } else { Excess::default() }
        };
        let working = rank.digest().places.iter().filter(|place| !place.activity.waits_for_others());
        let places = working.map(|place| {
            (
                place,
                excess(
                    share_of(rank, place),
                    usual.get(&(&place.location, place.activity)).copied().unwrap_or(0.0),
                ),
            )
        });
        ByStacks {
            waits_less: excess(1.0 - rank.waiting_share(), usual_busy),
            blocks_less: excess(unblocked(rank), usual_unblocked),
            place: places.max_by(|a, b| a.1.share.total_cmp(&b.1.share)),
        }
    };
    ranks.iter().map(of_rank).collect()
}
