//! Decides whether a job moves. A job is called hung only when no healthy job would look the same.

use super::absence::Absence;
use super::blame::{Blame, Waiters, blame, waits};
use super::rank::Rank;
use crate::digest::activity::Activity;
use crate::report::Motion;
use crate::rhythm::{Rhythm, SHORTEST_HANG_SECONDS};

/// With no past to compare, a rank that computes or sleeps is given this long.
pub const PATIENCE_WITHOUT_RHYTHM: f64 = 30.0;
/// The calls with which a server's first rank hands out work.
const HANDING_OUT: [&str; 3] = ["broadcast", "recv", "scatter"];

/// A job that made no step while it was inspected.
pub struct Stall<'a> {
    /// Never `Moving`.
    pub motion: Motion,
    pub seconds: f64,
    /// The flight recorder gave the seconds. Otherwise they are only the time for which it was watched.
    pub is_measured: bool,
    pub waits: Vec<Waiters<'a>>,
    pub blame: Blame<'a>,
    /// A rank that holds it up shows that it is getting somewhere.
    pub is_at_work: bool,
}

/// None for a job that moves.
pub fn stall<'a>(ranks: &[Rank<'a>], absence: &Absence<'a>) -> Option<Stall<'a>> {
    let waits = waits(ranks);
    let is_stopped = |rank: &Rank<'_>| rank.is_still && rank.usual().activity == Activity::Stopped;
    let stands = |rank: &Rank<'_>| rank.is_still && !rank.has_issued_meanwhile();
    if waits.is_empty() && !ranks.iter().all(stands) && !ranks.iter().any(is_stopped) {
        return None;
    }
    let blame = blame(ranks, &waits, absence);
    let silent = ranks.iter().filter(|rank| !rank.has_issued_meanwhile());
    let measured = silent.filter_map(|rank| Some(rank.progress.as_ref()?.silent_seconds)).reduce(f64::min);
    let seconds = measured.unwrap_or_else(|| ranks.iter().map(|rank| rank.seconds).fold(f64::MAX, f64::min));
    let is_at_work =
        matches!(&blame, Blame::Ranks(culprits) if culprits.iter().all(|rank| rank.is_at_work(seconds)));
    let mut stall =
        Stall { motion: Motion::Unclear, seconds, is_measured: measured.is_some(), waits, blame, is_at_work };
    stall.motion = judge(&stall, ranks);
    Some(stall).filter(|stall| stall.motion != Motion::Moving)
}

fn judge(stall: &Stall<'_>, ranks: &[Rank<'_>]) -> Motion {
    let culprits = stall.blame.ranks();
    let cannot_pass = match &stall.blame {
        Blame::Absent(_) | Blame::Mismatch(_) | Blame::Devices(_) => true,
        Blame::Ranks(_) => culprits.iter().any(|rank| rank.usual().activity == Activity::Stopped),
        Blame::Deadlock(_) | Blame::Nobody => false,
    };
    if !cannot_pass && is_idle_server(stall, ranks) {
        return Motion::Idle;
    }
    let rhythms = || ranks.iter().filter_map(|rank| rank.rhythm());
    let patience = match rhythms().map(Rhythm::patience_seconds).reduce(f64::max) {
        _ if cannot_pass => SHORTEST_HANG_SECONDS,
        Some(patience) if are_only_slow(stall, &culprits) => patience.max(PATIENCE_WITHOUT_RHYTHM),
        Some(patience) => patience,
        None if are_blocked(stall, ranks, &culprits) => SHORTEST_HANG_SECONDS,
        None => PATIENCE_WITHOUT_RHYTHM,
    };
    if stall.seconds >= patience && !stall.is_at_work {
        return Motion::Hung;
    }
    match rhythms().map(|rhythm| rhythm.step_seconds.unwrap_or(rhythm.longest_gap_seconds)).reduce(f64::max) {
        Some(step) if stall.seconds <= 2.0 * step => Motion::Moving,
        None if culprits.len() == ranks.len() || culprits.is_empty() => Motion::Unclear,
        _ => Motion::Paused,
    }
}

/// Nobody waits, and every rank computes or sleeps, as in an evaluation.
fn are_only_slow(stall: &Stall<'_>, culprits: &[Rank<'_>]) -> bool {
    let is_slow = |rank: &Rank<'_>| !rank.is_blocked() && !rank.usual().activity.is_own_obstacle();
    stall.waits.is_empty() && culprits.iter().all(is_slow)
}

fn are_blocked(stall: &Stall<'_>, ranks: &[Rank<'_>], culprits: &[Rank<'_>]) -> bool {
    match stall.blame {
        Blame::Ranks(_) => culprits.iter().any(|rank| rank.is_blocked()),
        _ => ranks.iter().all(|rank| rank.is_blocked()),
    }
}

/// Whether the ranks wait for work from outside, or for the rank that hands it out.
fn is_idle_server(stall: &Stall<'_>, ranks: &[Rank<'_>]) -> bool {
    let awaits_work = |waiters: &Waiters<'_>| {
        let call = waiters.pending.map_or(&waiters.ranks[0].usual().call, |pending| &pending.kind.operation);
        HANDING_OUT.iter().any(|start| call.starts_with(start))
    };
    let trains = ranks.iter().any(|rank| rank.trains);
    let has_no_work = |rank: &Rank<'_>| match rank.usual().activity {
        Activity::Requests => true,
        Activity::Queue
        | Activity::Lock
        | Activity::Pipe
        | Activity::Socket
        | Activity::Sleep
        | Activity::Child => !trains,
        _ => false,
    };
    let mut free = ranks.iter().filter(|rank| !rank.is_held()).peekable();
    free.peek().is_some() && free.all(has_no_work) && stall.waits.iter().all(awaits_work)
}
