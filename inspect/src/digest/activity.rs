//! What a thread is doing, from its stack and its state in the kernel.

use serde::{Deserialize, Serialize};

use crate::frame::{Frame, deepest_users};
use crate::reading::Wait;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Activity {
    /// In a call of `torch.distributed`.
    Communication,
    /// Blocked in the backward pass: for its gradients' exchange, or for the thread that drives the GPU.
    Backward,
    /// Waiting for its GPU.
    Device,
    Loader,
    Checkpoint,
    Compiling,
    Importing,
    GarbageCollection,
    FileRead,
    FileWrite,
    Socket,
    Pipe,
    /// In a server's loop, with nothing to serve.
    Requests,
    Queue,
    Lock,
    Sleep,
    /// Waiting for a child process.
    Child,
    PageFault,
    /// Its script has ended, and Python waits for other threads or processes.
    Exiting,
    Stopped,
    PyTorch,
    Python,
    #[default]
    #[serde(other)]
    Unknown,
}

impl Activity {
    /// `stack` begins with its root.
    pub(crate) fn of(stack: &[&Frame], wait: Wait, is_collecting: bool) -> Self {
        let libraries = &stack[deepest_users(stack).map_or(0, |index| index + 1)..];
        let anywhere = |test: fn(&Frame) -> bool| stack.iter().any(|frame| test(frame));
        match wait {
            Wait::Stopped => Self::Stopped,
            _ if is_collecting => Self::GarbageCollection,
            _ if anywhere(is_exit) => Self::Exiting,
            _ if let Some(activity) = Self::waiting_in_torch(libraries, wait) => activity,
            _ if anywhere(|frame| frame.is_in_torch("utils/data/") || frame.file.contains("/torchdata/")) => {
                Self::Loader
            }
            _ if anywhere(is_checkpoint) => Self::Checkpoint,
            _ if anywhere(is_compiler) => Self::Compiling,
            _ if libraries.iter().any(|frame| frame.file == "<frozen importlib._bootstrap>") => {
                Self::Importing
            }
            _ => Self::of_wait(libraries, wait),
        }
    }

    fn waiting_in_torch(libraries: &[&Frame], wait: Wait) -> Option<Self> {
        let innermost = libraries.iter().rfind(|frame| !frame.is_standard_library())?;
        let is_blocked = matches!(wait, Wait::Lock | Wait::Poll | Wait::Socket | Wait::Sleep | Wait::Unknown);
        let is_distributed = innermost.is_in_torch("distributed/")
            && !innermost.is_in_torch("distributed/checkpoint/")
            || innermost.is_in_torch("nn/parallel/");
        // NCCL's waits spin, so a collective's own call counts in any state.
        let is_collective = innermost.is_in_torch("distributed/distributed_c10d.py");
        if is_collective || is_distributed && is_blocked {
            Some(Self::Communication)
        } else if innermost.is_in_torch("autograd/") && innermost.name().ends_with("backward") && is_blocked {
            Some(Self::Backward)
        } else {
            (innermost.path_in_torch().is_some() && innermost.name() == "synchronize").then_some(Self::Device)
        }
    }

    /// What the innermost calls and the kernel say, whatever the thread is doing it for.
    pub(crate) fn of_wait(libraries: &[&Frame], wait: Wait) -> Self {
        let has = |test: fn(&Frame) -> bool| libraries.iter().any(|frame| test(frame));
        match wait {
            Wait::Running if has(|frame| frame.path_in_torch().is_some()) => Self::PyTorch,
            Wait::Running => Self::Python,
            Wait::Accept => Self::Requests,
            _ if libraries.last().is_some_and(|frame| is_ray_idle(frame)) => Self::Requests,
            Wait::Poll if has(is_server_loop) => Self::Requests,
            Wait::Child => Self::Child,
            Wait::Poll | Wait::Pipe | Wait::Sleep | Wait::Lock if has(is_wait_for_child) => Self::Child,
            Wait::Poll | Wait::Pipe | Wait::Lock if has(is_queue) => Self::Queue,
            Wait::Lock => Self::Lock,
            Wait::Sleep => Self::Sleep,
            Wait::FileRead => Self::FileRead,
            Wait::FileWrite => Self::FileWrite,
            Wait::Pipe => Self::Pipe,
            Wait::Socket | Wait::Poll => Self::Socket,
            Wait::Driver => Self::Device,
            Wait::PageFault => Self::PageFault,
            Wait::Stopped => Self::Stopped,
            Wait::Unknown => Self::Unknown,
        }
    }

