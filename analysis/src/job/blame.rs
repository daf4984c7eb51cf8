//! A set of ranks that depend on each other, and what every pattern of waiting needs to know of them.

use std::collections::HashSet;

use itertools::Itertools;

use super::activity;
use super::cause;
use super::levels::Levels;
use super::matching::Waits;
use super::rank::Rank;
use crate::digest::account::Part;
use crate::evidence::{Evidence, LateRank, Observation, Pattern};
use crate::statistics::{largest, median, share};

/// With fewer steps, a straggler is named only tentatively.
pub(super) const SURE_STEPS: usize = 3;
const MAX_LATE_RANKS: usize = 16;
/// Enough others to know what is typical.
const PEERS: usize = 64;
/// The fixed thresholds were chosen for jobs of up to this many ranks. Among more, chance gives larger extremes.
const FEW_RANKS: usize = 64;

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
    pub on_gpu: bool,
    pub length_us: f64,
    pub steps: usize,
    pub step_us: Option<f64>,
    /// Only among outlines, whose collectives cannot be matched: for each rank, the exposed time in them that is no waiting.
    pub transfers_us: Vec<f64>,
}

impl Blame<'_> {
    pub fn thresholds(&self) -> Thresholds {
        // Ranks that compute on shared CPUs take turns, which alone makes one of them late.
        let on_gpu = self.on_gpu;
        let late: f64 = match self.steps {
            ..SURE_STEPS => 0.15,
            _ if !on_gpu => 0.10,
            SURE_STEPS..6 => 0.07,
            _ => 0.05,
        };
        let (noise, rounds) = (self.levels.noise, self.levels.whole_rounds.len().max(1));
        let by_chance = |draws| if self.ranks.len() > FEW_RANKS { noise * extreme_of(draws) } else { 0.0 };
        Thresholds {
            late: late.max(by_chance(self.ranks.len()) / (rounds as f64).sqrt()),
            stall: by_chance(self.ranks.len() * rounds).max(if on_gpu { 0.15 } else { 0.25 }),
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
        let estimated = self.transfers_us.get(rank).map_or(0.0, |transfer| exposed - in_receives - transfer);
        self.levels.waiting(rank).max(self.matched[rank].exposed.max(estimated) + in_receives).min(exposed)
    }

    /// The latest rank of each whole round, and by how much it was late.
    pub fn turns(&self) -> impl Iterator<Item = (usize, f64)> {
        let latest =
            |round| largest((0..self.ranks.len()).map(|rank| (rank, self.levels.lateness_in(rank, round))));
        self.levels.whole_rounds.iter().copied().filter_map(latest)
    }

    /// A sample of the ranks that are not among these.
    pub fn others(&self, late: &[usize]) -> Vec<usize> {
        let late: HashSet<_> = late.iter().collect();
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
        let mut peers =
            others.iter().map(|&other| self.ranks[other]).filter(|peer| !peer.is_outline()).collect_vec();
        if peers.len() * 2 < others.len() {
            let late: HashSet<_> = late.iter().collect();
            let whole = self
                .ranks
                .iter()
                .enumerate()
                .filter(|(rank, peer)| !peer.is_outline() && !late.contains(rank));
            peers = whole.map(|(_, peer)| *peer).collect();
        }
        if peers.is_empty() {
            peers = others.iter().map(|&other| self.ranks[other]).collect();
        }
        // Among outlines, a collective's last rank is not known.
        let are_all_matched = !self.ranks.iter().any(Rank::is_outline);
        let digests = peers.iter().map(|peer| peer.digest).collect_vec();
        let describe = |&index: &usize| {
            let (rank, delay) =
                (&self.ranks[index], stalled(index).unwrap_or(self.levels.lateness(index) - usual).max(0.0));
            LateRank {
                trace: rank.trace,
                delay_us: delay.round(),
                delay_percent: share(delay, self.length_us).min(100.0),
                per_step_us: self.per_step(delay),
                last_in: if are_all_matched { self.matched[index].last_in } else { 0 },
                collectives: if are_all_matched { self.matched[index].collectives } else { 0 },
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

/// The standard deviations that none of so many draws is likely to lie beyond a rank that is on time.
fn extreme_of(draws: usize) -> f64 {
    (2.0 * (draws as f64).ln()).sqrt() + 1.5
}

/// Of the time in communication, from 0 to 1.
pub(super) fn point_to_point_share(rank: &Rank<'_>) -> f64 {
    let (collectives, point_to_point) =
        (rank.digest.exposure.collectives, rank.digest.exposure.point_to_point);
    share(point_to_point.total_us, point_to_point.total_us + collectives.total_us) / 100.0
}
