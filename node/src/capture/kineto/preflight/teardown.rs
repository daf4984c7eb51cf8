//! Keeps a trace from killing a process that has `TEARDOWN_CUPTI=1` and uses CUDA graphs.
//!
//! With that variable, libkineto unloads CUPTI after each trace. A graph that ran during the trace then
//! faults at its next replay, and the process loses its GPU.

use std::sync::Arc;
use std::time::Duration;

use gputrace_inspect::read::{Assignment, Depth, Readers};
use gputrace_kineto::ProcessId;
use gputrace_protocol::{Failure, Reason};

/// Within the time that the watchdog gives all checks of a process.
const READ_TIME: Duration = Duration::from_secs(2);

/// What happens to CUPTI when a process's trace ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Teardown {
    /// It stays attached.
    Off,
    /// It is unloaded, and the process has no CUDA graph.
    Safe,
    /// It is unloaded, and the process's memory could not be read to look for graphs.
    Unchecked,
}

/// Looks for graphs in a process that has the variable, and refuses it if it has any.
pub fn check(readers: Option<&Arc<Readers>>, id: ProcessId) -> Result<Teardown, Failure> {
    let assignment = Assignment {
        pid: id.pid.0,
        start_time: id.start_time,
        duration: Duration::ZERO,
        depth: Depth::CudaGraphs,
        other_ranks: Vec::new(),
    };
    let has_graphs = || readers?.start(&assignment).ok()?.answer_within(READ_TIME)?.ok()?.has_cuda_graphs;
    match has_graphs() {
        Some(true) => Err(Reason::TeardownWithGraphs.because(
            "The process has TEARDOWN_CUPTI=1, and has made a memory pool for CUDA graphs. \
             A job that replays a graph crashes when such a trace ends, so it was left alone",
        )),
        Some(false) => Ok(Teardown::Safe),
        None => Ok(Teardown::Unchecked),
    }
}
