//! Tells the jobs of one inspection apart, and leaves out the processes that are no ranks.

use std::collections::HashSet;

use itertools::Itertools;

use super::rank::Rank;
use crate::digest::activity::Activity;

pub struct Job<'a> {
    /// Lowest rank first.
    pub ranks: Vec<Rank<'a>>,
    /// Forks that have outlived a rank, or live beside it.
    pub leftovers: Vec<Rank<'a>>,
    /// Every process that the request set out to inspect is here.
    pub is_complete: bool,
}

pub fn split(all: Vec<Rank<'_>>) -> Vec<Job<'_>> {
    let is_complete = all.iter().all(|rank| rank.process.processes <= all.len());
    let (leftovers, mut ranks): (Vec<_>, Vec<_>) = all.into_iter().partition(|rank| rank.is_leftover);
    if ranks.is_empty() {
        return leftovers
            .into_iter()
            .map(|rank| Job { ranks: vec![rank], leftovers: Vec::new(), is_complete })
            .collect();
    }
    // Before there is a process group, a rank that has not arrived shows only by its neighbours that wait for it.
    let is_starting =
        |rank: &&Rank<'_>| rank.progress.is_none() && rank.usual().activity == Activity::Communication;
    let starting: HashSet<_> = ranks.iter().filter(is_starting).map(|&rank| container(rank)).collect();
    let takes_part = |&rank: &Rank<'_>| {
        rank.has_process_group
            || rank.number().is_some()
            || !rank.process.unsure && starting.contains(&container(rank))
    };
    let is_any_in_a_job = ranks.iter().any(takes_part);
    let is_launcher = |rank: &Rank<'_>| {
        rank.process.unsure
            && !takes_part(rank)
            && (is_any_in_a_job || rank.usual().activity == Activity::Child)
    };
    if !ranks.iter().all(is_launcher) {
        ranks.retain(|rank| !is_launcher(rank));
    }
    // A launcher can have the rank of its pod in its environment, and no process group.
    let joined = ranks
        .iter()
        .filter(|rank| rank.has_process_group && rank.number().is_some())
        .map(|rank| (rank.process.job, rank.number()))
        .counts();
    ranks.retain(|rank| rank.has_process_group || !joined.contains_key(&(rank.process.job, rank.number())));
    ranks.sort_by_key(|rank| {
        (rank.number().is_none(), rank.number(), &rank.digest().process.pod, rank.process.pid)
    });

    let (together, alone): (Vec<_>, Vec<_>) = ranks.into_iter().partition(takes_part);
    let by_launcher = divide(together, |rank| rank.process.job);
    let by_pod = by_launcher
        .into_iter()
        .flat_map(|ranks| divide(ranks, |rank| (&rank.digest().process.node, &rank.digest().process.pod)));
    let jobs = by_pod
        .flat_map(|ranks| divide(ranks, |rank| rank.process.pid))
        .chain(alone.into_iter().map(|rank| vec![rank]));
    let jobs = jobs.filter(|ranks| !ranks.is_empty()).map(|ranks| {
        let is_its = |leftover: &&Rank<'_>| leftover.process.job == ranks[0].process.job;
        Job { leftovers: leftovers.iter().filter(is_its).copied().collect(), ranks, is_complete }
    });
    jobs.collect()
}

fn container(rank: Rank<'_>) -> [&str; 3] {
    let process = &rank.digest().process;
    [&process.node, &process.pod, &process.container]
}

/// Divides the ranks by a key, if two of them have the same number.
fn divide<'a, K: Ord>(ranks: Vec<Rank<'a>>, key: impl Fn(&Rank<'a>) -> K) -> Vec<Vec<Rank<'a>>> {
    if ranks.iter().filter_map(|rank| rank.number()).all_unique() {
        return vec![ranks];
    }
    let sorted = ranks.into_iter().sorted_by_key(&key).chunk_by(&key);
    sorted.into_iter().map(|(_, ranks)| ranks.collect()).collect()
}
