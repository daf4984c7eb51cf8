//! Counts equal samples, in bounded memory.

use std::collections::HashMap;

use itertools::Itertools;

use crate::frame::{Frame, deepest_users};
use crate::interner::Interner;
use crate::reading::{Sample, Wait};

const MAX_FRAMES: usize = 8192;
/// The sum of the depths of all distinct stacks. Past it, a new stack is cut at the user's own line.
const DETAILED_DEPTH: usize = 200_000;
/// Past this, it is dropped.
const MAX_DEPTH: usize = 300_000;

/// What all threads of a reading share.
#[derive(Default)]
pub struct Frames {
    pub table: Interner<Frame>,
    depth: usize,
}

/// The samples of one thread.
#[derive(Default)]
pub struct Tally(HashMap<(Vec<usize>, Wait, bool), u32>);

impl Tally {
    pub fn add(&mut self, all: &mut Frames, stack: &[Frame], wait: Wait, is_collecting: bool) {
        if all.table.items().len() >= MAX_FRAMES {
            return;
        }
        let mut key =
            (stack.iter().map(|frame| all.table.index(frame.clone())).collect_vec(), wait, is_collecting);
        if all.depth >= DETAILED_DEPTH && !self.0.contains_key(&key) {
            key.0.truncate(deepest_users(&stack.iter().collect_vec()).map_or(1, |index| index + 1));
        }
        if let Some(count) = self.0.get_mut(&key) {
            *count += 1;
        } else if all.depth < MAX_DEPTH {
            all.depth += key.0.len().max(1);
            self.0.insert(key, 1);
        }
    }

    /// The commonest first. A stack whose root is not the usual function was torn by the read, and is dropped.
    pub fn samples(&self, frames: &[Frame]) -> Vec<Sample> {
        let root = |stack: &[usize]| {
            stack.first().and_then(|&index| frames.get(index)).map(|root| (&root.file, &root.function))
        };
        let by_root =
            self.0.iter().map(|((stack, ..), &count)| (root(stack), count)).into_grouping_map().sum();
        let all: u32 = by_root.values().sum();
        // A thread can have two true roots, as when its script ends and it goes on to wait for other threads.
        let whole = self.0.iter().filter(|((stack, ..), _)| by_root[&root(stack)] * 10 >= all);
        let samples = whole.map(|((stack, wait, is_collecting), &count)| Sample {
            stack: stack.clone(),
            wait: *wait,
            is_collecting: *is_collecting,
            count,
        });
        samples.sorted_by(|a, b| (b.count, &a.stack, a.wait).cmp(&(a.count, &b.stack, b.wait))).collect()
    }
}
