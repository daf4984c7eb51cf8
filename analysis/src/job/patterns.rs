//! Tells the patterns of waiting apart, and judges the waits that no one rank is behind.

use itertools::Itertools;

use super::blame::{Blame, SURE_STEPS};
use crate::digest::account::Part;
use crate::evidence::{Evidence, Observation, Obstacle};
use crate::statistics::{mean, median, share};

/// The share of the time from which a pipeline's bubble is reported.
const LARGE_BUBBLE: f64 = 10.0;

impl Blame<'_> {
    pub fn observations(&self) -> Vec<Observation> {
        let mut steady = self.steadily_late();
        let (all_late, on_time) = (steady.clone(), self.others(&steady));
        let doubtful = steady.extract_if(.., |&mut rank| self.lacks_records(rank, &on_time)).collect_vec();
        let mut found = Vec::from_iter(self.steady(&steady));
        found.extend(self.stalls(&all_late).filter(|_| all_late.is_empty() || self.steps >= SURE_STEPS));
        if !doubtful.is_empty() {
            found.push(self.about(&doubtful, Evidence::CannotCompare(Obstacle::MissingRecords), None));
        } else if self.is_pipeline() && found.iter().all(|found| found.evidence.kind().is_caveat()) {
            // Stages wait by design, so only what changes from step to step shows a rank that is late.
            let rotating =
                found.is_empty().then(|| self.rotating(|rank| self.levels.waiting_in_whole_rounds(rank)));
            found.extend(rotating.flatten().or_else(|| self.bubble()));
        } else if found.is_empty() {
            found.extend(self.rotating(|rank| self.waiting(rank)).or_else(|| self.unexplained_waits()));
        }
        found
    }

    /// The ranks that have much less to do than one with this lateness.
    fn ahead_of(&self, lateness: f64) -> Vec<usize> {
        let least = self.thresholds().waiting * self.length_us;
        (0..self.ranks.len()).filter(|&rank| lateness - self.levels.lateness(rank) >= least).collect()
    }

    fn bubble(&self) -> Option<Observation> {
        let waiting = median((0..self.ranks.len()).map(|rank| self.waiting(rank)))?;
        let latest = (0..self.ranks.len()).map(|rank| self.levels.lateness(rank)).fold(0.0, f64::max);
        let lighter = self.ahead_of(latest).into_iter().map(|rank| self.ranks[rank].trace).collect();
        let evidence = Evidence::Bubble { lighter, per_step_us: self.per_step(waiting) };
        Some(self.about(&[], evidence, Some(waiting))).filter(|bubble| bubble.cost() >= LARGE_BUBBLE)
    }

    fn rotating(&self, waiting: impl Fn(usize) -> f64) -> Option<Observation> {
        let (count, thresholds) = (self.ranks.len(), self.thresholds());
        // Each rank waits at every turn but its own.
        let lost = (0..count).map(waiting).min_by(f64::total_cmp)? * count as f64 / (count - 1) as f64;
        if lost < thresholds.waiting * self.length_us || self.steps < SURE_STEPS {
            return None;
        }
        let turns = self.turns().filter(|turn| turn.1 >= thresholds.waiting * self.levels.usual_round);
        // What the ranks lose in turn is spread over all of their accounts.
        let each = share(lost, self.length_us) / count as f64;
        let parts = [Part::DataLoader, Part::GarbageCollection, Part::Allocator, Part::HostCode].into_iter();
        let sizes =
            parts.filter_map(|part| Some((part, mean(self.ranks.iter().map(|rank| rank.percent(part)))?)));
        let evidence = Evidence::Rotating {
            late_ranks: turns.map(|turn| turn.0).unique().count(),
            steps: self.steps,
            per_step_us: self.per_step(lost),
            suspect: sizes
                .filter(|(_, size)| (0.7 * each..2.0 * each).contains(size))
                .map(|fit| fit.0)
                .next(),
        };
        Some(self.about(&[], evidence, Some(lost.min(self.length_us))))
    }

    fn unexplained_waits(&self) -> Option<Observation> {
        let longest = (0..self.ranks.len()).map(|rank| self.waiting(rank)).max_by(f64::total_cmp)?;
        let (percent, early) = (share(longest, self.length_us), self.ahead_of(0.0));
        let obstacle = if early.is_empty() {
            Obstacle::UnexplainedWaits { percent }
        } else {
            Obstacle::MostAreLate { percent }
        };
        let is_long = longest >= 1.5 * self.thresholds().waiting * self.length_us;
        is_long.then(|| self.about(&early, Evidence::CannotCompare(obstacle), None))
    }
}
