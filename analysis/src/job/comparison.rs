//! Compares the ranks of one job, in the time that they share.

use std::collections::{BTreeMap, HashSet};

use itertools::Itertools;

use super::blame::Blame;
use super::clocks::synchronize;
use super::estimates;
use super::levels::Levels;
use super::matching::{Matched, match_collectives};
use super::rank::{Rank, ranks_by_group};
use super::split::{covers, shared_window};
use super::transfers::slow_transfer;
use crate::digest::summary::Window;
use crate::evidence::{Evidence, Observation, Obstacle};
use crate::report::CollectiveTotal;
use crate::statistics::{median, share};

const MIN_CALLS: u64 = 3;

/// A rank's communication, in percent of the compared time.
#[derive(Clone, Copy)]
pub(super) struct Shares {
    /// No work of its own covers it.
    pub exposed: f64,
    /// The part of that in which it waited for other ranks.
    pub waiting: f64,
    /// Also the waiting that its own work covers.
    pub all_waiting: f64,
}

#[derive(Default)]
pub(super) struct Comparison {
    pub shared_window: Option<Window>,
    pub start_skew_us: Option<f64>,
    /// The whole steps in the compared time, and its length.
    pub steps: Option<(usize, f64)>,
    pub matched_collectives: usize,
    pub collectives: Vec<CollectiveTotal>,
    /// For each rank that was compared, by its place in the report's traces.
    pub shares: BTreeMap<usize, Shares>,
    /// Whether those are all of the job's ranks.
    pub is_whole: bool,
    pub observations: Vec<Observation>,
    /// A sample of the ranks that are on time, with which late ones are compared. These are places in the report's traces.
    pub peers: Vec<usize>,
    /// The rank that came latest in each step, for which the others' collectives waited.
    pub latest: Vec<usize>,
}

