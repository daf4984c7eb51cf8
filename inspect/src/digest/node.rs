//! The digest of one node's processes. A later release must read it: a new field needs a default.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::rank::RankDigest;
use crate::frame::{Frame, deepest_users};
use crate::inspection::Inspection;
use crate::interner::Interner;

/// The commonest stacks are kept whole, until their depths add up to this. The rest end at the user's own line.
const DETAILED_DEPTH: usize = 20_000;
/// Past this, they are left out.
const MAX_DEPTH: usize = 30_000;

/// All that a verdict needs of a node. Equal stacks of its ranks stand in it once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Digest {
    pub(crate) frames: Vec<Frame>,
    /// Indexes into the frames, the root first.
    pub(crate) stacks: Vec<Vec<usize>>,
    /// The samples of all its ranks, by the index of their stack.
    pub(crate) profile: BTreeMap<usize, u64>,
    pub(crate) ranks: Vec<RankDigest>,
}

#[derive(Default)]
struct Stacks<'a> {
    frames: Interner<&'a Frame>,
    stacks: Interner<Vec<usize>>,
}

impl<'a> Stacks<'a> {
    fn index(&mut self, stack: &[&'a Frame]) -> usize {
        let stack = stack.iter().map(|&frame| self.frames.index(frame)).collect();
        self.stacks.index(stack)
    }
}

impl Digest {
    pub fn of(inspections: &[Inspection]) -> Self {
        let (mut all, mut ranks, mut counts) = (Stacks::default(), Vec::new(), BTreeMap::<_, u64>::new());
        let users_by_gpu = inspections.iter().filter_map(only_gpu).counts();
        for inspection in inspections {
            let (rank, samples) = RankDigest::of(inspection);
            let stack = |sample| inspection.reading.stack(sample);
            let usual = samples.iter().max_by_key(|sample| sample.count).map(stack).unwrap_or_default();
            for sample in samples.iter().filter(|_| !rank.is_leftover) {
                *counts.entry(stack(sample)).or_default() += u64::from(sample.count);
            }
            let shares_its_gpu = only_gpu(inspection).is_some_and(|gpu| users_by_gpu[&gpu] > 1);
            ranks.push(RankDigest { usual_stack: all.index(&usual), shares_its_gpu, ..rank });
        }
        let (mut profile, mut depth) = (BTreeMap::new(), 0);
        for (mut stack, count) in counts.into_iter().sorted_by_key(|(_, count)| std::cmp::Reverse(*count)) {
            if depth >= MAX_DEPTH {
                break;
            }
            if depth >= DETAILED_DEPTH {
                stack.truncate(deepest_users(&stack).map_or(1, |index| index + 1));
            }
            let samples = profile.entry(all.index(&stack)).or_insert_with(|| {
                depth += stack.len();
                0
            });
            *samples += count;
        }
        Self {
            frames: all.frames.into_items().into_iter().cloned().collect(),
            stacks: all.stacks.into_items(),
            profile,
            ranks,
        }
    }

    /// How many processes it covers.
    pub fn processes(&self) -> usize {
        self.ranks.len()
    }

    pub(crate) fn stack(&self, index: usize) -> Vec<&Frame> {
        self.stacks.get(index).into_iter().flatten().filter_map(|&frame| self.frames.get(frame)).collect()
    }
}

/// The node and the index of a rank's GPU, if it has just one. A second is often only an idle context on GPU 0.
fn only_gpu(Inspection { process, surroundings, reading, .. }: &Inspection) -> Option<(&str, i64)> {
    let gpu = surroundings.gpus.iter().exactly_one().ok()?;
    (process.rank.is_some() && !reading.is_bare_fork).then_some((&process.node, gpu.index))
}
