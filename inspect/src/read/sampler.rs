//! Samples one process again and again, and puts its reading together.

use std::collections::HashMap;
use std::time::{Duration, Instant, SystemTime};

use gputrace_analysis::statistics::share;
use itertools::Itertools;
use procfs::process::{Stat, StatFlags};

use super::assignment::{Assignment, Depth};
use super::collector::CollectorFlag;
use super::descendants::Descendants;
use super::kernel::Task;
use super::libraries::{Variables, find_variables};
use super::python::{Interpreter, ThreadStack};
use super::tally::{Frames, State, Tally};
use super::target::Target;
use crate::digest::activity::Activity;
use crate::digest::effort::SHORT_SLEEP_SECONDS;
use crate::frame::Frame;
use crate::history::{Recorder, seconds_between};
use crate::rank_set::MAX_RANKS;
use crate::reading::{Reading, Wait};
use crate::recorder::{CodeLayout, Memory};
use crate::rhythm::Rhythm;

/// Threads come and go, as in a server with one for each request.
const MAX_THREADS: usize = 256;
/// The threads whose kernel state is read at each sample.
const MAX_WATCHED: usize = 8;
const DESCENDANTS_INTERVAL: Duration = Duration::from_millis(100);
/// A hang that the recorder shows is sampled for this long, and at least this often.
const CLEAR_AFTER: (Duration, u32) = (Duration::from_millis(700), 8);
/// A process that mostly runs is sampled at least this often. A small model changes its stack under most reads, and so shows seldom.
const CLEAR_WHILE_RUNNING_AFTER: u32 = 100;
/// A thread that sends through a full buffer wakes only now and then, so it is watched for longer.
const CLEAR_ON_SOCKET_AFTER: Duration = Duration::from_millis(1600);
/// A silence must be this much longer than what counts as a hang, so that every rank agrees on it.
const CLEAR_FACTOR: f64 = 1.5;

pub struct Sampler<'a> {
    assignment: &'a Assignment,
    target: Target,
    python: Result<Interpreter, String>,
    collector: Option<CollectorFlag>,
    variables: Variables,
    began: Instant,
    first_stat: Stat,
    first_count: u64,
    /// From when on the recorder's silence is clearly a hang, in microseconds of the wall clock.
    hung_from_us: Option<i64>,
    /// For how long it is sampled even then.
    clear_after: Duration,
    /// Those that gave stacks.
    samples: u32,
    /// Those in which the main thread, or one at the job's own code, was running.
    running_samples: u32,
    frames: Frames,
    threads: Vec<SampledThread>,
    descendants: Option<(Descendants, Instant)>,
}

/// The units in which the kernel counts a process's time and memory.
#[derive(Clone, Copy)]
pub struct KernelUnits {
    pub ticks_per_second: u64,
    pub page_bytes: u64,
}

struct SampledThread {
    id: u64,
    tally: Tally,
    /// It has been seen in a model at more than one stack.
    runs_model: bool,
    last_stack: Vec<Frame>,
}

impl<'a> Sampler<'a> {
    pub fn attach(assignment: &'a Assignment, target: Target) -> Option<Self> {
        let python = Interpreter::attach(target);
        let collector = python.as_ref().ok().and_then(|python| CollectorFlag::find(target, &python.spy));
        let variables =
            if assignment.depth == Depth::Stacks { Variables::default() } else { find_variables(target) };
        let roots = variables.recorders.unwrap_or_default();
        let first_count = roots.count(&target);
        let recorder =
            if assignment.depth == Depth::UntilClear { roots.read(&target, &[]) } else { Recorder::Unused };
        let wait = Task::main(target).wait();
        Some(Self {
            assignment,
            target,
            python,
            collector,
            variables,
            began: Instant::now(),
            first_stat: target.stat()?,
            first_count,
            hung_from_us: hung_from_us(&recorder, wait),
            clear_after: if wait == Wait::Socket { CLEAR_ON_SOCKET_AFTER } else { CLEAR_AFTER.0 },
            samples: 0,
            running_samples: 0,
            frames: Frames::default(),
            threads: Vec::new(),
            descendants: None,
        })
    }

    pub fn time_left(&self) -> Duration {
        if self.is_clearly_hung() {
            Duration::ZERO
        } else {
            self.assignment.duration.saturating_sub(self.began.elapsed())
        }
    }

    /// A process that goes on with PyTorch's work is sampled to the end: CUDA graphs leave no record.
    fn is_clearly_hung(&self) -> bool {
        let mostly_runs = self.running_samples * 2 > self.samples;
        self.hung_from_us.is_some_and(|time| now_us() >= time)
            && self.began.elapsed() >= self.clear_after
            && self.samples >= if mostly_runs { CLEAR_WHILE_RUNNING_AFTER } else { CLEAR_AFTER.1 }
            && !self.threads.iter().any(|thread| thread.runs_model)
            && self.descendants.as_ref().is_none_or(|(descendants, _)| descendants.are_all_attached())
            && self.count() == self.first_count
    }

    fn count(&self) -> u64 {
        self.variables.recorders.map_or(0, |roots| roots.count(&self.target))
    }