pub(super) fn compare(ranks: &[Rank<'_>]) -> Comparison {
    let mut comparison = Comparison::default();
    if let Err(obstacle) = comparison.fill(ranks) {
        // A process that works alone has no ranks to be compared with.
        let has_peers =
            |rank: &Rank<'_>| rank.world_size().map_or(rank.digest.exposure.calls() > 0, |size| size > 1);
        if ranks.len() > 1 || ranks.iter().any(has_peers) {
            comparison.observations.push(Observation::of_job(Evidence::CannotCompare(obstacle)));
        }
        if let Some(rank) = ranks.iter().find(|rank| !rank.digest.groups.is_empty()) {
            comparison.collectives = match_collectives(&[*rank], rank.recorded(), rank.active()).totals;
        }
    }
    comparison
}

impl Comparison {
    fn fill(&mut self, ranks: &[Rank<'_>]) -> Result<(), Obstacle> {
        let enough = |peers: &[Rank<'_>], obstacle| if peers.len() < 2 { Err(obstacle) } else { Ok(()) };
        enough(ranks, Obstacle::TooFewRanks)?;
        // A process with no collectives, such as a server's front end, must not narrow the window.
        let mut peers =
            ranks.iter().copied().filter(|rank| rank.digest.exposure.calls() >= MIN_CALLS).collect_vec();
        enough(&peers, Obstacle::TooFewCollectives)?;
        synchronize(&mut peers);
        let shared = shared_window(&peers.iter().map(Rank::recorded).collect_vec()).unwrap_or_default();
        peers.retain(|rank| covers(rank.recorded(), shared.start_us));
        enough(&peers, Obstacle::NoSharedTime)?;
        let skew_us = peers.iter().map(|rank| shared.start_us - rank.recorded().start_us).fold(0.0, f64::max);
        (self.shared_window, self.start_skew_us) = (Some(shared), Some(skew_us));
        if skew_us > shared.duration_us / 4.0 {
            self.observations
                .push(Observation::of_job(Evidence::StartSkew { skew_us, shared_us: shared.duration_us }));
        }

        // A wait that began before a trace, or ended after it, is not in it.
        let start = peers.iter().map(|rank| rank.active().start_us).fold(shared.start_us, f64::max);
        let end = peers.iter().map(|rank| rank.active().end_us()).fold(shared.end_us(), f64::min);
        let window = Window::between(start, end);
        if window.duration_us <= 0.0 {
            return Err(Obstacle::NoSharedTime);
        }
        let mut matched = match_collectives(&peers, shared, window);
        self.matched_collectives = matched.count;
        self.steps = Some((whole_steps(&peers, window), window.duration_us));
        for circle in circles(&peers, &matched) {
            self.judge(&peers, &circle, &matched, window);
        }
        if self.shares.is_empty() {
            return Err(Obstacle::TooFewCollectives);
        }
        self.collectives = std::mem::take(&mut matched.totals);
        let partial = partial(ranks, self.shares.len());
        self.is_whole = partial.is_none();
        // What looks like a bubble may be a wait for a stage that was not traced.
        self.observations.retain(|found| self.is_whole || !matches!(found.evidence, Evidence::Bubble { .. }));
        self.observations.extend(partial.map(Observation::of_job));
        self.find_slow_transfer(&peers);
        Ok(())
    }

    fn judge(&mut self, peers: &[Rank<'_>], circle: &[usize], matched: &Matched, window: Window) {
        let ranks = circle.iter().map(|&index| peers[index]).collect_vec();
        let waits = circle.iter().map(|&index| matched.waits[index].clone()).collect_vec();
        let levels = Levels::new(&ranks, window);
        let blame = Blame {
            ranks: &ranks,
            levels: &levels,
            matched: &waits,
            on_gpu: ranks.iter().all(Rank::is_on_gpu),
            length_us: window.duration_us,
            steps: whole_steps(&ranks, window),
            step_us: median(
                ranks.iter().filter_map(|rank| Some(rank.digest.summary.steps.as_ref()?.mean_us)),
            ),
            transfers_us: estimates::transfers(&ranks, &levels, &waits, window.duration_us),
        };
        let observations = blame.observations();
        let late = observations.iter().filter(|found| matches!(found.evidence, Evidence::Late { .. }));
        let late: HashSet<_> = late.flat_map(|found| &found.traces).collect();
        let late = ranks.iter().positions(|rank| late.contains(&rank.trace)).collect_vec();
        self.peers.extend(blame.others(&late).into_iter().map(|rank| ranks[rank].trace));
        self.latest.extend(blame.turns().map(|(rank, _)| ranks[rank].trace));
        self.observations.extend(observations);
        let percent = |time| share(time, window.duration_us).clamp(0.0, 100.0);
        for (index, rank) in ranks.iter().enumerate() {
            let (exposed, waiting) = (percent(levels.exposed(index)), percent(blame.waiting(index)));
            self.shares.insert(
                rank.trace,
                Shares { exposed, waiting, all_waiting: waiting.max(percent(waits[index].waited)) },
            );
        }
    }

    fn find_slow_transfer(&mut self, peers: &[Rank<'_>]) {
        let transfer = |trace: usize| self.shares.get(&trace).map(|shares| shares.exposed - shares.waiting);
        if let Some(slow) = slow_transfer(peers, &self.collectives, transfer) {
            // The other groups' waits for a slow one are explained by it.
            let is_explained = |found: &Observation| {
                matches!(
                    found.evidence,
                    Evidence::Rotating { .. }
                        | Evidence::CannotCompare(
                            Obstacle::UnexplainedWaits { .. } | Obstacle::MostAreLate { .. }
                        )
                ) && found.cost() <= slow.cost()
            };
            self.observations.retain(|found| !is_explained(found));
            self.observations.push(slow);
        }
    }
}

/// The sets of ranks that depend on each other, through any chain of groups, and that share enough to be compared.
fn circles(ranks: &[Rank<'_>], matched: &Matched) -> Vec<Vec<usize>> {
    let sends = |rank: usize| ranks[rank].digest.exposure.point_to_point.count >= MIN_CALLS;
    let mut groups = ranks_by_group(ranks);
    // A trace does not say whom a rank sends to, so all that send are taken to be linked.
    let mut senders = (0..ranks.len()).filter(|&rank| sends(rank)).collect_vec();
    let (mut is_taken, mut circles) = (vec![false; ranks.len()], Vec::new());
    for first in 0..ranks.len() {
        let (mut circle, mut found) = (Vec::new(), vec![first]);
        while let Some(rank) = found.pop() {
            if !std::mem::replace(&mut is_taken[rank], true) {
                circle.push(rank);
                found.extend(ranks[rank].groups().filter_map(|key| groups.remove(key)).flatten());
                if sends(rank) {
                    found.append(&mut senders);
                }
            }
        }
        let shares_enough = |&rank: &usize| {
            sends(rank) || ranks[rank].is_outline() || matched.waits[rank].collectives as u64 >= MIN_CALLS
        };
        if circle.len() > 1 && circle.iter().any(shares_enough) {
            circles.push(circle.into_iter().sorted().collect());
        }
    }
    circles
}

/// Of a typical rank's whole steps, as many as fit in `window`.
fn whole_steps(ranks: &[Rank<'_>], window: Window) -> usize {
    let fitting = |rank: &Rank<'_>| {
        let Some(steps) = &rank.digest.summary.steps else { return 0 };
        // A little less than a step counts: ranks that record the same step begin it at different times.
        (1..=steps.count.min(1 << 16))
            .take_while(|&count| (count as f64 - 0.25) * steps.mean_us <= window.duration_us)
            .count()
    };
    let counts = ranks.iter().map(fitting).sorted().collect_vec();
    // One rank is enough for the first step, since the rank that began last defines the window.
    counts[counts.len() / 2].max(counts[counts.len() - 1].min(1))
}

/// Present unless every rank of the job was compared.
fn partial(ranks: &[Rank<'_>], compared: usize) -> Option<Evidence> {
    let stated = ranks.iter().find_map(Rank::world_size).map(|size| size as usize);
    let numbers = ranks.iter().filter_map(Rank::number);
    let by_number = numbers.filter_map(|number| usize::try_from(number).ok()).map(|number| number + 1);
    let by_group =
        ranks.iter().flat_map(|rank| &rank.digest.traffic).filter_map(|traffic| Some(traffic.size? as usize));
    let expected = stated.or(by_number.chain(by_group).max()).unwrap_or(0).max(ranks.len());
    (compared < expected).then_some(Evidence::Partial {
        compared,
        traced: ranks.len(),
        expected,
        is_size_known: stated.is_some(),
    })
}
