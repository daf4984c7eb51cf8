//! A large job: its nodes' outlines, and the ranks that are needed whole beside those.

use std::collections::{BTreeMap, HashSet};

use itertools::Itertools;

use crate::digest::outline::outline_digests;
use crate::job::node_clocks::NodeClocks;
use crate::job::rank::{Rank, recorded_and_silent};
use crate::job::review::review;
use crate::job::split;
use crate::member::{Digested, Member};

/// The most digests that the analysis of a large job holds whole. A job of up to this many needs no outlines.
pub const MAX_DETAILED: usize = 192;
/// Of each finding's ranks, only the worst are described.
const OF_EACH_FINDING: usize = 16;
/// So many nodes are taken whole, which shows how the groups within a node wait.
const SAMPLED_NODES: usize = 4;
/// So many groups with the slowest links are looked at, each with at most so many ranks.
const SLOWEST_GROUPS: usize = 2;
const OF_EACH_GROUP: usize = 16;

/// Cuts the digests of one node down to outlines. They must be in the order of their ranks.
pub fn outline_node(node: &mut [Digested]) {
    for digested in &mut *node {
        digested.context.lines = Vec::new();
    }
    outline_digests(&mut node.iter_mut().filter_map(|digested| digested.digest.as_mut()).collect_vec());
}

/// Cuts an outline down further as it comes from its node: its collectives go into `clocks`, and its times are packed.
///
/// Its context must name its node. What is left serves only [`needing_detail`] and [`crate::analyze`].
pub fn fold_outline(outline: &mut Digested, clocks: &mut NodeClocks) {
    clocks.take_collectives(outline);
    if let Some(digest) = &mut outline.digest {
        digest.exposure.pack();
    }
}

/// The places of the members whose whole digests should replace their outlines before [`crate::analyze`].
pub fn needing_detail(members: &[Member<'_>]) -> Vec<usize> {
    let (mut suspects, mut others) = (Vec::new(), Vec::new());
    for places in split::jobs(members) {
        let (ranks, silent) = recorded_and_silent(members, &places);
        let review = review(&ranks, &silent);
        let between_ranks =
            review.observations.iter().filter(|found| found.evidence.kind().is_between_ranks());
        suspects.extend(between_ranks.flat_map(|found| found.traces.iter().take(OF_EACH_FINDING)));
        let highlights = review.highlights.iter().map(|highlight| highlight.trace);
        let wanted = highlights.chain(review.peers).chain(of_slowest_groups(&ranks));
        let wanted = wanted.chain(of_sampled_nodes(&ranks)).chain(review.latest);
        others.push((review.observations.is_empty(), wanted.collect_vec()));
    }
    // Among many jobs, those with findings come first.
    others.sort_by_key(|(is_healthy, _)| *is_healthy);
    let is_outline = |&place: &usize| members[place].digest.is_some_and(|digest| digest.outline.is_some());
    let all = suspects.into_iter().chain(others.into_iter().flat_map(|(_, wanted)| wanted));
    all.unique().filter(is_outline).take(MAX_DETAILED).collect()
}

fn of_sampled_nodes(ranks: &[Rank<'_>]) -> Vec<usize> {
    let nodes = ranks.iter().map(Rank::node).unique().collect_vec();
    let sampled: HashSet<_> = nodes.iter().step_by(nodes.len().div_ceil(SAMPLED_NODES).max(1)).collect();
    ranks.iter().filter(|rank| sampled.contains(&rank.node())).map(|rank| rank.trace).collect()
}

/// The ranks that waited least in the groups whose quickest collective was slowest.
fn of_slowest_groups(ranks: &[Rank<'_>]) -> Vec<usize> {
    let mut by_group = BTreeMap::<_, Vec<_>>::new();
    for rank in ranks {
        for group in rank.digest.outline.iter().flatten() {
            if let Some(bandwidth) = group.best_gigabytes_per_second {
                by_group.entry(&group.key).or_default().push((bandwidth, rank.trace));
            }
        }
    }
    let mut groups = by_group.into_values().collect_vec();
    for members in &mut groups {
        members.sort_by(|a, b| b.0.total_cmp(&a.0));
    }
    groups.sort_by(|a, b| a[0].0.total_cmp(&b[0].0));
    let quickest = groups.iter().take(SLOWEST_GROUPS).flat_map(|members| members.iter().take(OF_EACH_GROUP));
    quickest.map(|member| member.1).collect()
}
