//! Decides whether a job moves. A job is called hung only when no healthy job would look the same.

use super::absence::Absence;
use super::blame::{Blame, Waiters, blame, waits};
use super::rank::Rank;
use crate::digest::activity::Activity;
use crate::digest::effort::Effort;
use crate::digest::purpose::Purpose;
use crate::report::Motion;
use crate::rhythm::{Rhythm, SHORTEST_HANG_SECONDS};

/// With no past to compare, a rank that computes or sleeps is given this long.
pub const PATIENCE_WITHOUT_RHYTHM: f64 = 30.0;
/// A rank that may be at a long task is given this long. It is half of NCCL's default timeout.
const PATIENCE_WITH_BUSY_RANK: f64 = 300.0;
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
    /// How far a rank that holds it up shows that it is getting somewhere.
    pub effort: Effort,
}

/// None for a job that moves.
pub fn stall<'a>(ranks: &[Rank<'a>], absence: &Absence<'a>) -> Option<Stall<'a>> {
    let waits = waits(ranks);
    let is_stopped = |rank: &Rank<'_>| rank.is_still && rank.usual().activity == Activity::Stopped;
    let stands = |rank: &Rank<'_>| {
        rank.is_still && !rank.has_issued_meanwhile() && !(rank.runs_torch && rank.effort == Effort::Evident)
    };
    if waits.is_empty() && !ranks.iter().all(stands) && !ranks.iter().any(is_stopped) {
        return None;
    }
    let blame = blame(ranks, &waits, absence);
    let silent = ranks.iter().filter(|rank| !rank.has_issued_meanwhile());
    let measured = silent.filter_map(|rank| Some(rank.progress.as_ref()?.silent_seconds)).reduce(f64::min);
    let seconds = measured.unwrap_or_else(|| ranks.iter().map(|rank| rank.seconds).fold(f64::MAX, f64::min));
    // The others may be waiting for the one that works, as for a lock on a download.
    let effort = match &blame {
        Blame::Ranks(culprits) => {
            culprits.iter().map(|rank| rank.effort_after(seconds)).max().unwrap_or_default()
        }
        _ => Effort::Absent,
    };
    let mut stall =
        Stall { motion: Motion::Unclear, seconds, is_measured: measured.is_some(), waits, blame, effort };
    stall.motion = judge(&stall, ranks);
    Some(stall).filter(|stall| stall.motion != Motion::Moving)
}

fn judge(stall: &Stall<'_>, ranks: &[Rank<'_>]) -> Motion {
    let culprits = stall.blame.ranks();
    let cannot_pass = match &stall.blame {
        Blame::Absent(_) | Blame::Mismatch(_) | Blame::Devices(_) => true,
        Blame::Ranks(_) => culprits.iter().any(|rank| rank.usual().activity == Activity::Stopped),
        Blame::Deadlock(_) | Blame::Astray(_) | Blame::Nobody => false,
    };
    let purpose = ranks.iter().map(|rank| rank.purpose).max().unwrap_or_default();
    let is_in_server_loop = culprits.iter().all(|rank| rank.usual().activity == Activity::Requests);
    let patience = match purpose {
        _ if cannot_pass => SHORTEST_HANG_SECONDS,
        Purpose::Serving if awaits_work(stall, ranks, purpose) => return Motion::Idle,
        Purpose::Unknown if awaits_work(stall, ranks, purpose) => f64::INFINITY,
        // A process can train and serve by turns, as in reinforcement learning.
        Purpose::Training if is_in_server_loop && awaits_work(stall, ranks, Purpose::Serving) => {
            f64::INFINITY
        }
        _ => patience(stall, ranks),
    };
    if stall.seconds >= patience {
        return Motion::Hung;
    }
    let rhythms = ranks.iter().filter_map(|rank| rank.rhythm());
    match rhythms.map(|rhythm| rhythm.step_seconds.unwrap_or(rhythm.longest_gap_seconds)).reduce(f64::max) {
        Some(step) if stall.seconds <= 2.0 * step => Motion::Moving,
        None if culprits.len() == ranks.len() || culprits.is_empty() => Motion::Unclear,
        _ => Motion::Paused,
    }
}

/// The longest silence that a healthy job could have while it looks like this.
fn patience(stall: &Stall<'_>, ranks: &[Rank<'_>]) -> f64 {
    let past = ranks.iter().filter_map(|rank| rank.rhythm()).map(Rhythm::patience_seconds).reduce(f64::max);
    let at_least = |least: f64| past.unwrap_or(0.0).max(least);
    // The recorder does not show the collectives of a CUDA graph.
    let may_replay_graphs = ranks.iter().all(|rank| {
        rank.usual().activity == Activity::Device && rank.pending().is_none() && rank.has_working_gpu()
    });
    let is_blocked = match &stall.blame {
        Blame::Ranks(culprits) => culprits.iter().any(|rank| rank.is_blocked()),
        _ => ranks.iter().all(|rank| rank.is_blocked()),
    };
    match stall.effort {
        _ if may_replay_graphs => f64::INFINITY,
        Effort::Evident => f64::INFINITY,
        Effort::Possible => at_least(PATIENCE_WITH_BUSY_RANK),
        Effort::Absent if is_blocked => at_least(SHORTEST_HANG_SECONDS),
        // Every rank computes or sleeps, as in an evaluation.
        Effort::Absent if stall.waits.is_empty() => at_least(PATIENCE_WITHOUT_RHYTHM),
        Effort::Absent => past.unwrap_or(PATIENCE_WITHOUT_RHYTHM),
    }
}

/// Whether the ranks could be waiting for work from outside, or for the rank that hands it out.
fn awaits_work(stall: &Stall<'_>, ranks: &[Rank<'_>], purpose: Purpose) -> bool {
    let is_hand_out = |waiters: &Waiters<'_>| {
        let call = waiters.pending.map_or(&waiters.ranks[0].usual().call, |pending| &pending.kind.operation);
        HANDING_OUT.iter().any(|start| call.starts_with(start))
            || purpose == Purpose::Serving && call == "barrier"
    };
    let has_no_work = |rank: &Rank<'_>| {
        use Activity::{Child, Lock, Pipe, Queue, Requests, Sleep, Socket};
        matches!(rank.usual().activity, Requests | Queue | Lock | Pipe | Socket | Sleep | Child)
    };
    let mut free = ranks.iter().filter(|rank| !rank.is_held()).peekable();
    free.peek().is_some() && free.all(has_no_work) && stall.waits.iter().all(is_hand_out)
}
