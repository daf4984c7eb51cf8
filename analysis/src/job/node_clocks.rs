//! Measures the clocks of a large job's nodes as their outlines come, so that their collectives need not be kept.

use std::collections::{HashMap, VecDeque};

use itertools::Itertools;

use super::clocks::{Sequence, offset};
use crate::digest::collectives::Group;
use crate::digest::summary::Window;
use crate::member::Digested;

/// Folds the collectives in outlines into one number for each node and process group.
#[derive(Default)]
pub struct NodeClocks {
    /// By the job's size, and the group's key.
    references: HashMap<(Option<u32>, String), Reference>,
    readings: Vec<Reading>,
}

/// The first member that came of a group. The others' clocks are measured against it.
struct Reference {
    /// Counts the references in the order in which they came.
    number: usize,
    group: Group,
    window: Window,
}

struct Reading {
    node: String,
    rank: Option<i32>,
    reference: usize,
    /// How far the node's clock is ahead of the reference's.
    ahead_us: f64,
}

impl NodeClocks {
    /// Takes the collectives out of an outline, and notes what they say of its node's clock.
    pub(crate) fn take_collectives(&mut self, outline: &mut Digested) {
        let member = outline.member("");
        let (node, rank, world_size) = (member.node().map(str::to_owned), member.rank(), member.world_size());
        let (Some(node), Some(digest)) = (node, &mut outline.digest) else { return };
        let window = digest.summary.window;
        digest.traffic = Vec::new();
        for group in std::mem::take(&mut digest.groups) {
            if let Some((reference, ahead_us)) = self.measure(group, window, world_size) {
                self.readings.push(Reading { node: node.clone(), rank, reference, ahead_us });
            }
        }
    }

    /// Gives the number of the group's reference, and how far ahead of it this member's clock is.
    fn measure(&mut self, group: Group, window: Window, world_size: Option<u32>) -> Option<(usize, f64)> {
        if group.collectives.is_empty() {
            return None;
        }
        let (key, number) = ((world_size, group.key.clone()), self.references.len());
        let Some(reference) = self.references.get(&key) else {
            self.references.insert(key, Reference { number, group, window });
            return Some((number, 0.0));
        };
        let theirs = Sequence { group: &reference.group, window: reference.window, world_size };
        Some((reference.number, offset(theirs, Sequence { group: &group, window, world_size })?))
    }

    /// For each node that was measured, the value of [`crate::Context::clock_ahead_us`].
    ///
    /// Of the nodes that groups link to each other, the one with the lowest rank has the job's clock.
    pub fn finish(self) -> HashMap<String, f64> {
        let readings = self.readings.iter().sorted_by_key(|reading| reading.rank).collect_vec();
        let of_node = readings.iter().copied().into_group_map_by(|reading| reading.node.as_str());
        let mut of_reference = readings.iter().copied().into_group_map_by(|reading| reading.reference);
        let mut clocks = HashMap::new();
        for first in readings {
            let mut queue = VecDeque::from([(first.node.as_str(), 0.0)]);
            while let Some((node, clock)) = queue.pop_front() {
                if clocks.contains_key(node) {
                    continue;
                }
                clocks.insert(node.to_owned(), clock);
                for own in &of_node[node] {
                    let linked = of_reference.remove(&own.reference).into_iter().flatten();
                    queue.extend(
                        linked.map(|other| (other.node.as_str(), clock + other.ahead_us - own.ahead_us)),
                    );
                }
            }
        }
        clocks
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::digest::Digest;
    use crate::digest::collectives::Collective;
    use crate::member::Context;

    /// The first rank of node `rank`, whose clock is `ahead_us` ahead, in these groups.
    fn outline(rank: i32, ahead_us: f64, keys: &[&str]) -> Digested {
        let collectives = (0..20).map(|index| Collective(index * index * 10_000, 500, 0)).collect_vec();
        let group = |key: &&str| Group {
            key: (*key).into(),
            origin_us: ahead_us,
            truncated: false,
            collectives: collectives.clone(),
        };
        let mut digest = Digest { groups: keys.iter().map(group).collect(), ..Digest::default() };
        digest.summary.window = Window { start_us: ahead_us, duration_us: 4e6 };
        let context = Context { rank: Some(rank), node: Some(format!("node{rank}")), ..Context::default() };
        Digested { context, digest: Some(digest) }
    }

    #[test]
    fn the_clocks_are_the_same_in_whichever_order_the_nodes_come() {
        // Node 1 alone links the groups `a` and `b`, and nothing links node 3 to the others.
        let nodes = [
            outline(0, 300.0, &["a"]),
            outline(1, 1000.0, &["a", "b"]),
            outline(2, -200.0, &["b"]),
            outline(3, 900.0, &["c"]),
        ];
        for order in nodes.iter().cloned().permutations(nodes.len()) {
            let mut clocks = NodeClocks::default();
            for mut outline in order {
                clocks.take_collectives(&mut outline);
                assert_eq!(outline.digest.unwrap().groups, []);
            }
            let by_node = clocks.finish().into_iter().sorted_by_key(|(node, _)| node.clone());
            assert_eq!(by_node.map(|(_, clock)| clock).collect_vec(), [0.0, 700.0, -500.0, 0.0]);
        }
    }
}
