//! Makes every rank record the same optimizer steps, while some agent is still of release 1.
//!
//! libkineto can start at the next step whose number is a multiple of some `align`, but it never
//! tells a step's number. Ranks get their configs up to a poll apart, and part ways if a multiple
//! falls in between. So one rank first records a single step to learn its length, and another at
//! a multiple of an `align` that lasts longer than the handover. The real order follows right
//! after that multiple, and reaches every rank before the next.

use std::collections::BTreeSet;
use std::time::Duration;

use gputrace_protocol::StepMeasurement;
use jiff::Timestamp;

use super::pick::Pick;

const MAX_ROUNDS: i32 = 4;
/// From a measured step's end to the next order.
const TURNAROUND_TIME: Duration = Duration::from_secs(2);
/// From an order to its slot, and a poll's lateness.
const DELIVERY_TIME: Duration = Duration::from_millis(500);
/// A step may be this much faster than the one that was measured under the profiler.
const MAX_SPEEDUP: f64 = 1.5;
/// Lengthens a new `align`, so that the next measurement is likely to confirm the choice.
const SAFETY_FACTOR: f64 = 1.25;
const SHORTEST_CREDIBLE_STEP: Duration = Duration::from_millis(20);
const MAX_ALIGN: f64 = 1e6;

#[derive(Debug, PartialEq, Eq)]
pub enum Alignment {
    /// Send the real order now, with this `align`.
    Go(u32),
    /// Have one rank record a single step, at a multiple of `align`.
    Measure { round: i32, align: u32 },
    /// A measurement is under way.
    Wait,
}

/// Whether the workers step together. One job's `align` could keep another waiting for hours.
pub fn is_one_job(picks: &[Pick], same_owner: bool) -> bool {
    let workers: Vec<_> = picks.iter().filter(|pick| !pick.process.unsure).collect();
    let ranks: Vec<_> = workers.iter().filter_map(|pick| pick.process.rank).collect();
    let distinct = ranks.iter().collect::<BTreeSet<_>>().len() == ranks.len();
    workers.len() > 1 && distinct && (same_owner || ranks.len() == workers.len())
}

/// Decides what follows the latest measurement. `now` is by the clock of the node that measured.
pub fn align(
    measurement: Option<StepMeasurement>,
    poll_interval: Duration,
    time_left: Duration,
    now: Timestamp,
) -> Alignment {
    let (round, align, start, step) = match measurement {
        None => return Alignment::Measure { round: 1, align: 1 },
        Some(StepMeasurement::Running) => return Alignment::Wait,
        // Each rank will show the same fault, with its own reason.
        Some(StepMeasurement::Failed) => return Alignment::Go(1),
        Some(StepMeasurement::Measured { round, align, start, step }) => {
            (round, align, start, step.as_secs_f64().max(1e-6))
        }
    };
    // The measured step has ended. With an `align` of 1, that end was itself a multiple.
    let next_multiple = step + step * f64::from(align.max(2) - 1) / MAX_SPEEDUP;
    let handover = (poll_interval + DELIVERY_TIME).as_secs_f64();
    if now.duration_since(start).as_secs_f64() + handover < next_multiple || round >= MAX_ROUNDS {
        return Alignment::Go(align);
    }
    let steps = 1.0 + (TURNAROUND_TIME.as_secs_f64() + handover) * MAX_SPEEDUP * SAFETY_FACTOR / step;
    // A start that is still pending at the timeout would block the process. A very short call may be
    // one of several in a step, and its multiple would then come far later than planned.
    if step < SHORTEST_CREDIBLE_STEP.as_secs_f64() || steps * step * 2.0 > time_left.as_secs_f64() {
        return Alignment::Go(1);
    }
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "positive and capped")]
    Alignment::Measure { round: round + 1, align: steps.ceil().min(MAX_ALIGN) as u32 }
}

#[cfg(test)]
mod tests {
    use gputrace_protocol::Candidate;

    use super::*;

    fn after(round: i32, multiple: u32, step_millis: u64, wait_millis: u64) -> Alignment {
        let (start, step) = (Timestamp::UNIX_EPOCH, Duration::from_millis(step_millis));
        let now = start + step + Duration::from_millis(wait_millis);
        align(
            Some(StepMeasurement::Measured { round, align: multiple, start, step }),
            Duration::from_secs(1),
            Duration::from_mins(5),
            now,
        )
    }

    #[test]
    fn fast_steps_take_two_rounds_and_slow_ones_one() {
        assert_eq!(
            align(None, Duration::ZERO, Duration::MAX, Timestamp::UNIX_EPOCH),
            Alignment::Measure { round: 1, align: 1 }
        );
        assert_eq!(after(1, 1, 50, 1000), Alignment::Measure { round: 2, align: 133 });
        assert_eq!(after(2, 133, 50, 1500), Alignment::Go(133));
        assert_eq!(after(1, 1, 30_000, 1500), Alignment::Go(1));
        assert_eq!(after(1, 1, 5, 1000), Alignment::Go(1), "it may be the second optimizer of a long step");
    }

    #[test]
    fn a_stale_or_misleading_measurement_is_repeated_a_few_times() {
        assert_eq!(after(2, 133, 50, 60_000), Alignment::Measure { round: 3, align: 133 });
        assert_eq!(after(2, 8, 50, 1000), Alignment::Measure { round: 3, align: 133 });
        assert_eq!(after(MAX_ROUNDS, 8, 50, 1000), Alignment::Go(8));
    }

    #[test]
    fn only_the_ranks_of_one_job_are_aligned() {
        let job = |ranks: &[Option<i32>], same_owner| {
            let pick =
                |&rank| Pick { process: Candidate { rank, ..Candidate::default() }, ..Pick::default() };
            is_one_job(&ranks.iter().map(pick).collect::<Vec<_>>(), same_owner)
        };
        assert!(job(&[Some(0), Some(1)], false) && job(&[None, None], true));
        assert!(!job(&[Some(0)], true) && !job(&[Some(0), Some(0)], true) && !job(&[None, None], false));
    }
}
