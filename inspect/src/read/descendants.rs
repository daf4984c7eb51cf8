//! The processes below a rank, such as its loaders. They are sampled only while the rank waits for one.

use std::fs;

use itertools::Itertools;
use procfs::FromRead;
use procfs::process::Stat;

use super::kernel::Task;
use super::python::Interpreter;
use super::tally::{Frames, State, Tally};
use super::target::Target;
use crate::frame::Frame;
use crate::reading::Child;

const MAX_DESCENDANTS: usize = 64;
/// Attaching costs as much as many samples, so it is spread over the turns.
const ATTACHED_IN_A_TURN: usize = 4;

pub struct Descendants(Vec<Descendant>);

struct Descendant {
    target: Target,
    /// None until the first try to attach.
    interpreter: Option<Result<Interpreter, String>>,
    tally: Tally,
}

impl Descendants {
    /// Finds all below `root`, but not below `other_ranks`. A forkserver's loaders are grandchildren.
    pub fn find(root: Target, other_ranks: &[i32]) -> Self {
        let stat = |entry: fs::DirEntry| {
            entry.file_name().to_str()?.parse::<i32>().ok().filter(|pid| !other_ranks.contains(pid))?;
            Stat::from_read(String::from_utf8_lossy(&fs::read(entry.path().join("stat")).ok()?).as_bytes())
                .ok()
        };
        let all = fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(stat);
        let mut children = all
            .map(|stat| (stat.ppid, (Target { pid: stat.pid, start_time: stat.starttime }, stat.comm)))
            .into_group_map();
        let (mut found, mut next) = (children.remove(&root.pid).unwrap_or_default(), 0);
        while let Some((parent, _)) = found.get(next) {
            found.extend(children.remove(&parent.pid).unwrap_or_default());
            next += 1;
        }
        let descendant = |(target, name)| Descendant {
            target,
            interpreter: None,
            tally: Tally::new(name, Some(Task::main(target))),
        };
        Self(found.into_iter().take(MAX_DESCENDANTS).map(descendant).collect())
    }

    pub fn are_all_attached(&self) -> bool {
        self.0.iter().all(|descendant| descendant.interpreter.is_some())
    }

    pub fn sample(&mut self, frames: &mut Frames) {
        for descendant in self.0.iter_mut().filter(|one| one.interpreter.is_none()).take(ATTACHED_IN_A_TURN) {
            descendant.interpreter = Some(Interpreter::attach(descendant.target));
        }
        for Descendant { interpreter, tally, .. } in
            self.0.iter_mut().filter(|one| one.target.stat().is_some())
        {
            let stack = match interpreter {
                Some(Ok(python)) => {
                    python.sample().and_then(|threads| threads.into_iter().next()).map(|main| main.frames)
                }
                Some(Err(_)) => Some(Vec::new()),
                None => None,
            };
            if let Some(stack) = stack {
                tally.add(frames, own_part(&stack), State { wait: tally.wait(), ..State::default() });
            }
        }
    }

    pub fn finish(&self, frames: &[Frame], seconds: f64) -> Vec<Child> {
        let child = |one: &Descendant| Child {
            pid: Task::main(one.target).inner_id().unwrap_or(one.target.pid),
            main: one.tally.finish(frames, seconds),
        };
        self.0.iter().map(child).filter(|child| !child.main.samples.is_empty()).collect()
    }
}

/// A forked child still has the frames from which its parent started it.
fn own_part(stack: &[Frame]) -> &[Frame] {
    &stack[stack
        .iter()
        .rposition(|frame| frame.is_standard("multiprocessing/process.py", "_bootstrap"))
        .unwrap_or(0)..]
}
