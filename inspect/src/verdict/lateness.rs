//! How late each rank issues its collectives, by the flight recorders.

use std::collections::HashMap;

use gputrace_analysis::statistics::median;
use itertools::Itertools;

use super::rank::{GroupKey, Rank};
use crate::history::{CallKind, History, seconds_between};

/// A place in the step counts once it has come this often.
const LEAST_CALLS: usize = 3;
/// A steady straggler is late at this share of the calls.
const STEADY: f64 = 0.75;

/// In seconds.
#[derive(Clone, Copy, Default)]
pub struct Lateness {
    /// By how much it is late in a usual step.
    pub steady: f64,
    /// At how many calls that was seen.
    pub calls: usize,
    /// Its lateness at all calls together, as a share of their time. It also shows a rank that is late only at times.
    pub share: f64,
}

/// For each rank, in their order. None for one that shares too few collectives with the others.
pub fn lateness<'a>(ranks: &[Rank<'a>]) -> Vec<Option<Lateness>> {
    let calls = |rank: Rank<'a>| {
        let clock = rank.process.clock_ahead_us;
        let entries = rank.history().into_iter().flat_map(History::entries);
        let collectives = entries.filter(|(_, kind, _)| !kind.is_point_to_point);
        // The calls of a batch share a number.
        collectives
            .map(move |(call, kind, group)| {
                ((GroupKey::of(group), call.number), kind, call.issued_us.saturating_sub(clock))
            })
            .unique_by(|call| call.0)
            .collect_vec()
    };
    let calls = ranks.iter().map(|&rank| calls(rank)).collect_vec();
    let times = calls.iter().flatten().map(|&(id, _, time)| (id, time)).into_group_map();
    // The lower median, so that of two ranks the earlier one counts, and a slow half of the job shows.
    let usual = times.into_iter().filter(|(_, times)| times.len() > 1).map(|(id, mut times)| {
        let middle = (times.len() - 1) / 2;
        (id, *times.select_nth_unstable(middle).1)
    });
    let usual: HashMap<_, _> = usual.collect();

    let of_rank = |own: &Vec<(_, &CallKind, i64)>| {
        let late = || {
            own.iter()
                .filter_map(|&(id, kind, time)| Some((kind, (time, seconds_between(*usual.get(&id)?, time)))))
        };
        // Shapes that change with each batch would leave no place with enough calls.
        let by_kind = late().into_group_map().into_values();
        let by_operation =
            late().map(|(kind, call)| ((kind.group, &kind.operation), call)).into_group_map().into_values();
        let places = by_kind
            .chain(by_operation)
            .filter(|calls| calls.len() >= LEAST_CALLS)
            .map(|calls| at_place(&calls));
        places.reduce(|a, b| Lateness {
            share: a.share.max(b.share),
            ..if b.steady > a.steady { b } else { a }
        })
    };
    calls.iter().map(of_rank).collect()
}

/// From the time and the lateness of each call at one place of the step.
fn at_place(calls: &[(i64, f64)]) -> Lateness {
    let usual = median(calls.iter().map(|call| call.1)).unwrap_or(0.0).max(0.0);
    let is_steady =
        calls.iter().filter(|call| call.1 >= usual / 2.0).count() as f64 >= STEADY * calls.len() as f64;
    // Calls in quick succession are late by the same stretch of time, which counts once.
    let apart =
        calls.iter().tuple_windows().map(|(earlier, later)| (seconds_between(earlier.0, later.0), later.1));
    let (span, lost) =
        apart.fold((0.0, 0.0), |(span, lost), (gap, late)| (span + gap, lost + late.min(gap).max(0.0)));
    Lateness {
        steady: if is_steady { usual } else { 0.0 },
        calls: calls.len(),
        share: if span > 0.0 { lost / span } else { 0.0 },
    }
}
