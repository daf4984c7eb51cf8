//! A Python interpreter's stacks, by py-spy.

use std::panic::{AssertUnwindSafe, catch_unwind};

use py_spy::config::LockingStrategy;
use py_spy::{Config, PythonSpy};

use super::libraries::has_plain_libpython;
use super::target::Target;
use crate::frame::Frame;

/// Attaching reads a whole stack, which a running process can tear.
const ATTACH_TRIES: usize = 3;
/// A deeper stack keeps this many frames at each end.
const KEPT_AT_EACH_END: usize = 128;
const MAX_THREADS: usize = 64;

pub struct Interpreter {
    pub spy: PythonSpy,
}

/// One thread at one moment.
#[derive(Default)]
pub struct ThreadStack {
    /// Its `pthread_t`.
    pub id: u64,
    /// Its id inside the container. Python 3.10 does not have it.
    pub inner_id: Option<i32>,
    pub name: Option<String>,
    pub holds_gil: bool,
    /// The root first.
    pub frames: Vec<Frame>,
}

impl Interpreter {
    /// The error is a sentence of our own, since py-spy's can quote the job's files.
    pub fn attach(target: Target) -> Result<Self, String> {
        if !has_plain_libpython(target) {
            return Err("Its libpython was deleted or replaced after it started".to_owned());
        }
        let config = Config {
            // The default would stop the process for each sample.
            blocking: LockingStrategy::NonBlocking,
            // Otherwise it looks up the files that the job names, which may be on a stalled mount.
            full_filenames: true,
            dump_locals: 0,
            ..Config::default()
        };
        let spy = (0..ATTACH_TRIES).find_map(|_| unless_torn(|| PythonSpy::new(target.pid, &config).ok()));
        spy.map(|spy| Self { spy }).ok_or_else(|| {
            "It is no CPython up to 3.15, is a free-threaded build, or has a stack of over 4,096 frames"
                .to_owned()
        })
    }

    pub fn version(&self) -> String {
        format!("{}.{}.{}", self.spy.version.major, self.spy.version.minor, self.spy.version.patch)
    }

    /// The oldest threads, the main one first. None if the process changed a stack under the read.
    pub fn sample(&mut self) -> Option<Vec<ThreadStack>> {
        let convert = |trace: py_spy::StackTrace| {
            let depth = trace.frames.len();
            let frames = trace.frames.iter().rev().enumerate();
            let kept =
                frames.filter(|&(index, _)| index < KEPT_AT_EACH_END || index + KEPT_AT_EACH_END >= depth);
            ThreadStack {
                id: trace.thread_id,
                inner_id: trace.os_thread_id.and_then(|id| id.try_into().ok()),
                frames: kept.map(|(_, frame)| Frame::new(&frame.filename, &frame.name, frame.line)).collect(),
                name: trace.thread_name,
                holds_gil: trace.owns_gil,
            }
        };
        let traces = unless_torn(|| self.spy.get_stack_traces().ok())?;
        Some(traces.into_iter().rev().take(MAX_THREADS).map(convert).collect())
    }
}

/// py-spy can panic on memory that changed under its read. That costs one sample, and not the whole reading.
fn unless_torn<T>(read: impl FnOnce() -> Option<T>) -> Option<T> {
    catch_unwind(AssertUnwindSafe(read)).ok().flatten()
}
