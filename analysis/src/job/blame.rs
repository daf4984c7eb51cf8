//! A set of ranks that depend on each other, and what every pattern of waiting needs to know of them.

use itertools::Itertools;

use super::activity;
use super::cause;
use super::levels::Levels;
use super::matching::Waits;
use super::rank::Rank;
use crate::digest::account::Part;
use crate::evidence::{Evidence, LateRank, Observation, Pattern};
use crate::statistics::{median, share};

/// With fewer steps, a straggler is named only tentatively.
pub(super) const SURE_STEPS: usize = 3;
const MAX_LATE_RANKS: usize = 16;
/// Enough others to know what is typical.
const PEERS: usize = 64;

/// Shares of the compared time.
pub(super) struct Thresholds {
    pub late: f64,
    /// Of a step.
    pub stall: f64,
    pub waiting: f64,
}

pub(super) struct Blame<'a> {
    pub ranks: &'a [Rank<'a>],
    pub levels: &'a Levels,
    /// One for each rank.
    pub matched: &'a [Waits],
    pub length_us: f64,
    pub steps: usize,
    pub step_us: Option<f64>,
}

impl Blame<'_> {
    pub fn thresholds(&self) -> Thresholds {
        // Ranks that compute on shared CPUs take turns, which alone makes one of them late.
        let on_gpu = self.ranks.iter().all(Rank::is_on_gpu);
        Thresholds {
            late: match self.steps {
                ..SURE_STEPS => 0.15,
                _ if !on_gpu => 0.10,
                SURE_STEPS..6 => 0.07,
                _ => 0.05,
            },
            stall: if on_gpu { 0.15 } else { 0.25 },
            waiting: if on_gpu { 0.08 } else { 0.15 },
        }
    }

    /// Whether sends and receives make up much of the communication, on most ranks.
    pub fn is_pipeline(&self) -> bool {
        self.ranks.iter().filter(|rank| point_to_point_share(rank) >= 0.2).count() * 2 >= self.ranks.len()
    }

    /// The part of a rank's exposed communication in which it waited for others.
    pub fn waiting(&self, rank: usize) -> f64 {
        let exposed = self.levels.exposed(rank);
        let in_receives = exposed * point_to_point_share(&self.ranks[rank]);
        self.levels.waiting(rank).max(self.matched[rank].exposed + in_receives).min(exposed)
    }

    /// A sample of the ranks that are not among these.
    pub fn others(&self, late: &[usize]) -> Vec<usize> {
        let late: std::collections::HashSet<_> = late.iter().collect();
        let others = (0..self.ranks.len()).filter(|rank| !late.contains(rank)).collect_vec();
        others.iter().copied().step_by(others.len() / PEERS + 1).collect()
    }

    /// Whether a rank seems late only because its collectives were not recorded, or its profiler held it up.
    pub fn lacks_records(&self, rank: usize, others: &[usize]) -> bool {
        let unknown = |rank: usize| {
            self.ranks[rank].percent(Part::Unrecorded) + self.ranks[rank].percent(Part::Profiler)
        };
        let more = unknown(rank) - median(others.iter().map(|&other| unknown(other))).unwrap_or(0.0);
        more >= share(self.levels.lateness(rank), self.length_us) / 2.0
    }

    pub fn per_step(&self, time: f64) -> Option<f64> {
        self.step_us.filter(|_| self.steps > 0).map(|step| (time * (step / self.length_us).min(1.0)).round())
    }

    /// `stalled` gives the delay of a rank that is late only at times.
    pub fn describe(&self, late: &[usize], stalled: impl Fn(usize) -> Option<f64>) -> Vec<LateRank> {
        let others = self.others(late);
        let usual = median(others.iter().map(|&other| self.levels.lateness(other))).unwrap_or(0.0);
        let peers = others.iter().map(|&other| self.ranks[other]).collect_vec();
        let digests = peers.iter().map(|peer| peer.digest).collect_vec();
        let describe = |&index: &usize| {
            let (rank, delay) =
                (&self.ranks[index], stalled(index).unwrap_or(self.levels.lateness(index) - usual).max(0.0));
            LateRank {
                trace: rank.trace,
                delay_us: delay.round(),
                delay_percent: share(delay, self.length_us).min(100.0),
                per_step_us: self.per_step(delay),
                last_in: self.matched[index].last_in,
                collectives: self.matched[index].collectives,
                activity: activity::excess(rank.digest, &digests, delay),
                difference: cause::difference(rank, &peers, delay, self.length_us),
                sampled_line: cause::sampled_line(rank, &peers, share(delay, self.length_us)),
                cpu: cause::throttled_cpu(rank, &peers),
                gpu: cause::troubled_gpu(rank, &peers),
                tentative: self.steps < SURE_STEPS,
            }
        };
        late.iter().take(MAX_LATE_RANKS).map(describe).collect()
    }

    /// An observation on these ranks, which costs `time`.
    pub fn about(&self, ranks: &[usize], evidence: Evidence, time: Option<f64>) -> Observation {
        Observation {
            evidence,
            traces: ranks.iter().map(|&rank| self.ranks[rank].trace).collect(),
            percent: time.map(|time| share(time, self.length_us)),
        }
    }

    pub fn naming(&self, late: &[usize], pattern: Pattern, ranks: Vec<LateRank>) -> Observation {
        Observation {
            traces: late.iter().map(|&rank| self.ranks[rank].trace).collect(),
            percent: ranks.first().map(|worst| worst.delay_percent),
            evidence: Evidence::Late { pattern, ranks },
        }
    }
}

/// Of the time in communication, from 0 to 1.
fn point_to_point_share(rank: &Rank<'_>) -> f64 {
    let (collectives, point_to_point) =
        (rank.digest.exposure.collectives, rank.digest.exposure.point_to_point);
    share(point_to_point.total_us, point_to_point.total_us + collectives.total_us) / 100.0
}
