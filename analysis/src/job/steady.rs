//! Ranks that are late step after step: stragglers, a slow node, or a heavy stage of a pipeline.

use std::collections::HashSet;

use itertools::Itertools;

use super::blame::{Blame, SURE_STEPS};
use super::rank::ranks_by_group;
use crate::digest::account::Part;
use crate::evidence::{Observation, Pattern};

/// A stage is heavy if it works this many times as long as the others.
const HEAVY_STAGE: f64 = 1.1;
const MAX_LATE_NODES: usize = 4;

impl Blame<'_> {
    /// The ranks that are late in most steps, the worst first.
    pub fn steadily_late(&self) -> Vec<usize> {
        let (levels, least) = (self.levels, self.thresholds().late);
        let rounds = &levels.whole_rounds;
        let is_late = |&rank: &usize| {
            let is_late_in =
                |&&round: &&usize| levels.lateness_in(rank, round) >= least / 2.0 * levels.usual_round;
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

    pub fn steady(&self, late: &[usize]) -> Option<Observation> {
        let (&worst, ranks) = (late.first()?, self.describe(late, |_| None));
        let work = self.length_us - self.levels.exposed(worst);
        let work_ratio = work / (work - ranks[0].delay_us).max(1.0);
        // What holds up a stage's host, or its GPU alone, is no matter of how the layers are split.
        let is_its_own_fault = ranks[0].cpu.is_some()
            || ranks[0].gpu.is_some()
            || ranks[0].difference.as_ref().is_some_and(|more| match more.part {
                Part::DataLoader | Part::GarbageCollection | Part::Allocator => true,
                // On a CPU, it may be the stage's model.
                Part::HostCode => self.ranks[worst].is_on_gpu(),
                _ => false,
            });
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
        let (groups, own) = (ranks_by_group(self.ranks), &self.ranks[rank].digest.summary);
        let own_groups =
            self.ranks[rank].groups().map(|key| &groups[key]).filter(|group| group.len() < self.ranks.len());
        let late: HashSet<_> = late.iter().collect();
        let mut peers = own_groups.flatten().copied().filter(|peer| !late.contains(peer));
        peers.any(|peer| {
            let theirs = &self.ranks[peer].digest.summary;
            theirs.kernel_names == own.kernel_names
                && theirs.kernel_count.abs_diff(own.kernel_count) <= own.kernel_count / 5
                && self.levels.lateness(peer) < self.levels.lateness(rank) / 2.0
        })
    }

    /// Whether all ranks of the worst one's node are late.
    fn is_whole_node(&self, late: &[usize]) -> bool {
        let node = self.ranks[late[0]].node();
        let on_node = self.ranks.iter().filter(|rank| rank.node() == node).count();
        let late_on_node = late.iter().filter(|&&rank| self.ranks[rank].node() == node).count();
        // With many other late ranks, the node is only a part of something larger.
        node.is_some() && on_node > 1 && on_node == late_on_node && late.len() <= MAX_LATE_NODES * on_node
    }
}