    /// Whether its time there depends on other ranks.
    pub(crate) fn waits_for_others(self) -> bool {
        matches!(self, Self::Communication | Self::Backward | Self::Device)
    }

    /// Whether a child process or another thread may be what it waits for.
    pub(crate) fn may_wait_for_helper(self) -> bool {
        use Activity::{Checkpoint, Child, Compiling, Exiting, Loader, Lock, Pipe, Queue};
        matches!(self, Loader | Child | Queue | Lock | Pipe | Compiling | Checkpoint | Exiting)
    }

    /// The words after "it is", as in "reading a file".
    pub fn words(self) -> &'static str {
        match self {
            Self::Communication => "waiting for other ranks",
            Self::Backward => "waiting in the backward pass",
            Self::Device => "waiting for its GPU",
            Self::Loader => "in its data loader",
            Self::Checkpoint => "saving a checkpoint",
            Self::Compiling => "compiling",
            Self::Importing => "importing a module",
            Self::GarbageCollection => "in Python's garbage collector",
            Self::FileRead => "reading a file",
            Self::FileWrite => "writing a file",
            Self::Socket => "waiting on the network",
            Self::Pipe => "waiting on a pipe",
            Self::Requests => "waiting for requests",
            Self::Queue => "waiting on a queue",
            Self::Lock => "waiting for a lock or a result",
            Self::Sleep => "sleeping",
            Self::Child => "waiting for a child process",
            Self::PageFault => "waiting for a page of memory",
            Self::Exiting => "past the end of its script",
            Self::Stopped => "stopped by a signal or a debugger",
            Self::PyTorch => "running PyTorch",
            Self::Python => "running",
            Self::Unknown => "waiting",
        }
    }
}

fn is_exit(frame: &Frame) -> bool {
    frame.is_standard("/threading.py", "_shutdown")
        || frame.is_standard("multiprocessing/util.py", "_exit_function")
}

/// `torch.utils.checkpoint` recomputes activations, and saves nothing.
fn is_checkpoint(frame: &Frame) -> bool {
    let name = frame.name().trim_start_matches('_');
    let is_named_so = ["save_checkpoint", "save_pretrained", "save_model", "save_state", "save_file"]
        .iter()
        .any(|start| name.starts_with(start));
    is_named_so
        || name == "save"
            && (frame.is_in_torch("serialization.py") || frame.is_in_torch("distributed/checkpoint/"))
}

/// Other frames of these packages are on the stack whenever compiled code runs.
fn is_compiler(frame: &Frame) -> bool {
    [
        "_dynamo/convert_frame.py",
        "_inductor/compile_fx.py",
        "_inductor/async_compile.py",
        "utils/cpp_extension.py",
    ]
    .iter()
    .any(|file| frame.is_in_torch(file))
}

pub(super) fn is_server_loop(frame: &Frame) -> bool {
    matches!(frame.name(), "serve_forever" | "accept")
        || frame.file.contains("/asyncio/")
        || frame.file.contains("/zmq/")
}

/// A Ray worker stands in this frame between two tasks.
fn is_ray_idle(frame: &Frame) -> bool {
    frame.name() == "main_loop" && frame.file.ends_with("/ray/_private/worker.py")
}

fn is_wait_for_child(frame: &Frame) -> bool {
    let files =
        ["/subprocess.py", "multiprocessing/pool.py", "multiprocessing/popen_fork.py", "futures/process.py"];
    frame.is_standard_library() && files.iter().any(|file| frame.file.ends_with(file))
        || frame.is_in_torch("multiprocessing/spawn.py") && frame.name() == "join"
}

fn is_queue(frame: &Frame) -> bool {
    let files = ["/queue.py", "multiprocessing/queues.py", "multiprocessing/connection.py"];
    frame.is_standard_library() && files.iter().any(|file| frame.file.ends_with(file))
}
