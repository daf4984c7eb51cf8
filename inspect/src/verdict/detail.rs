//! Which nodes of a large job are needed whole, when only outlines are at hand.

use std::collections::HashMap;

use itertools::Itertools;

use super::absence::Absence;
use super::rank::Rank;
use super::{jobs, motion, stragglers};
use crate::digest::node::Digest;

/// The most nodes whose digests the analysis of a large job holds whole. A job on up to this many needs no outlines.
pub const MAX_DETAILED_NODES: usize = 32;
const SUSPECTS: usize = 16;
/// Of each group that a suspect is in, so many other members show when its collectives are usually issued.
const PEERS_IN_A_GROUP: usize = 3;
const SAMPLED_NODES: usize = 8;

/// The nodes whose whole digests should replace their outlines before [`crate::analyze`].
pub fn nodes_needing_detail(outlines: &Digest) -> Vec<String> {
    let (mut urgent, mut others) = (Vec::new(), Vec::new());
    for job in jobs::split(Rank::all_of(outlines).collect()) {
        let ranks = &job.ranks;
        let sample = ranks.iter().step_by(ranks.len().div_ceil(SAMPLED_NODES)).copied();
        if let Some(stall) = motion::stall(ranks, &Absence::of(&job)) {
            // The verdict needs nothing more. These give the flame graph.
            others.extend(stall.blame.ranks().into_iter().take(1).chain(sample));
            continue;
        }
        let by_number: HashMap<_, _> =
            ranks.iter().filter_map(|&rank| Some((rank.number()?, rank))).collect();
        let suspects = stragglers::likeliest(ranks, SUSPECTS);
        let peers = |suspect: &Rank<'_>| {
            let groups = suspect.history().into_iter().flat_map(|history| &history.groups);
            let of_each = groups.flat_map(|group| {
                let count = group.members.iter().count();
                group.members.iter().step_by(count.div_ceil(PEERS_IN_A_GROUP).max(1))
            });
            of_each.filter_map(|number| by_number.get(&number).copied()).collect_vec()
        };
        let (worst, rest) = suspects.split_at(suspects.len().min(2));
        urgent.extend(worst.iter().copied().chain(worst.iter().flat_map(peers)).chain(rest.iter().copied()));
        others.extend(sample.chain(rest.iter().flat_map(peers)));
    }
    let nodes = urgent.into_iter().chain(others).map(|rank| &rank.digest().process.node);
    nodes.unique().take(MAX_DETAILED_NODES).cloned().collect()
}
