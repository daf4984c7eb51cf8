//! The few traces of a job that are worth opening: its suspects, and a healthy peer for each.

use std::collections::HashSet;

use itertools::Itertools;

use super::rank::Rank;
use crate::evidence::Observation;
use crate::report::{FindingKind, Highlight, Role};
use crate::statistics::median;

/// All ranks of two nodes.
const MAX_SUSPECTS: usize = 16;

/// `all` counts the job's traces, also those that hold nothing. With no suspect, it gives one typical rank.
pub(super) fn highlights(ranks: &[Rank<'_>], observations: &[Observation], all: usize) -> Vec<Highlight> {
    let singles_out = |found: &&Observation| match found.evidence.kind() {
        FindingKind::Hang | FindingKind::SingleStall => true,
        kind => kind.is_between_ranks() || !kind.is_caveat() && found.traces.len() * 2 < all,
    };
    let gravest_first = observations.iter().filter(singles_out).sorted_by(|a, b| {
        let is_grave = |found: &Observation| found.evidence.kind().is_grave();
        is_grave(b).cmp(&is_grave(a)).then(b.cost().total_cmp(&a.cost()))
    });
    let suspects = gravest_first.flat_map(|found| &found.traces).copied().unique().collect_vec();
    let named: HashSet<_> = suspects.iter().collect();
    let mut healthy = ranks.iter().filter(|rank| !named.contains(&rank.trace)).collect_vec();
    let events = |rank: &Rank<'_>| rank.digest.summary.event_count as f64;
    let usual_events = median(healthy.iter().map(|rank| events(rank))).unwrap_or(0.0);
    // The same stage of a pipeline runs the same kernels. A rank of another node shares no fault of the suspect's.
    let mut take_like = |suspect: Option<&Rank<'_>>| {
        let distance = |rank: &Rank<'_>| {
            let kernels = |rank: &Rank<'_>| rank.digest.summary.kernel_names;
            let is_unlike = suspect.is_some_and(|suspect| kernels(suspect) != kernels(rank));
            let is_beside = suspect.is_some_and(|suspect| suspect.node() == rank.node());
            ((is_unlike, is_beside), (events(rank) - suspect.map_or(usual_events, events)).abs())
        };
        let nearest = healthy.iter().map(|rank| distance(rank));
        let nearest = nearest.position_min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)))?;
        Some(healthy.remove(nearest).trace)
    };
    let mut found = Vec::new();
    for &trace in suspects.iter().take(MAX_SUSPECTS) {
        found.push(Highlight { trace, role: Role::Suspect });
        let peer = take_like(ranks.iter().find(|rank| rank.trace == trace));
        found.extend(peer.map(|trace| Highlight { trace, role: Role::Peer }));
    }
    if found.is_empty() {
        found.extend(take_like(None).map(|trace| Highlight { trace, role: Role::Peer }));
    }
    found
}
