//! The plan for a request of any kind, and that for one by duration.

use std::time::Duration;

use super::affording::{self, Affordable};
use super::steps;
use super::terms::{Extent, Length, Member, Plan, Wish};
use crate::candidate::Candidate;
use crate::headroom::spoken;
use crate::reason::Failure;

/// Gives the next move. In a job, the ranks that have no rhythm get that of one that has.
pub fn plan(wish: &Wish, processes: &mut [Candidate]) -> Plan {
    if wish.is_one_job {
        steps::share_rhythm(processes);
    }
    match within_limits(wish, processes) {
        Plan::Refuse(failure) => {
            refusal_when_alone(wish, processes).map_or(Plan::Crowded(failure), Plan::Refuse)
        }
        plan => plan,
    }
}

/// What would refuse the request even with the memory that is set aside for other traces. No wait mends that.
fn refusal_when_alone(wish: &Wish, processes: &[Candidate]) -> Option<Failure> {
    let mut alone = processes.to_vec();
    for limit in alone.iter_mut().flat_map(|process| &mut process.limits) {
        limit.free = limit.free.saturating_add(std::mem::take(&mut limit.set_aside));
    }
    if let Plan::Refuse(failure) = within_limits(wish, &alone) { Some(failure) } else { None }
}

fn within_limits(wish: &Wish, processes: &[Candidate]) -> Plan {
    let members: Vec<Member<'_>> =
        processes.iter().enumerate().filter(|(_, process)| process.refusal.is_none()).collect();
    if members.iter().any(|(_, process)| process.is_resting) {
        return Plan::Wait;
    }
    match wish.length {
        Length::Steps(count) => steps::plan(wish, count, &members, processes.len() - members.len()),
        Length::Exactly(duration) | Length::AtMost(duration) => by_duration(wish, duration, &members),
    }
}

fn by_duration(wish: &Wish, duration: Duration, members: &[Member<'_>]) -> Plan {
    let warmup = wish.warmup_for(members.iter().map(|(_, process)| *process));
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
