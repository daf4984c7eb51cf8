//! What tests read from a request's status.

pub use gputrace_api::GpuTraceRequestStatus as Status;
use gputrace_api::{Phase, Reason, TraceEntry};

#[track_caller]
pub fn assert_failed(status: &Status, reason: Reason, words: &str) {
    assert_eq!((status.phase, status.reason), (Phase::Failed, Some(reason)), "{status:?}");
    assert!(status.message.contains(words), "expected {words:?} in {:?}", status.message);
    assert_eq!(status.trace_path, "");
}

/// Every process's entry, by rank, pod and pid.
pub fn traces(status: &Status) -> Vec<TraceEntry> {
    let mut traces: Vec<_> = status.nodes.iter().flat_map(|entry| entry.traces.clone()).collect();
    traces.sort_by_key(|trace| (trace.rank, trace.pod.clone(), trace.pid));
    traces
}

/// The request's warnings, without the one that a busy test machine causes by itself.
pub fn warnings(status: &Status) -> Vec<&str> {
    let is_of_a_late_start = |warning: &&str| warning.starts_with("A trace is shorter than was asked for");
    status.warnings.iter().map(String::as_str).filter(|warning| !is_of_a_late_start(warning)).collect()
}
