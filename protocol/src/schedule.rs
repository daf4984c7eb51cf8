//! The one time at which every process starts its trace.

use std::time::Duration;

use gputrace_kineto::TICK;
use jiff::Timestamp;

use crate::candidate::Candidate;
use crate::time::since;

/// The time from here to a config in its slot, on a quiet cluster.
const DELIVERY_TIME: Duration = Duration::from_millis(100);
/// How late the poll of a lone process may come. If it misses its start, it is tried again.
const SLACK_FOR_ONE: Duration = Duration::from_millis(150);
/// The same for several processes. It is longer, since a rank that is missing beside others stays missing.
const SLACK_FOR_SEVERAL: Duration = Duration::from_millis(350);
/// How far to keep the warm-up's start after any tick, best first, in ms. None above the slack is sought.
const TICK_GUARDS_MS: [i64; 6] = [300, 200, 100, 40, 15, 5];
/// A tick's time is known to within this many ms.
const TICK_ERROR_MS: i64 = 12;

/// The earliest start that the slowest poll allows. All times are by one clock.
///
/// `survey` is how long the survey took, which is about what the orders will take.
pub fn start_time(
    processes: &[&Candidate],
    warmup: Duration,
    now: Timestamp,
    survey: Duration,
    attempt: i32,
) -> Timestamp {
    let ordered = arrival(now, survey);
    let handover = |process: &&Candidate| {
        let poll = first_poll(process, ordered);
        // A process that failed an attempt may be short of CPU, so it gets a poll to spare.
        if attempt > 1 { poll + process.poll_interval.max(TICK) } else { poll }
    };
    let last_handover = processes.iter().map(handover).max().unwrap_or(ordered);
    let slack = if processes.len() > 1 { SLACK_FOR_SEVERAL } else { SLACK_FOR_ONE };
    // libkineto looks at a config only at its next tick, and needs the whole warm-up from then.
    let earliest = (last_handover + slack + survey + TICK).as_millisecond() + 1;
    // A process's first config starts its tick.
    let tick = |process: &&Candidate| process.tick.unwrap_or_else(|| handover(process)).as_millisecond();
    let ticks: Vec<_> = processes.iter().map(tick).collect();
    Timestamp::from_millisecond(clear_of_ticks(earliest, &ticks, slack)).unwrap_or(ordered) + warmup
}

/// The time after which every process is to begin a trace by steps. The arguments are those of [`start_time`].
pub fn steps_time(processes: &[&Candidate], now: Timestamp, survey: Duration) -> Timestamp {
    let ordered = arrival(now, survey);
    let last_handover = processes.iter().map(|process| first_poll(process, ordered)).max().unwrap_or(ordered);
    // A step of warm-up keeps the profiler's attach out of the trace. On a GPU it also lets the
    // kernels that were launched ahead be recorded.
    let needs_warmup = processes.iter().any(|process| process.uses_gpu || process.tick.is_none());
    let step = processes.iter().filter_map(|process| Some(process.samples.rhythm?.step)).max();
    last_handover + SLACK_FOR_ONE + step.filter(|_| needs_warmup).unwrap_or_default()
}

/// When an order that is sent now will be with its agent.
fn arrival(now: Timestamp, survey: Duration) -> Timestamp {
    now + DELIVERY_TIME + survey * 2
}

/// The process's first poll from this time on.
pub fn first_poll(process: &Candidate, from: Timestamp) -> Timestamp {
    let interval = process.poll_interval.max(TICK);
    let missed = since(process.next_poll, from).as_nanos().div_ceil(interval.as_nanos());
    process.next_poll + interval.saturating_mul(missed.try_into().unwrap_or(0))
}

/// The first time from `earliest` that does not lie just after a tick.
///
/// libkineto takes a config at the one tick in the second before the warm-up. If the warm-up
/// begins just after a tick, and that tick comes late, there is no such tick.
fn clear_of_ticks(earliest: i64, ticks: &[i64], slack: Duration) -> i64 {
    let mut phases: Vec<_> = ticks.iter().map(|tick| tick.rem_euclid(1000)).collect();
    phases.sort_unstable();
    phases.dedup();
    let clear = |guard| {
        let is_clear =
            |time: &i64| phases.iter().all(|phase| (time - phase).rem_euclid(1000) > guard + TICK_ERROR_MS);
        (earliest..earliest + 1000).find(is_clear)
    };
    let is_sought = |guard: &i64| u128::from(guard.unsigned_abs()) < slack.as_millis();
    TICK_GUARDS_MS.into_iter().filter(is_sought).find_map(clear).unwrap_or(earliest)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(millis: i64) -> Timestamp {
        Timestamp::from_millisecond(millis).unwrap()
    }

    fn start(processes: &[(i64, u64, Option<i64>)], attempt: i32) -> i64 {
        let candidate = |&(poll, seconds, tick): &(i64, u64, Option<i64>)| Candidate {
            next_poll: at(poll),
            poll_interval: Duration::from_secs(seconds),
            tick: tick.map(at),
            ..Candidate::default()
        };
        let processes: Vec<_> = processes.iter().map(candidate).collect();
        start_time(&processes.iter().collect::<Vec<_>>(), TICK, at(10_000), Duration::ZERO, attempt)
            .as_millisecond()
    }

    #[test]
    fn the_slowest_poll_that_the_order_can_reach_sets_the_start() {
        assert_eq!(start(&[(10_400, 1, None)], 1), 12_551);
        assert_eq!(start(&[(10_050, 1, None)], 1), 13_201, "too near to count on");
        assert_eq!(start(&[(10_400, 1, None), (9_400, 5, None)], 1), 16_751);
        assert_eq!(start(&[(10_400, 1, None)], 2), 13_551);
    }

    #[test]
    fn the_warmup_never_begins_just_after_a_tick() {
        assert_eq!(start(&[(10_400, 1, Some(2_550))], 1), 12_663);
        assert_eq!(start(&[(10_400, 1, Some(2_560))], 1), 12_551, "just before one is safe");
        assert_eq!(start(&[(10_400, 1, None), (10_700, 1, Some(0))], 1), 13_313, "several keep further off");
        assert_eq!(start(&[(10_200, 1, None), (10_900, 1, None)], 1), 13_513, "also off ticks to come");
        let crowded: Vec<_> = (0..32).map(|index| index * 30).collect();
        assert_eq!(clear_of_ticks(5000, &crowded, SLACK_FOR_SEVERAL), 5983);
    }
}
