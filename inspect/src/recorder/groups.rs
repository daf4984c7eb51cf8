//! The recorder's `std::map` from each process group to its global ranks.

use std::collections::HashMap;

use super::memory::{Memory, STRING_SIZE, string, word};
use crate::rank_set::{MAX_RANKS, RankSet};

const MAX_GROUPS: usize = 512;
/// Of all groups together.
const MAX_MEMBERS: usize = 1 << 20;
/// A group with more has no pattern, and would make a digest large. Its members then count as unknown.
const MAX_RUNS: usize = 64;

const ROOT: u64 = 16;
const LEFT: usize = 16;
const RIGHT: usize = 24;
const NAME: usize = 32 + STRING_SIZE;
const RANKS: usize = NAME + STRING_SIZE;

/// Each group's members, by its name. What cannot be read is left out.
pub fn members(memory: &impl Memory, map: u64) -> HashMap<String, RankSet> {
    let (mut found, mut budget) = (HashMap::new(), MAX_MEMBERS);
    let mut unvisited = Vec::from_iter(memory.word(map.wrapping_add(ROOT)));
    for _ in 0..MAX_GROUPS {
        let Some(node) = unvisited.pop() else { break };
        let Some(node) = memory.bytes(node, RANKS + 16) else { continue };
        unvisited
            .extend([LEFT, RIGHT].iter().filter_map(|&side| word(&node, side)).filter(|&child| child != 0));
        found.extend(string(memory, &node, NAME).zip(ranks(memory, &node, &mut budget)));
    }
    found
}

fn ranks(memory: &impl Memory, node: &[u8], budget: &mut usize) -> Option<RankSet> {
    let (begin, end) = (word(node, RANKS)?, word(node, RANKS + 8)?);
    let count = usize::try_from(end.checked_sub(begin)? / 8).ok()?;
    *budget = budget.checked_sub(count)?;
    let bytes = memory.bytes(begin, count * 8)?;
    let rank = |bytes: &[u8]| i32::try_from(word(bytes, 0)?).ok().filter(|&rank| rank < MAX_RANKS);
    bytes.chunks(8).map(rank).collect::<Option<RankSet>>().filter(|ranks| ranks.runs() <= MAX_RUNS)
}
