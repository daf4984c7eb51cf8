//! All that is found in one job: its ranks' costs, their comparison, and what the traces cannot show.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::comparison::{Comparison, Shares, compare};
use super::costs;
use super::hang::hang;
use super::highlights::highlights;
use super::rank::Rank;
use crate::digest::account::{Account, Part};
use crate::digest::summary::Summary;
use crate::evidence::{Evidence, Observation};
use crate::report::{FindingKind, Highlight, Job};
use crate::statistics::{mean, median, rounded};

pub(crate) struct Review {
    pub job: Job,
    /// One for each rank that was given.
    pub ranks: Vec<RankReview>,
    /// At most one of each kind.
    pub observations: Vec<Observation>,
    pub highlights: Vec<Highlight>,
    /// This and the next are as [`Comparison`] has them.
    pub peers: Vec<usize>,
    pub latest: Vec<usize>,
}

pub(crate) struct RankReview {
    /// Its digest's, with communication told apart where the comparison allows.
    pub accounts: Vec<Account>,
    pub wait_percent: Option<f64>,
    pub observations: Vec<Observation>,
}

/// `silent` are the places of the job's traces that hold nothing at all.
pub(crate) fn review(ranks: &[Rank<'_>], silent: &[usize]) -> Review {
    let hang = hang(ranks, silent);
    let mut comparison = if hang.is_some() { Comparison::default() } else { compare(ranks) };
    let of_rank = |rank: &Rank<'_>| {
        let shares = comparison.shares.get(&rank.trace).copied();
        let mut accounts = if rank.is_outline() { Vec::new() } else { rank.digest.accounts.clone() };
        if let Some((account, shares)) = accounts.first_mut().zip(shares) {
            split_communication(account, shares, comparison.is_whole);
        }
        let observations =
            if hang.is_some() { Vec::new() } else { costs::of_rank(rank, shares, comparison.is_whole) };
        RankReview { accounts, wait_percent: shares.map(|shares| shares.all_waiting), observations }
    };
    let reviews = ranks.iter().map(of_rank).collect_vec();
    let job = figures(ranks, &comparison);
    let (peers, latest) = (std::mem::take(&mut comparison.peers), std::mem::take(&mut comparison.latest));
    let finish = |job, reviews, observations: Vec<Observation>| Review {
        highlights: highlights(ranks, &observations, ranks.len() + silent.len()),
        job,
        ranks: reviews,
        observations,
        peers,
        latest,
    };
    if let Some(hang) = hang {
        // The ranks that recorded nothing were traced too.
        let traced = ranks.len() + silent.len();
        let larger_size = job.world_size.map(|size| size as usize).filter(|&size| size > traced);
        let partial = larger_size.map(|expected| {
            Observation::of_job(Evidence::Partial { compared: traced, traced, expected, is_size_known: true })
        });
        return finish(job, reviews, [hang].into_iter().chain(partial).collect());
    }

    let mut observations = one_of_each_kind(comparison.observations);
    let has = |kind| observations.iter().any(|found| found.evidence.kind() == kind);
    let is_communication_explained = has(FindingKind::SlowTransfer);
    observations.extend(gathered(&reviews, comparison.shares.len()).filter(|found| {
        !(is_communication_explained && matches!(found.evidence, Evidence::Communication { .. }))
    }));
    if !silent.is_empty() {
        let evidence = Evidence::NothingRecorded { others: ranks.len() };
        observations.push(Observation { traces: silent.to_vec(), ..Observation::of_job(evidence) });
    }
    if !ranks.is_empty() && job.steps == 0 {
        let length = median(ranks.iter().map(|rank| rank.digest.summary.timeline.window.duration_us));
        let length_us = comparison.steps.map(|steps| steps.1).or(length).unwrap_or(0.0);
        observations.push(Observation::of_job(Evidence::NoWholeStep { length_us }));
    }
    finish(job, reviews, observations)
}

/// What lies outside the compared time, or may be a wait for an untraced rank, stays undivided.
fn split_communication(account: &mut Account, shares: Shares, is_whole: bool) {
    let all = account.time_us(Part::Communication);
    let expected = shares.exposed / 100.0 * account.window.duration_us;
    let compared = if all <= 1.5 * expected { all } else { expected };
    let waiting = rounded(compared * shares.waiting / shares.exposed.max(1e-9)).min(all);
    let transfer = if is_whole { rounded(compared - waiting).max(0.0) } else { 0.0 };
    let rest = rounded(all - waiting - transfer);
    account.parts.extend([(Part::Waiting, waiting), (Part::Transfer, transfer), (Part::Communication, rest)]);
    account.parts.retain(|part, time| !part.is_communication() || *time >= 0.05);
}

/// Sets of ranks that do not depend on each other may each show the same.
fn one_of_each_kind(observations: Vec<Observation>) -> Vec<Observation> {
    let mut by_kind = BTreeMap::<_, Observation>::new();
    for found in observations.into_iter().sorted_by(|a, b| b.cost().total_cmp(&a.cost())) {
        if let Some(first) = by_kind.get_mut(&found.evidence.kind()) {
            first.traces.extend(found.traces);
            if let (Evidence::Late { ranks, .. }, Evidence::Late { ranks: more, .. }) =
                (&mut first.evidence, found.evidence)
            {
                ranks.extend(more);
            }
        } else {
            by_kind.insert(found.evidence.kind(), found);
        }
    }
    by_kind.into_values().collect()
}

/// The job's observation of each kind that its ranks have.
///
/// Ranks that wait for each other gain from a fix only what most of them gain. What only a few of them have
/// shows as their lateness, or costs nothing.
fn gathered(reviews: &[RankReview], compared: usize) -> impl Iterator<Item = Observation> {
    let all = reviews
        .iter()
        .flat_map(|review| &review.observations)
        .into_group_map_by(|found| found.evidence.kind());
    all.into_iter().sorted_by_key(|(kind, _)| *kind).filter_map(move |(kind, mut same)| {
        same.sort_by(|a, b| b.cost().total_cmp(&a.cost()));
        let stands_alone = kind.is_caveat() || kind.is_grave() || kind == FindingKind::GpuThrottled;
        let typical = same.get(if stands_alone { 0 } else { compared / 2 })?;
        Some(Observation { traces: same.iter().map(|found| found.traces[0]).collect(), ..(*typical).clone() })
    })
}

fn figures(ranks: &[Rank<'_>], comparison: &Comparison) -> Job {
    let mean = |figure: fn(&Summary) -> Option<f64>| {
        mean(ranks.iter().filter_map(|rank| figure(&rank.digest.summary)))
    };
    let steps = || ranks.iter().filter_map(|rank| rank.digest.summary.steps.as_ref());
    Job {
        traces: ranks.len(),
        world_size: ranks.iter().find_map(Rank::world_size),
        idle_percent: mean(|summary| summary.idle_percent),
        compute_percent: mean(|summary| summary.compute_percent),
        communication_percent: mean(|summary| summary.communication_percent),
        overlap_percent: mean(|summary| summary.overlap_percent),
        step_us: median(steps().map(|steps| steps.median_us)),
        steps: comparison.steps.map(|steps| steps.0).or(steps().map(|steps| steps.count).max()).unwrap_or(0),
        shared_window: comparison.shared_window,
        start_skew_us: comparison.start_skew_us,
        matched_collectives: comparison.matched_collectives,
        compared: !comparison.shares.is_empty(),
        collectives: comparison.collectives.clone(),
    }
}
