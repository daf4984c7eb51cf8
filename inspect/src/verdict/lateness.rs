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

/// A collective, as all of its members know it.
type CallId<'a> = (GroupKey<'a>, u64);

/// One rank's part in a collective. The time is in microseconds of the operator's clock.
struct Issued<'a> {
    id: CallId<'a>,
    kind: &'a CallKind,
    time: i64,
}

/// When the members of one collective issued it.
struct Arrivals {
    /// The lower median, so that of two ranks the earlier one counts, and a slow half of the job shows.
    usual: i64,
    last: i64,
}

/// For each rank, in their order. None for one that shares too few collectives with the others.
pub fn lateness(ranks: &[Rank<'_>]) -> Vec<Option<Lateness>> {
    let calls = ranks.iter().map(|&rank| collectives(rank)).collect_vec();
    let times = calls.iter().flatten().map(|call| (call.id, call.time)).into_group_map();
    let arrivals = times.into_iter().filter(|(_, times)| times.len() > 1).map(|(id, mut times)| {
        times.sort_unstable();
        (id, Arrivals { usual: times[(times.len() - 1) / 2], last: times[times.len() - 1] })
    });
    let arrivals: HashMap<_, _> = arrivals.collect();
    calls.iter().map(|own| of_rank(own, &arrivals)).collect()
}

fn collectives(rank: Rank<'_>) -> Vec<Issued<'_>> {
    let entries = rank.history().into_iter().flat_map(History::entries);
    let issued = entries.filter(|(_, kind, _)| !kind.is_point_to_point).map(|(call, kind, group)| Issued {
        id: (GroupKey::of(group), call.number),
        kind,
        time: call.issued_us.saturating_sub(rank.process.clock_ahead_us),
    });
    // The calls of a batch share a number.
    issued.unique_by(|call| call.id).collect()
}

fn of_rank<'a>(own: &[Issued<'a>], arrivals: &HashMap<CallId<'a>, Arrivals>) -> Option<Lateness> {
    // A rank that had to wait for another in one group comes late to the next, and that is not its own delay.
    let mut held_until = i64::MIN;
    let late = own.iter().filter_map(|call| {
        let Arrivals { usual, last } = *arrivals.get(&call.id)?;
        let seconds = seconds_between(usual.max(held_until), call.time);
        if last > call.time {
            held_until = held_until.max(last);
        }
        Some((call.kind, (call.time, seconds)))
    });
    let late = late.collect_vec();

    let operation = |kind: &'a CallKind| (kind.group, &kind.operation);
    let by_kind = late.iter().copied().into_group_map();
    // Shapes that change with each batch would leave no place with enough calls.
    let by_operation = late.iter().map(|&(kind, call)| (operation(kind), call)).into_group_map();
    // FSDP makes the same call for each layer, and only the calls before it mark the first one of a step.
    let in_context = late
        .iter()
        .tuple_windows()
        .map(|(first, second, &(kind, call))| ([first.0, second.0, kind].map(operation), call));
    let places = by_kind
        .into_values()
        .chain(by_operation.into_values())
        .chain(in_context.into_group_map().into_values());
    places
        .filter(|calls| calls.len() >= LEAST_CALLS)
        .map(|calls| at_place(&calls))
        .reduce(|a, b| Lateness { share: a.share.max(b.share), ..if b.steady > a.steady { b } else { a } })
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
