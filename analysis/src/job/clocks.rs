//! Puts a job's ranks on one clock, from group to group.

use std::collections::{HashMap, VecDeque};

use super::alignment::{calls, large_offset, small_offset};
use super::rank::{Rank, members_by_group};
use crate::digest::collectives::Group;
use crate::digest::summary::Window;

/// One rank's collectives in a group, on its own clock.
#[derive(Clone, Copy)]
pub(super) struct Sequence<'a> {
    pub group: &'a Group,
    /// When its profiler recorded.
    pub window: Window,
    pub world_size: Option<u32>,
}

impl<'a> Sequence<'a> {
    fn of(rank: &Rank<'_>, group: &'a Group) -> Self {
        Self { group, window: rank.digest.summary.window, world_size: rank.world_size() }
    }
}

/// How far the clock of `ours` is ahead. `None` if nothing shows that the two ran together.
pub(super) fn offset(theirs: Sequence<'_>, ours: Sequence<'_>) -> Option<f64> {
    let (reference, own) = (calls(theirs.group, 0.0), calls(ours.group, 0.0));
    if theirs.window.start_us.max(ours.window.start_us) < theirs.window.end_us().min(ours.window.end_us()) {
        return Some(small_offset(&reference, &own));
    }
    let is_same_job = ours.world_size.is_some() && ours.world_size == theirs.world_size;
    large_offset(&reference, &own).filter(|_| is_same_job)
}

/// Sets each rank's `clock`. Ranks that nothing links to the others keep their own.
pub(crate) fn synchronize(ranks: &mut [Rank<'_>]) {
    let mut groups = members_by_group(ranks);
    let mut is_set = vec![false; ranks.len()];
    let mut node_clocks: HashMap<_, _> =
        ranks.iter().filter_map(|rank| rank.node().zip(rank.context.clock_ahead_us)).collect();
    for first in 0..ranks.len() {
        if std::mem::replace(&mut is_set[first], true) {
            continue;
        }
        if let Some(node) = ranks[first].node() {
            ranks[first].clock = *node_clocks.entry(node).or_insert(0.0);
        }
        let mut queue = VecDeque::from([first]);
        while let Some(known) = queue.pop_front() {
            let leader = ranks[known];
            for group in &leader.digest.groups {
                let Some(members) = groups.remove(group.key.as_str()) else { continue };
                for (index, place) in members {
                    if is_set[index] {
                        continue;
                    }
                    let rank = ranks[index];
                    let own = Sequence::of(&rank, &rank.digest.groups[place]);
                    let measured = || Some(leader.clock + offset(Sequence::of(&leader, group), own)?);
                    let of_its_node = rank.node().and_then(|node| node_clocks.get(node).copied());
                    if let Some(clock) = of_its_node.or_else(measured) {
                        (ranks[index].clock, is_set[index]) = (clock, true);
                        node_clocks.extend(rank.node().map(|node| (node, clock)));
                        queue.push_back(index);
                    }
                }
            }
        }
    }
}
