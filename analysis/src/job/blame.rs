//! Tells the patterns of waiting apart, among ranks that depend on each other.

use itertools::Itertools;

use super::activity;
use super::cause;
use super::levels::Levels;
use super::matching::Waits;
use super::rank::{Rank, members_by_group};
use crate::digest::account::Part;
use crate::evidence::{Evidence, LateRank, Observation, Obstacle, Pattern};
use crate::statistics::{largest, median, share, total};

/// With fewer steps, a straggler is named only tentatively.
const SURE_STEPS: usize = 3;
const MAX_LATE_RANKS: usize = 16;
/// Enough others to know what is typical.
const PEERS: usize = 64;
/// The share of all stalled time that one rank must hold for the stalls to be its own.
const CONCENTRATION: f64 = 0.7;
/// A stage is heavy if it works this many times as long as the others.
const HEAVY_STAGE: f64 = 1.1;

/// Shares of the compared time.
struct Thresholds {
    late: f64,
    /// Of a step.
    stall: f64,
    waiting: f64,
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

/// The rounds in which one rank was far behind.
struct Stalls {
    rank: usize,
    count: usize,
    time: f64,
}

impl Blame<'_> {
    fn thresholds(&self) -> Thresholds {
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
    fn is_pipeline(&self) -> bool {
        self.ranks.iter().filter(|rank| point_to_point_share(rank) >= 0.2).count() * 2 >= self.ranks.len()
    }

    /// The part of a rank's exposed communication in which it waited for others.
    pub fn waiting(&self, rank: usize) -> f64 {
        let exposed = self.levels.exposed(rank);
        let in_receives = exposed * point_to_point_share(&self.ranks[rank]);
        self.levels.waiting(rank).max(self.matched[rank].exposed + in_receives).min(exposed)
    }

    pub fn observations(&self) -> Vec<Observation> {
        let (mut steady, mut found) = (self.steadily_late(), Vec::new());
        let on_time = self.others(&steady);
        let doubtful = steady.extract_if(.., |&mut rank| self.lacks_records(rank, &on_time)).collect_vec();
        if !doubtful.is_empty() {
            let traces = doubtful.iter().map(|&rank| self.ranks[rank].trace).collect();
            return vec![Observation {
                traces,
                ..Observation::of_job(Evidence::CannotCompare(Obstacle::MissingRecords))
            }];
        }
        found.extend(self.steady(&steady));
        found.extend(self.stalls(&steady).filter(|_| steady.is_empty() || self.steps >= SURE_STEPS));
        let is_explained = found.iter().any(|found| !found.evidence.kind().is_caveat());
        if self.is_pipeline() {
            let has_stage = found
                .iter()
                .any(|found| matches!(found.evidence, Evidence::Late { pattern: Pattern::Stage { .. }, .. }));
            found.extend(self.bubble().filter(|_| !has_stage && !is_explained));
        } else if found.is_empty() {
            found.extend(self.scattered_waits());
        }
        found
    }

    /// The ranks that are late in most steps, the worst first.
    fn steadily_late(&self) -> Vec<usize> {
        let (levels, least) = (self.levels, self.thresholds().late);
        let rounds = levels.whole_rounds();
        let is_late = |&rank: &usize| {
            let is_late_in =
                |&&round: &&usize| levels.lateness_in(rank, round) >= least / 2.0 * levels.usual_round();
            levels.lateness(rank) >= least * self.length_us
                && rounds.iter().filter(is_late_in).count() * 4 >= rounds.len() * 3
        };
        let late = (0..self.ranks.len()).filter(is_late);
        let mut late =
            late.sorted_by(|&a, &b| levels.lateness(b).total_cmp(&levels.lateness(a))).collect_vec();
        // In a step or two, chance alone spreads the ranks out.
        if let Some(&worst) = late.first().filter(|_| self.steps < SURE_STEPS) {
            late.retain(|&rank| levels.lateness(rank) >= 0.8 * levels.lateness(worst));
        }
        late
    }

    /// A sample of the ranks that are not among these.
    fn others(&self, late: &[usize]) -> Vec<usize> {
        let late: std::collections::HashSet<_> = late.iter().collect();
        let others = (0..self.ranks.len()).filter(|rank| !late.contains(rank)).collect_vec();
        others.iter().copied().step_by(others.len() / PEERS + 1).collect()
    }

    /// Whether a rank seems late only because its collectives were not recorded, or its profiler held it up.
    fn lacks_records(&self, rank: usize, others: &[usize]) -> bool {
        let unknown = |rank: usize| {
            self.ranks[rank].percent(Part::Unrecorded) + self.ranks[rank].percent(Part::Profiler)
        };
        let more = unknown(rank) - median(others.iter().map(|&other| unknown(other))).unwrap_or(0.0);
        more >= share(self.levels.lateness(rank), self.length_us) / 2.0
    }

    fn steady(&self, late: &[usize]) -> Option<Observation> {
        let (&worst, ranks) = (late.first()?, self.describe(late, |_| None));
        let work = self.length_us - self.levels.exposed(worst);
        let work_ratio = work / (work - ranks[0].delay_us).max(1.0);
        // What holds up a stage's host, or its GPU alone, is no matter of how the layers are split.
        let is_its_own_fault = ranks[0].cpu.is_some()
            || ranks[0].gpu.is_some()
            || ranks[0]
                .difference
                .as_ref()
                .is_some_and(|more| matches!(more.part, Part::DataLoader | Part::GarbageCollection));
        let pattern = if self.is_pipeline() && !is_its_own_fault && !self.has_twin_on_time(worst, late) {
            (work_ratio >= HEAVY_STAGE).then_some(Pattern::Stage { work_ratio })?
        } else if self.is_whole_node(late) {
            Pattern::WholeNode
        } else {
            Pattern::Steady
        };
        Some(self.naming(late, pattern, ranks))
    }

    /// Whether a rank that runs the same stage is on time: one that shares a group with it, and runs the same kernels.
    fn has_twin_on_time(&self, rank: usize, late: &[usize]) -> bool {
        let (groups, own) = (members_by_group(self.ranks), &self.ranks[rank].digest.summary);
        let own_groups =
            self.ranks[rank].groups().map(|key| &groups[key]).filter(|group| group.len() < self.ranks.len());
        let mut peers = own_groups.flatten().map(|member| member.0).filter(|peer| !late.contains(peer));
        peers.any(|peer| {
            let theirs = &self.ranks[peer].digest.summary;
            theirs.kernel_names == own.kernel_names
                && theirs.kernel_count.abs_diff(own.kernel_count) <= own.kernel_count / 5
                && self.levels.lateness(peer) < self.levels.lateness(rank) / 2.0
        })
    }

    fn is_whole_node(&self, late: &[usize]) -> bool {
        let node = self.ranks[late[0]].node();
        let on_node = self.ranks.iter().filter(|rank| rank.node() == node).count();
        node.is_some()
            && late.len() > 1
            && on_node == late.len()
            && late.iter().all(|&rank| self.ranks[rank].node() == node)
    }

    /// Stalls that one rank, or one set of ranks, causes at only some of the steps.
    fn stalls(&self, steady: &[usize]) -> Option<Observation> {
        let (levels, thresholds) = (self.levels, self.thresholds());
        let least = thresholds.stall * levels.usual_round();
        let stall =
            |rank, round| Some(levels.lateness_in(rank, round)).filter(|&time| time >= least).unwrap_or(0.0);
        let candidates = (0..self.ranks.len()).filter(|rank| !steady.contains(rank)).collect_vec();
        let rounds = || 0..levels.rounds.len();
        let of_rank = |&rank: &usize| {
            let is_stalled = rounds().map(|round| stall(rank, round) > 0.0).collect_vec();
            let runs = is_stalled.chunk_by(|a, b| a == b).filter(|run| run[0]);
            // One stall may reach into the next round.
            let count = runs.map(|run| if run.len() > 2 { run.len() } else { 1 }).sum();
            Stalls { rank, count, time: total(rounds().map(|round| stall(rank, round))) }
        };
        let all = candidates.iter().map(of_rank).sorted_by(|a, b| b.time.total_cmp(&a.time)).collect_vec();
        let stalled = total(
            rounds().map(|round| candidates.iter().map(|&rank| stall(rank, round)).fold(0.0, f64::max)),
        );
        let is_behind_them = |own: &&Stalls| {
            own.time >= CONCENTRATION * stalled && own.time >= thresholds.late.min(0.08) * self.length_us
        };
        let late = all.iter().take_while(is_behind_them).collect_vec();
        let (worst, late) = (late.first()?, late.iter().map(|stalls| stalls.rank).collect_vec());
        if self.lacks_records(worst.rank, &self.others(&late)) {
            return None;
        }
        let mut ranks =
            self.describe(&late, |rank| all.iter().find(|own| own.rank == rank).map(|own| own.time));
        if worst.count > 1 && self.steps >= SURE_STEPS {
            let stall_us = worst.time / worst.count as f64;
            return Some(self.naming(
                &late,
                Pattern::Periodic { stalls: worst.count, stall_us, steps: self.steps },
                ranks,
            ));
        }
        (worst.time >= thresholds.waiting.max(0.1) * self.length_us).then(|| Observation {
            evidence: Evidence::SingleStall {
                length_us: worst.time,
                difference: ranks.swap_remove(0).difference,
            },
            traces: vec![self.ranks[worst.rank].trace],
            percent: Some(share(worst.time, self.length_us)),
        })
    }

    fn bubble(&self) -> Option<Observation> {
        let waiting = median((0..self.ranks.len()).map(|rank| self.waiting(rank)))?;
        let evidence = Evidence::Bubble { ranks: self.ranks.len(), per_step_us: self.per_step(waiting) };
        let percent = share(waiting, self.length_us);
        (percent >= 10.0).then_some(Observation { percent: Some(percent), ..Observation::of_job(evidence) })
    }

    /// Long waits that no rank is behind.
    fn scattered_waits(&self) -> Option<Observation> {
        let (count, least) = (self.ranks.len(), self.thresholds().waiting * self.length_us);
        let waits = (0..count).map(|rank| self.waiting(rank)).sorted_by(f64::total_cmp).collect_vec();
        // Each rank waits at every turn but its own.
        let lost = waits[0] * count as f64 / (count - 1) as f64;
        if lost >= least && self.steps >= SURE_STEPS {
            let latest = |round| largest((0..count).map(|rank| (rank, self.levels.lateness_in(rank, round))));
            let late_ranks =
                self.levels.whole_rounds().into_iter().filter_map(latest).map(|late| late.0).unique().count();
            let lost = lost.min(waits[count - 1].max(waits[0] * 2.0)).min(self.length_us);
            let evidence =
                Evidence::Rotating { late_ranks, steps: self.steps, per_step_us: self.per_step(lost) };
            return Some(Observation {
                percent: Some(share(lost, self.length_us)),
                ..Observation::of_job(evidence)
            });
        }
        let obstacle = Obstacle::UnexplainedWaits { percent: share(waits[count - 1], self.length_us) };
        (waits[count - 1] >= 1.5 * least).then(|| Observation::of_job(Evidence::CannotCompare(obstacle)))
    }

    fn per_step(&self, time: f64) -> Option<f64> {
        self.step_us.filter(|_| self.steps > 0).map(|step| (time * (step / self.length_us).min(1.0)).round())
    }

    /// `stalled` gives the delay of a rank that is late only at times.
    fn describe(&self, late: &[usize], stalled: impl Fn(usize) -> Option<f64>) -> Vec<LateRank> {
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
                cpu: cause::throttled_cpu(rank, &peers),
                gpu: cause::troubled_gpu(rank, &peers),
                tentative: self.steps < SURE_STEPS,
            }
        };
        late.iter().take(MAX_LATE_RANKS).map(describe).collect()
    }

    fn naming(&self, late: &[usize], pattern: Pattern, ranks: Vec<LateRank>) -> Observation {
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
