//! How long each rank did nothing but communicate, step by step.
//!
//! Ranks that wait for each other, directly or through other groups, all take a step in the same time. So
//! the rank that waits for nobody is the one that communicates least, and no chain of waits has to be walked.

use std::iter;

use itertools::Itertools;

use super::rank::Rank;
use crate::digest::summary::Window;
use crate::statistics::{deviation, median, total};

/// Without steps, the time is cut into this many rounds.
const ROUNDS_WITHOUT_STEPS: u8 = 4;
/// So many ranks tell the noise.
const NOISE_SAMPLE: usize = 256;
/// In a normal distribution, the distance from the 75th percentile to the 87.5th.
const EIGHTH_IN_DEVIATIONS: f64 = 0.476;

/// Times are microseconds.
pub(super) struct Levels {
    /// The length of each round: a step, several of very many, or what lies before the first or after the last.
    pub rounds: Vec<f64>,
    /// The median of those lengths.
    pub usual_round: f64,
    /// All rounds but a first or last one that is only a piece of a step.
    pub whole_rounds: Vec<usize>,
    /// The standard deviation of a rank's lateness from round to round, as a share of the usual round.
    pub noise: f64,
    /// What scales a time in the whole rounds to all of the time.
    scale: f64,
    /// For each rank and round.
    exposed: Vec<Vec<f64>>,
    /// For each round, that of a rank which is on time, and that of the latest rank.
    usual: Vec<f64>,
    least: Vec<f64>,
    /// For each rank, its exposed time in the whole rounds, scaled to all of the time.
    steady: Vec<f64>,
    usual_steady: f64,
}

impl Levels {
    pub fn new(ranks: &[Rank<'_>], window: Window) -> Self {
        let exposed = |rank: &Rank<'_>, edges: &[f64]| {
            rank.digest.exposure.between(edges.iter().map(|edge| edge + rank.clock))
        };
        // A late rank's steps begin in the middle of the others' waits.
        let by_total = ranks.iter().map(|rank| (exposed(rank, &[window.start_us, window.end_us()])[0], rank));
        let by_total = by_total.sorted_by(|a, b| a.0.total_cmp(&b.0)).collect_vec();
        let edges = edges(by_total[usual_place(ranks.len())].1, window);
        let exposed = ranks.iter().map(|rank| exposed(rank, &edges)).collect_vec();
        let in_round = |round: usize| {
            let all = exposed.iter().map(|rank| rank[round]).sorted_unstable_by(f64::total_cmp).collect_vec();
            (all[usual_place(all.len())], all[0])
        };
        let (usual, least) = (0..edges.len() - 1).map(in_round).unzip();
        let rounds = edges.iter().tuple_windows().map(|(start, end)| end - start).collect_vec();
        let usual_round = median(rounds.iter().copied()).unwrap_or(0.0);
        // A pipeline's stages work at different times, so a piece of a step would favour some.
        let whole_rounds = whole_rounds(&rounds, usual_round);
        let in_whole = |times: &[f64]| total(whole_rounds.iter().map(|&round| times[round]));
        let scale = window.duration_us / in_whole(&rounds).max(1e-3);
        let steady = exposed.iter().map(|rank| in_whole(rank) * scale).collect_vec();
        let usual_steady =
            steady.iter().copied().sorted_by(f64::total_cmp).nth(usual_place(ranks.len())).unwrap_or(0.0);
        let mut levels = Self {
            rounds,
            usual_round,
            whole_rounds,
            noise: 0.0,
            scale,
            exposed,
            usual,
            least,
            steady,
            usual_steady,
        };
        levels.noise = levels.measure_noise(window) / usual_round.max(1e-3);
        levels
    }

    fn measure_noise(&self, window: Window) -> f64 {
        let (ranks, rounds) = (self.exposed.len(), self.whole_rounds.len());
        if rounds < 3 {
            // Too few to tell by, so go by how the earliest quarter of the ranks differ from each other.
            let in_order = self.steady.iter().copied().sorted_by(f64::total_cmp).collect_vec();
            let spread = (in_order[ranks * 7 / 8] - in_order[ranks * 3 / 4]) / EIGHTH_IN_DEVIATIONS;
            return spread * self.usual_round / window.duration_us * (rounds as f64).sqrt();
        }
        let of_rank = |rank| {
            deviation(&self.whole_rounds.iter().map(|&round| self.lateness_in(rank, round)).collect_vec())
        };
        // The median of deviations that were taken from a few rounds each is too low.
        let correction = 1.0 + 0.4 / (rounds - 1) as f64;
        median((0..ranks).step_by(ranks / NOISE_SAMPLE + 1).filter_map(of_rank)).unwrap_or(0.0) * correction
    }

    pub fn exposed(&self, rank: usize) -> f64 {
        total(self.exposed[rank].iter().copied())
    }

    /// How much less it communicated than a rank that is on time, judging by the whole rounds.
    pub fn lateness(&self, rank: usize) -> f64 {
        self.usual_steady - self.steady[rank]
    }

    pub fn lateness_in(&self, rank: usize, round: usize) -> f64 {
        self.usual[round] - self.exposed[rank][round]
    }

    /// How much more it communicated than the latest rank of each round.
    pub fn waiting(&self, rank: usize) -> f64 {
        total(self.exposed[rank].iter().zip(&self.least).map(|(own, least)| own - least))
    }

    /// The same by the whole rounds alone, scaled to all of the time.
    pub fn waiting_in_whole_rounds(&self, rank: usize) -> f64 {
        total(self.whole_rounds.iter().map(|&round| self.exposed[rank][round] - self.least[round]))
            * self.scale
    }
}

fn whole_rounds(rounds: &[f64], usual_round: f64) -> Vec<usize> {
    let last = rounds.len() - 1;
    // Of only a few rounds, none can be spared.
    let least = if last < 3 { 0.75 } else { 0.95 } * usual_round;
    (0..=last).filter(|&round| (1..last).contains(&round) || rounds[round] >= least).collect()
}

/// Above the median, so that half of the ranks may be late.
fn usual_place(count: usize) -> usize {
    (count / 2).max(3 * (count - 1) / 4)
}

fn edges(rank: &Rank<'_>, window: Window) -> Vec<f64> {
    let step_edges = &rank.digest.exposure.step_edges;
    let inner = if step_edges.is_empty() {
        let share = |round| f64::from(round) / f64::from(ROUNDS_WITHOUT_STEPS);
        (1..ROUNDS_WITHOUT_STEPS)
            .map(|round| window.start_us + window.duration_us * share(round))
            .collect_vec()
    } else {
        // A sliver at either end joins the step beside it.
        let margin = rank.digest.summary.steps.as_ref().map_or(0.0, |steps| steps.median_us / 4.0);
        let edges = step_edges.iter().sorted().map(|&edge| rank.active().start_us + f64::from(edge));
        edges.filter(|&edge| window.start_us + margin < edge && edge < window.end_us() - margin).collect()
    };
    iter::once(window.start_us).chain(inner).chain([window.end_us()]).collect()
}
