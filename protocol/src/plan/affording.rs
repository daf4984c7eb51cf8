//! Whether a trace fits in every process, and which sample would tell.
//!
//! A trace whose worst case fits needs no sample. Otherwise the processes are priced by samples that
//! were taken for this very request, since a job may have changed since its last trace.

use std::time::Duration;

use super::terms::{Goal, Member, Plan, Wish, timed_sample};
use crate::candidate::Candidate;
use crate::headroom::{Budget, Price, spoken, tightest_budget};
use crate::limits::SHORTEST_TRACE;

/// A sample speaks for a trace of up to this many times its length.
const REACH: u32 = 10;
/// One of this length speaks for any trace.
const REPRESENTATIVE: Duration = Duration::from_millis(1500);
const USUAL_SAMPLE: Duration = Duration::from_millis(500);
/// The memory of a sample is not given back, so it gets only one of this many parts of the room.
const PARTS_OF_ROOM: u32 = 3;

pub(super) enum Affordable<'a> {
    Yes,
    /// This sample comes first.
    Unknown(Plan),
    /// This limit is in the way. `fits` is a length that would pass.
    No {
        budget: Budget<'a>,
        fits: Option<Duration>,
    },
}

/// How long these processes can be traced, as far as is known.
pub(super) struct Room<'a> {
    /// The limit that sets `longest`.
    pub budget: Budget<'a>,
    pub longest: Duration,
    /// The longest sample to take now, or zero.
    pub longest_sample: Duration,
}

/// Gives nothing when no limit applies.
pub(super) fn room<'a>(wish: &Wish, members: &[Member<'a>]) -> Option<Room<'a>> {
    if wish.ignore_headroom {
        return None;
    }
    let tightest = |price: fn(&Candidate, _) -> Price| {
        let processes = members.iter().map(|(_, process)| *process);
        tightest_budget(processes, |process| price(process, wish.record))
    };
    let (priced, worst) = (tightest(Price::of)?, tightest(Price::worst_case)?);
    let lengths = members.iter().filter_map(|(_, process)| Some(process.samples.longest?.length));
    let reach = lengths
        .min()
        .filter(|&length| length < REPRESENTATIVE)
        .map_or(Duration::MAX, |length| length * REACH);
    let reach = reach.max(worst.longest());
    let longest = priced.longest().min(reach);
    let longest_sample = match (priced.longest() / PARTS_OF_ROOM).min(reach) {
        _ if longest < SHORTEST_TRACE => Duration::ZERO,
        share => whole_millis(share.max(SHORTEST_TRACE)),
    };
    Some(Room { budget: if reach < priced.longest() { worst } else { priced }, longest, longest_sample })
}

pub(super) fn check<'a>(wish: &Wish, length: Duration, members: &[Member<'a>]) -> Affordable<'a> {
    // The price stays claimed while the trace runs, so a worst case must leave half for other traces.
    // That does not hold for a trace that is no longer than its sample would be.
    let is_priced = members.iter().all(|(_, process)| process.samples.longest.is_some());
    let comfortable = if is_priced || length <= USUAL_SAMPLE { length } else { length * 2 };
    let Some(room) = room(wish, members).filter(|room| room.longest < comfortable) else {
        return Affordable::Yes;
    };
    let wanted = (length * 2 / REACH).clamp(USUAL_SAMPLE, REPRESENTATIVE * 2).min(length);
    let duration = whole_millis(wanted).min(room.longest_sample);
    let would_learn_more = |(_, process): &&Member<'_>| {
        process.samples.longest.is_none_or(|sample| sample.length * 2 <= duration)
    };
    let unpriced: Vec<_> = members.iter().filter(would_learn_more).copied().collect();
    if !duration.is_zero() && !unpriced.is_empty() {
        Affordable::Unknown(timed_sample(&unpriced, duration, Goal::Price))
    } else if length <= room.longest {
        Affordable::Yes
    } else {
        Affordable::No { budget: room.budget, fits: surely_fitting(room.longest) }
    }
}

/// A round length well within `longest`, which still fits when use and price have moved a little.
fn surely_fitting(longest: Duration) -> Option<Duration> {
    let millis = u64::try_from(longest.as_millis() * 2 / 3).ok()?;
    let unit = if millis < 1000 { 10 } else { 100 };
    Some(Duration::from_millis(millis / unit * unit)).filter(|&length| length >= SHORTEST_TRACE)
}

pub(super) fn advice(fits: Option<Duration>) -> String {
    fits.map_or("No useful length would fit".to_owned(), |fits| {
        format!("A duration of {} would fit", spoken(fits))
    })
}

/// The sentence that says which duration would fit in this budget.
pub fn advice_on_duration(budget: &Budget<'_>) -> String {
    advice(surely_fitting(budget.longest()))
}

fn whole_millis(length: Duration) -> Duration {
    Duration::new(length.as_secs(), length.subsec_millis() * 1_000_000)
}
