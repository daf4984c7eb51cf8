//! Keeps a trace from killing a process that has `TEARDOWN_CUPTI=1` and uses CUDA graphs.
//!
//! With that variable, libkineto unloads CUPTI after each trace. A graph that ran during the trace then
//! faults at its next replay, and the process loses its GPU.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gputrace_inspect::read::{Assignment, Depth, ReadError, Readers};
use gputrace_kineto::ProcessId;
use gputrace_protocol::Reason;

use crate::capture::progress::{Setback, gone};

/// Within the time that the watchdog gives all checks of a process.
const READ_TIME: Duration = Duration::from_secs(2);
/// How often to ask for a reader while the node has none free.
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

/// What happens to CUPTI when a process's trace ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Teardown {
    /// It stays attached.
    Off,
    /// It is unloaded, and the process has no CUDA graph.
    Safe,
    /// It is unloaded, and this agent has no way to look for the process's graphs.
    Unchecked,
}

/// Looks for graphs in a process that has the variable, and refuses it if it has any.
pub fn check(readers: Option<&Arc<Readers>>, id: ProcessId) -> Result<Teardown, Setback> {
    readers.map_or(Ok(Teardown::Unchecked), |readers| judge(has_graphs(readers, id)))
}

fn has_graphs(readers: &Arc<Readers>, id: ProcessId) -> Result<Option<bool>, ReadError> {
    let assignment = Assignment {
        pid: id.pid.0,
        start_time: id.start_time,
        duration: Duration::ZERO,
        depth: Depth::CudaGraphs,
        other_ranks: Vec::new(),
    };
    let deadline = Instant::now() + READ_TIME;
    let reader = loop {
        match readers.start(&assignment) {
            Err(ReadError::TooMany(_)) if Instant::now() < deadline => std::thread::sleep(RETRY_INTERVAL),
            started => break started?,
        }
    };
    let answer = reader.answer_within(deadline.saturating_duration_since(Instant::now()));
    Ok(answer.ok_or(ReadError::Stuck)??.has_cuda_graphs)
}

/// A fault that may pass must not let a trace through, since a later attempt can still find the graphs.
fn judge(has_graphs: Result<Option<bool>, ReadError>) -> Result<Teardown, Setback> {
    match has_graphs {
        Ok(Some(false)) => Ok(Teardown::Safe),
        Ok(None) | Err(ReadError::Denied | ReadError::NotConfined(_)) => Ok(Teardown::Unchecked),
        Ok(Some(true)) => Err(Setback::lasting(Reason::TeardownWithGraphs.because(
            "The process has TEARDOWN_CUPTI=1, and has made a memory pool, as CUDA graphs do. \
             A job that replays a graph crashes when such a trace ends, so it was left alone",
        ))),
        Err(ReadError::Gone) => Err(Setback::lasting(gone())),
        Err(error @ (ReadError::Stuck | ReadError::Failed(_) | ReadError::TooMany(_))) => {
            Err(Setback::passing(Reason::InspectionFailed.with_remedy(
                format!(
                    "The process has TEARDOWN_CUPTI=1, and could not be checked for CUDA graphs. {error}"
                ),
                "Apply a new request.",
            )))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_check_that_can_never_work_lets_an_unchecked_trace_through() {
        for lasting in [Ok(None), Err(ReadError::Denied)] {
            assert!(matches!(judge(lasting), Ok(Teardown::Unchecked)));
        }
        for passing in [ReadError::Stuck, ReadError::TooMany(32), ReadError::Failed("killed".into())] {
            assert!(matches!(judge(Err(passing)), Err(Setback { is_retryable: true, .. })));
        }
    }
}
