//! Checks of the traces of `tests/workloads/shaped.py`.

use super::trace::{events, read_trace};
use crate::status::{Status, traces};

/// Asserts that both ranks recorded the same `count` whole steps, of about this many ms.
#[track_caller]
pub fn assert_whole_steps(status: &Status, count: usize, millis: f64) {
    let of_rank = |path: &str| events(&read_trace(status, path), "shaped step");
    let steps: Vec<_> = traces(status).iter().map(|trace| of_rank(&trace.path)).collect();
    // One more marks the end of the last. libkineto stops on another thread, by when yet another may have begun.
    let is_same =
        |own: &Vec<String>| (count..=count + 2).contains(&own.len()) && own[..count] == steps[0][..count];
    assert!(steps.len() == 2 && steps.iter().all(is_same), "{steps:?} {status:#?}");
    let step = status.summary.as_ref().unwrap().step_us.unwrap() / 1e3;
    assert!((millis..millis * 1.2 + 100.0).contains(&step), "{step} ms");
}

/// Asserts that both ranks recorded together for this many seconds, or nearly.
#[track_caller]
pub fn assert_full_window(status: &Status, seconds: f64) {
    let entry = &status.nodes[0];
    let shared = entry.first_end.as_ref().unwrap().0.duration_since(entry.last_start.as_ref().unwrap().0);
    assert!(traces(status).len() == 2 && shared.as_secs_f64() > seconds * 0.8, "{status:#?}");
}
