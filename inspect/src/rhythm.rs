//! How a process's collectives usually follow each other, and so how long a silence means nothing.

use std::collections::HashMap;

use gputrace_analysis::statistics::median;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::history::{History, seconds_between};

/// No shorter silence is a hang, however quick the steps are.
pub(crate) const SHORTEST_HANG_SECONDS: f64 = 3.0;
/// A kind of call belongs to the training loop once it has come this often.
const RECURRING: usize = 3;
/// Calls with no more elements carry a loss or a flag, and often come only at some steps.
const SMALL_ELEMENTS: i64 = 64;
/// The most calls of one kind in a step that are still told from as many steps.
const MAX_STRIDE: usize = 64;
const LATEST_STEPS: usize = 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rhythm {
    /// The period of its collectives, if they have one.
    pub step_seconds: Option<f64>,
    /// The longest time between two collectives since its loop began.
    pub longest_gap_seconds: f64,
}

impl Rhythm {
    /// None for a process whose loop has not shown yet.
    pub fn of(history: &History) -> Option<Self> {
        let mut times = HashMap::<_, Vec<_>>::new();
        for (call, kind, _) in history.entries() {
            times.entry(kind).or_default().push(call.issued_us);
        }
        times.retain(|_, times| times.len() >= RECURRING);
        let is_large =
            |shape: &[i64]| shape.iter().fold(1_i64, |all, &size| all.saturating_mul(size)) > SMALL_ELEMENTS;
        if times.keys().any(|kind| is_large(&kind.shape)) {
            times.retain(|kind, _| is_large(&kind.shape));
        }
        // Start-up has long gaps of its own, which say nothing of the loop.
        let loop_began = times.values().map(|times| times[0]).min()?;
        let in_loop = history.calls.iter().map(|call| call.issued_us).filter(|&time| time >= loop_began);
        let gaps = in_loop.tuple_windows().map(|(earlier, later)| seconds_between(earlier, later));
        Some(Self {
            step_seconds: times.values().filter_map(|times| period(times)).reduce(f64::max),
            longest_gap_seconds: gaps.fold(0.0, f64::max),
        })
    }

    /// The longest silence that the job's own past explains.
    pub fn patience_seconds(self) -> f64 {
        let by_steps = 3.0 * self.step_seconds.unwrap_or(self.longest_gap_seconds);
        SHORTEST_HANG_SECONDS.max(by_steps).max(1.5 * self.longest_gap_seconds)
    }
}

/// The time after which the calls of one kind repeat. A step may have several, at uneven distances.
fn period(times: &[i64]) -> Option<f64> {
    let longest = MAX_STRIDE.min((times.len() - 1) / 2);
    let scatter = |&stride: &usize| {
        let spans = spans(times, stride);
        spans.iter().map(|span| (span - spans[spans.len() / 2]).abs()).sum::<f64>() / spans.len() as f64
    };
    // Several uneven steps are more even than one too, but their sum scatters more. A burst's gaps cancel out.
    let is_step = |&stride: &usize| {
        is_even(&spans(times, stride)) && (stride == 1 || scatter(&stride) < scatter(&1) / 2.0)
    };
    let first = (1..=longest).find(is_step).or(Some(1).filter(|_| !has_bursts(&spans(times, 1))))?;
    // More than half a burst already spans one gap most of the time, but only a whole one always does.
    let stride = (first..=longest.min(2 * first - 1)).min_by(|a, b| scatter(a).total_cmp(&scatter(b)))?;
    let starts = times.iter().rev().step_by(stride).take(LATEST_STEPS + 1);
    median(starts.tuple_windows().map(|(&later, &earlier)| seconds_between(earlier, later)))
}

/// The times from each of the latest calls to the one that is `stride` later, the shortest first.
fn spans(times: &[i64], stride: usize) -> Vec<f64> {
    let latest = &times[times.len().saturating_sub((stride * LATEST_STEPS).max(2 * MAX_STRIDE) + 1)..];
    let spans =
        latest.iter().zip(&latest[stride..]).map(|(&earlier, &later)| seconds_between(earlier, later));
    spans.sorted_by(f64::total_cmp).collect()
}

fn is_even(spans: &[f64]) -> bool {
    spans[spans.len() * 3 / 4] <= 1.6 * spans[spans.len() / 4] && !has_bursts(spans)
}

/// Within a burst the distances are even too, but the gaps between bursts then take most of the time.
fn has_bursts(spans: &[f64]) -> bool {
    let (middle, mean) = (spans[spans.len() / 2], spans.iter().sum::<f64>() / spans.len() as f64);
    middle <= 0.0 || mean > 2.0 * middle
}
