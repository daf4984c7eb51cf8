//! Counts equal samples, in bounded memory.

use std::collections::HashMap;

use gputrace_analysis::statistics::share;
use itertools::Itertools;

use super::kernel::{Task, Usage};
use crate::frame::{Frame, deepest_users};
use crate::interner::Interner;
use crate::reading::{Sample, Thread, Wait};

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

/// What a thread was doing at one moment, beside its stack.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct State {
    pub wait: Wait,
    pub is_collecting: bool,
    pub holds_gil: bool,
}

/// The samples of one thread.
pub struct Tally {
    name: String,
    /// With its usage when it was first seen.
    task: Option<(Task, Usage)>,
    counts: HashMap<(Vec<usize>, State), u32>,
}

impl Tally {
    pub fn new(name: String, task: Option<Task>) -> Self {
        Self { name, task: task.map(|task| (task, task.usage())), counts: HashMap::new() }
    }

    /// What the thread waits for right now.
    pub fn wait(&self) -> Wait {
        self.task.map_or(Wait::Unknown, |(task, _)| task.wait())
    }

    pub fn add(&mut self, all: &mut Frames, stack: &[Frame], state: State) {
        if all.table.items().len() >= MAX_FRAMES {
            return;
        }
        let mut key = (stack.iter().map(|frame| all.table.index(frame.clone())).collect_vec(), state);
        if all.depth >= DETAILED_DEPTH && !self.counts.contains_key(&key) {
            key.0.truncate(deepest_users(&stack.iter().collect_vec()).map_or(1, |index| index + 1));
        }
        if let Some(count) = self.counts.get_mut(&key) {
            *count += 1;
        } else if all.depth < MAX_DEPTH {
            all.depth += key.0.len().max(1);
            self.counts.insert(key, 1);
        }
    }

    /// `seconds` is for how long it was sampled.
    pub fn finish(&self, frames: &[Frame], seconds: f64) -> Thread {
        let (before, after) = self.task.map(|(task, before)| (before, task.usage())).unwrap_or_default();
        let sleep_left = self.task.and_then(|(task, _)| task.sleep_left());
        Thread {
            name: self.name.clone(),
            samples: self.samples(frames),
            io_bytes: after.io_bytes.saturating_sub(before.io_bytes),
            sleeps: after.sleeps.saturating_sub(before.sleeps),
            cpu_wait_percent: share(after.cpu_wait.saturating_sub(before.cpu_wait).as_secs_f64(), seconds),
            sleep_left_seconds: sleep_left.map(|left| left.as_secs_f64()),
        }
    }

    /// The commonest first. A stack whose root is not the usual function was torn by the read, and is dropped.
    fn samples(&self, frames: &[Frame]) -> Vec<Sample> {
        let root = |stack: &[usize]| {
            stack.first().and_then(|&index| frames.get(index)).map(|root| (&root.file, &root.function))
        };
        let by_root =
            self.counts.iter().map(|((stack, ..), &count)| (root(stack), count)).into_grouping_map().sum();
        let all: u32 = by_root.values().sum();
        // A thread can have two true roots, as when its script ends and it goes on to wait for other threads.
        let whole = self.counts.iter().filter(|((stack, ..), _)| by_root[&root(stack)] * 10 >= all);
        let samples = whole.map(|((stack, state), &count)| Sample {
            stack: stack.clone(),
            wait: state.wait,
            is_collecting: state.is_collecting,
            holds_gil: state.holds_gil,
            count,
        });
        samples.sorted_by(|a, b| (b.count, &a.stack, a.wait).cmp(&(a.count, &b.stack, b.wait))).collect()
    }
}
