//! The plan for a request of any kind, and that for one by duration.

use std::time::Duration;

use super::affording::{self, Affordable};
use super::steps;
use super::terms::{Extent, Length, Member, Plan, Wish, attach_time};
use crate::candidate::Candidate;
use crate::headroom::spoken;
use crate::limits::DEFAULT_WARMUP;

/// Gives the next move. In a job, the ranks that have no rhythm get that of one that has.
pub fn plan(wish: &Wish, processes: &mut [Candidate]) -> Plan {
    if wish.is_one_job {
        steps::share_rhythm(processes);
    }
    let members: Vec<Member<'_>> =
        processes.iter().enumerate().filter(|(_, process)| process.refusal.is_none()).collect();
    if members.iter().any(|(_, process)| process.is_resting) {
        return Plan::Wait;
    }
    match wish.length {
        Length::Steps(count) => steps::plan(wish, count, &members),
        Length::Exactly(duration) | Length::AtMost(duration) => by_duration(wish, duration, &members),
    }
}

fn by_duration(wish: &Wish, duration: Duration, members: &[Member<'_>]) -> Plan {
    // A warm-up that somebody chose gets one attempt.
    let warmup = match wish.warmup {
        Some(chosen) if wish.attempt == 1 => chosen,
        chosen => chosen.unwrap_or(DEFAULT_WARMUP).max(attach_time(members)),
    };
    let trace = |duration, warning| Plan::Trace { extent: Extent::Time { duration, warmup }, warning };
    match affording::check(wish, duration, members) {
        Affordable::Yes => trace(duration, None),
        Affordable::Unknown(sample) => sample,
        Affordable::No { budget, fits: Some(fits) } if matches!(wish.length, Length::AtMost(_)) => {
            let shortened = spoken(fits);
            trace(
                fits,
                Some(format!("The trace was shortened to {shortened}. {}.", budget.shortage(duration))),
            )
        }
        Affordable::No { budget, fits } => Plan::Refuse(budget.refusal(duration, &affording::advice(fits))),
    }
}
