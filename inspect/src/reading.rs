//! What was read from one process. It holds no local variable, environment or command line.

use gputrace_analysis::render::{clipped, printable};
use serde::{Deserialize, Serialize};

use crate::frame::Frame;
use crate::history::{CallKind, Recorder};

const MAX_NAME: usize = 80;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Reading {
    /// When the sampling ended, in microseconds of the node's clock.
    pub ended_us: i64,
    /// For how long it sampled.
    pub seconds: f64,
    /// Python's version.
    pub python: String,
    /// The rank that `torch.distributed` has given the process.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<i32>,
    /// It is a fork with one thread. So it has its parent's rank and recorder in memory, but no process group.
    pub is_bare_fork: bool,
    /// The frames that the samples name by index.
    pub frames: Vec<Frame>,
    /// The Python threads, the main one first.
    pub threads: Vec<Thread>,
    /// Why there are no stacks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stacks_error: Option<String>,
    /// All threads as the kernel saw them at the end, the main one first.
    pub kernel_threads: Vec<KernelThread>,
    /// Its descendants, sampled while it waited for one of them.
    pub children: Vec<Child>,
    pub recorder: Recorder,
    /// Whether it has made a memory pool, as every CUDA graph needs one. Only a reader that is asked for this looks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub has_cuda_graphs: Option<bool>,
    /// The CPU that the process used, in percent of one core.
    pub cpu_percent: f64,
    /// By how much its resident memory grew.
    pub grown_bytes: u64,
    /// The CPU time that the reading itself took.
    pub reader_cpu_seconds: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Thread {
    pub name: String,
    pub samples: Vec<Sample>,
    /// The bytes that it read and wrote.
    pub io_bytes: u64,
    /// How often it went to sleep anew.
    pub sleeps: u64,
    /// The share of the time in which it was ready to run, and had no core.
    pub cpu_wait_percent: f64,
    /// If it was in a timed sleep at the end: how long that lasts at most.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sleep_left_seconds: Option<f64>,
}

/// One stack in one state, and how often it was seen.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Sample {
    /// Indexes into the frames, the root first.
    pub stack: Vec<usize>,
    pub wait: Wait,
    /// Python's garbage collector was at work.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_collecting: bool,
    /// It held the interpreter's lock, as it does in Python code and not in an operator.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub holds_gil: bool,
    pub count: u32,
}

/// What a thread waits for in the kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Wait {
    /// Nothing: it runs, or is ready to.
    Running,
    /// A futex, which is behind every lock, queue and condition.
    Lock,
    Sleep,
    FileRead,
    FileWrite,
    /// A pipe or a terminal.
    Pipe,
    Socket,
    /// A new connection.
    Accept,
    /// Any of several files, as in `select` or `epoll`.
    Poll,
    /// The end of a child process.
    Child,
    /// A call of a driver, such as the GPU's.
    Driver,
    /// A page of its memory, from a file or from swap.
    PageFault,
    /// A signal or a debugger has stopped it.
    Stopped,
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct KernelThread {
    pub name: String,
    /// As `ps` shows it: R, S, D or T.
    pub state: String,
    /// The kernel's function in which it sleeps.
    pub kernel_wait: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Child {
    /// As `ps` shows it in the container.
    pub pid: i32,
    /// Its main thread. A program that is not Python has empty stacks.
    pub main: Thread,
}

impl Reading {
    /// A sample's frames, the root first.
    pub fn stack(&self, sample: &Sample) -> Vec<&Frame> {
        sample.stack.iter().filter_map(|&index| self.frames.get(index)).collect()
    }

    /// The thread that the flight recorder names as the issuer of these calls.
    pub(crate) fn issuer(&self, kind: &CallKind) -> Option<&Thread> {
        self.threads.get(kind.thread?)
    }

    pub(crate) fn issues_collectives(&self, thread: &Thread) -> bool {
        let kinds = self.recorder.history().into_iter().flat_map(|history| &history.kinds);
        kinds.filter_map(|kind| self.issuer(kind)).any(|issuer| std::ptr::eq(issuer, thread))
    }

    /// Makes all text short and safe to show. It comes from a job's memory, or from a file.
    pub(crate) fn clean(&mut self) {
        for frame in &mut self.frames {
            *frame = Frame::new(&frame.file, &frame.function, frame.line);
        }
        let mut names = vec![&mut self.python];
        names.extend(self.threads.iter_mut().map(|thread| &mut thread.name));
        names.extend(self.children.iter_mut().map(|child| &mut child.main.name));
        for KernelThread { name, state, kernel_wait } in &mut self.kernel_threads {
            names.extend([name, state, kernel_wait]);
        }
        if let Recorder::Read(history) = &mut self.recorder {
            for line in history.unfinished_lines.values_mut() {
                *line = clipped(&printable(line), 4 * MAX_NAME);
            }
            names.extend(history.kinds.iter_mut().map(|kind| &mut kind.operation));
            for group in &mut history.groups {
                names.extend([&mut group.backend, &mut group.name, &mut group.description]);
            }
        }
        for name in names {
            *name = clipped(&printable(name), MAX_NAME);
        }
        self.stacks_error =
            self.stacks_error.as_deref().map(|error| clipped(&printable(error), 4 * MAX_NAME));
    }
}
