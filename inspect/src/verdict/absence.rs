//! The ranks that a job should have, and that were not found.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::jobs::Job;
use super::rank::Rank;
use crate::inspection::Scope;
use crate::rank_set::MAX_RANKS;

#[derive(Default)]
pub struct Absence<'a> {
    /// The ranks whose pods were searched in vain, each with a process of that pod.
    pub gone: BTreeMap<i32, Rank<'a>>,
    /// The rest.
    pub unseen: BTreeSet<i32>,
    /// Every pod of the job's workload was searched, so the unseen ranks do not run either.
    pub was_all_searched: bool,
}

impl<'a> Absence<'a> {
    pub fn of(job: &Job<'a>) -> Self {
        // A process of unknown rank could be any of them.
        let Some(present) = job.ranks.iter().map(|rank| rank.number()).collect::<Option<BTreeSet<_>>>()
        else {
            return Self::default();
        };
        let by_groups = job.ranks.iter().filter_map(|rank| rank.history()?.highest_rank);
        let by_launcher = job.ranks.iter().filter_map(|rank| rank.process.world_size?.checked_sub(1));
        let highest = by_groups.chain(by_launcher).chain(present.last().copied()).max().unwrap_or(-1);
        let mut unseen: BTreeSet<_> =
            (0..=highest.min(MAX_RANKS)).filter(|rank| !present.contains(rank)).collect();

        let scope = job
            .ranks
            .iter()
            .map(|rank| rank.process.scope)
            .min()
            .filter(|_| job.is_complete)
            .unwrap_or_default();
        let mut gone = BTreeMap::new();
        if scope >= Scope::Pods {
            for &rank in job.leftovers.iter().chain(&job.ranks) {
                let (first, count) =
                    rank.process.launched_ranks.or(rank.number().map(|own| (own, 1))).unwrap_or_default();
                let siblings = unseen.extract_if(first..first.saturating_add(count.max(0)), |_| true);
                gone.extend(siblings.map(|number| (number, rank)));
            }
            // A job in one pod, whose launcher says nothing: the ranks below its highest were in that pod too.
            let is_in_one_pod = job
                .ranks
                .iter()
                .map(|rank| (&rank.digest().process.node, &rank.digest().process.pod))
                .all_equal();
            if let (true, Some(&first), Some(&last)) = (is_in_one_pod, present.first(), present.last()) {
                gone.extend(unseen.extract_if(first..last, |_| true).map(|number| (number, job.ranks[0])));
            }
        }
        Self { gone, unseen, was_all_searched: scope == Scope::Job }
    }
}
