//! Puts a job's ranks on one clock, from group to group.

use std::collections::{HashMap, VecDeque};

use super::alignment::{calls, large_offset, small_offset};
use super::rank::{Rank, members_by_group};

/// Sets each rank's `clock`. Ranks that nothing links to the others keep their own.
pub(crate) fn synchronize(ranks: &mut [Rank<'_>]) {
    let mut groups = members_by_group(ranks);
    let mut is_set = vec![false; ranks.len()];
    let mut node_clocks = HashMap::new();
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
                let reference = calls(group, leader.clock);
                for (index, place) in members {
                    if is_set[index] {
                        continue;
                    }
                    let rank = ranks[index];
                    let measured = || {
                        let own = calls(&rank.digest.groups[place], leader.clock);
                        let (theirs, ours) = (leader.digest.summary.window, rank.digest.summary.window);
                        if theirs.start_us.max(ours.start_us) < theirs.end_us().min(ours.end_us()) {
                            return Some(leader.clock + small_offset(&reference, &own));
                        }
                        let unshifted = calls(&rank.digest.groups[place], 0.0);
                        let is_same_job =
                            rank.world_size().is_some() && rank.world_size() == leader.world_size();
                        large_offset(&reference, &unshifted).filter(|_| is_same_job)
                    };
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