    pub fn sample(&mut self) {
        let stacks = match &mut self.python {
            Ok(python) => python.sample().unwrap_or_default(),
            // The kernel's state still says something.
            Err(_) => vec![ThreadStack::default()],
        };
        self.samples += u32::from(!stacks.is_empty());
        let is_collecting = self.collector.is_some_and(|flag| flag.is_set(self.target));
        let (mut tasks, mut watched, mut waits_for_child, mut runs) = (None, 0, false, false);
        for (position, stack) in stacks.into_iter().enumerate() {
            let is_main = position == 0;
            let Some(index) = self.index_of(&stack, is_main, &mut tasks) else { continue };
            let thread = &mut self.threads[index];
            let is_watched = is_main || watched < MAX_WATCHED && stack.frames.iter().any(Frame::is_users);
            let wait = if is_watched { thread.tally.wait() } else { Wait::Unknown };
            if is_watched {
                watched += 1;
                runs |= wait == Wait::Running;
                let activity = Activity::of(&stack.frames.iter().collect_vec(), wait, false);
                waits_for_child |= wait != Wait::Running && activity.may_wait_for_helper();
                let has_moved = !thread.last_stack.is_empty() && thread.last_stack != stack.frames;
                thread.runs_model |= has_moved && stack.frames.iter().any(|frame| frame.is_in_torch("nn/"));
            }
            let is_collecting = is_collecting && wait == Wait::Running;
            thread.tally.add(
                &mut self.frames,
                &stack.frames,
                State { wait, is_collecting, holds_gil: stack.holds_gil },
            );
            thread.last_stack = stack.frames;
        }
        self.running_samples += u32::from(runs);
        if waits_for_child && self.assignment.depth != Depth::Stacks {
            self.sample_descendants();
        }
    }

    /// A thread's place in the list, to which a new one is added.
    fn index_of(
        &mut self,
        stack: &ThreadStack,
        is_main: bool,
        tasks: &mut Option<HashMap<i32, Task>>,
    ) -> Option<usize> {
        if let Some(index) = self.threads.iter().position(|thread| thread.id == stack.id) {
            return Some(index);
        }
        if self.threads.len() >= MAX_THREADS {
            return None;
        }
        let task = match stack.inner_id {
            _ if is_main => Some(Task::main(self.target)),
            Some(id) => tasks.get_or_insert_with(|| Task::by_inner_id(self.target)).get(&id).copied(),
            None => None,
        };
        self.threads.push(SampledThread {
            id: stack.id,
            tally: Tally::new(stack.name.clone().unwrap_or_default(), task),
            runs_model: false,
            last_stack: Vec::new(),
        });
        Some(self.threads.len() - 1)
    }

    fn sample_descendants(&mut self) {
        let find = || (Descendants::find(self.target, &self.assignment.other_ranks), Instant::now());
        let (descendants, due) = self.descendants.get_or_insert_with(find);
        if Instant::now() >= *due {
            descendants.sample(&mut self.frames);
            *due = Instant::now() + DESCENDANTS_INTERVAL;
        }
    }

    /// None if the process has ended.
    pub fn finish(self, units: KernelUnits) -> Option<Reading> {
        let (target, seconds, ended_us) = (self.target, self.began.elapsed().as_secs_f64(), now_us());
        let ids = self.threads.iter().map(|thread| thread.id).collect_vec();
        let code =
            self.python.as_ref().ok().and_then(|python| CodeLayout::of_python(python.spy.version.minor));
        let mut recorder = self
            .variables
            .recorders
            .map_or(Recorder::NotFound, |roots| roots.read_with_lines(&target, &ids, code));
        if let Recorder::Read(history) = &mut recorder {
            history.issued_meanwhile = self.count().abs_diff(self.first_count);
        }
        let frames = self.frames.table.items();
        let threads = self.threads.iter().map(|thread| thread.tally.finish(frames, seconds));
        let rank = self.variables.rank.and_then(|address| i32::try_from(target.word(address)?).ok());
        let mut reading = Reading {
            ended_us,
            seconds,
            python: self.python.as_ref().map(Interpreter::version).unwrap_or_default(),
            rank: rank.filter(|&rank| rank < MAX_RANKS),
            threads: threads.collect(),
            stacks_error: self.python.as_ref().err().cloned(),
            kernel_threads: Task::all(target).filter_map(Task::describe).collect(),
            children: self
                .descendants
                .as_ref()
                .map(|(descendants, _)| descendants.finish(frames, seconds))
                .unwrap_or_default(),
            recorder,
            frames: self.frames.table.into_items(),
            ..Reading::default()
        };
        // Last, so that nothing above can be of a later process with this pid.
        let stat = target.stat()?;
        let ticks = |stat: &Stat| stat.utime.saturating_add(stat.stime);
        let used =
            ticks(&stat).saturating_sub(ticks(&self.first_stat)) as f64 / units.ticks_per_second as f64;
        reading.cpu_percent = share(used, seconds);
        reading.grown_bytes = stat.rss.saturating_sub(self.first_stat.rss).saturating_mul(units.page_bytes);
        reading.is_bare_fork = stat.num_threads == 1 && stat.flags & StatFlags::PF_FORKNOEXEC.bits() != 0;
        Some(reading)
    }
}

/// One sleep can be part of the program, so a process that sleeps is given longer.
fn hung_from_us(recorder: &Recorder, wait: Wait) -> Option<i64> {
    let history = recorder.history()?;
    let (newest, now) = (history.calls.last()?.issued_us, now_us());
    let least = if wait == Wait::Sleep { SHORT_SLEEP_SECONDS } else { 0.0 };
    let patience = (Rhythm::of(history)?.patience_seconds() * CLEAR_FACTOR).max(least);
    let still_to_wait = patience - seconds_between(newest, now);
    now.checked_add(Duration::try_from_secs_f64(still_to_wait.max(0.0)).ok()?.as_micros().try_into().ok()?)
}

pub(super) fn now_us() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().ok().and_then(|since| since.as_micros().try_into().ok()).unwrap_or(0)
}
