//! The usual step of one attempt.
//!
//! It is the median of the steps from the times when the run was not slow. So a slowdown does not become
//! the baseline while it is being judged, however young the run is.

use std::collections::VecDeque;
use std::time::Duration;

use gputrace_analysis::statistics::median;
use gputrace_protocol::since;
use jiff::Timestamp;

const LEAST_POINTS: usize = 5;
const MAX_POINTS: usize = 1000;
/// The points that a baseline from an earlier operator counts for.
const INHERITED_POINTS: usize = 100;
/// A step up to this many times the baseline is usual.
const USUAL: f64 = 1.05;
/// A run that has been slower for this long has a new baseline. It is twice the longest that a trigger can wait.
const NEW_NORMAL_AFTER: Duration = Duration::from_hours(2);

#[derive(Default)]
pub struct Baseline {
    usual: VecDeque<f64>,
    seconds: Option<f64>,
    last_usual: Timestamp,
}

impl Baseline {
    /// Goes on from a status. `last_usual` is when the run was last known not to be slow.
    pub fn inherit(seconds: f64, last_usual: Timestamp) -> Self {
        Self { usual: [seconds; INHERITED_POINTS].into(), seconds: Some(seconds), last_usual }
    }

    pub fn seconds(&self) -> Option<f64> {
        self.seconds
    }

    /// Takes the latest step, and the median of the steps just before.
    pub fn add(&mut self, step: f64, recent: f64, now: Timestamp) {
        if self.seconds.is_some_and(|baseline| step.max(recent) > baseline * USUAL) {
            if since(self.last_usual, now) < NEW_NORMAL_AFTER {
                return;
            }
            self.usual = [recent; LEAST_POINTS].into();
        }
        self.last_usual = now;
        self.usual.push_front(step);
        self.usual.truncate(MAX_POINTS);
        self.seconds = median(self.usual.iter().copied()).filter(|_| self.usual.len() >= LEAST_POINTS);
    }
}
