//! Ranks that are late at only some of the steps.

use std::collections::HashSet;

use itertools::Itertools;

use super::blame::{Blame, SURE_STEPS};
use crate::evidence::{Evidence, Observation, Pattern};
use crate::statistics::total;

/// The share of all stalled time that one rank must hold for the stalls to be its own.
const CONCENTRATION: f64 = 0.7;

/// The rounds in which one rank was far behind.
struct Stalls {
    rank: usize,
    count: usize,
    /// They are three or more, and follow each other.
    is_one_spell: bool,
    time: f64,
}

impl Blame<'_> {
    /// Stalls that one rank, or one set of ranks, causes at only some of the steps.
    pub fn stalls(&self, steady: &[usize]) -> Option<Observation> {
        let (levels, thresholds) = (self.levels, self.thresholds());
        let least = thresholds.stall * levels.usual_round;
        let stall =
            |rank, round| Some(levels.lateness_in(rank, round)).filter(|&time| time >= least).unwrap_or(0.0);
        let steady: HashSet<_> = steady.iter().collect();
        let candidates = (0..self.ranks.len()).filter(|rank| !steady.contains(rank)).collect_vec();
        let rounds = || 0..levels.rounds.len();
        let of_rank = |&rank: &usize| {
            let is_stalled = rounds().map(|round| stall(rank, round) > 0.0).collect_vec();
            let runs =
                is_stalled.chunk_by(|a, b| a == b).filter(|run| run[0]).map(<[bool]>::len).collect_vec();
            // One stall may reach into the next round.
            let count = runs.iter().map(|&run| if run > 2 { run } else { 1 }).sum();
            Stalls {
                rank,
                count,
                is_one_spell: runs.len() == 1 && count > 1,
                time: total(rounds().map(|round| stall(rank, round))),
            }
        };
        let all = candidates.iter().map(of_rank).sorted_by(|a, b| b.time.total_cmp(&a.time)).collect_vec();
        let stalled = total(
            rounds().map(|round| candidates.iter().map(|&rank| stall(rank, round)).fold(0.0, f64::max)),
        );
        let costly = all.iter().take_while(|own| own.time >= thresholds.late.min(0.08) * self.length_us);
        let mut late = costly.clone().filter(|own| own.time >= CONCENTRATION * stalled).collect_vec();
        if late.is_empty() {
            // A few ranks may each have stalls of their own, as when one saves and another evaluates.
            late = costly.filter(|own| own.count > 1).collect();
            let theirs = total(
                rounds().map(|round| late.iter().map(|own| stall(own.rank, round)).fold(0.0, f64::max)),
            );
            if theirs < 0.95 * stalled || late.len() * 3 > self.ranks.len() {
                return None;
            }
        }
        let (worst, late) = (late.first()?, late.iter().map(|stalls| stalls.rank).collect_vec());
        if self.lacks_records(worst.rank, &self.others(&late)) {
            return None;
        }
        let mut ranks =
            self.describe(&late, |rank| all.iter().find(|own| own.rank == rank).map(|own| own.time));
        if worst.count > 1 && self.steps >= SURE_STEPS {
            let stall_us = worst.time / worst.count as f64;
            let pattern = if worst.is_one_spell {
                Pattern::Spell {
                    late_steps: worst.count * self.steps.div_ceil(levels.rounds.len()),
                    steps: self.steps,
                }
            } else {
                Pattern::Periodic { stalls: worst.count, stall_us, steps: self.steps }
            };
            return Some(self.naming(&late, pattern, ranks));
        }
        (worst.time >= thresholds.waiting.max(0.1) * self.length_us).then(|| {
            let difference = ranks.swap_remove(0).difference;
            let evidence = Evidence::SingleStall { length_us: worst.time, difference };
            self.about(&[worst.rank], evidence, Some(worst.time))
        })
    }
}
