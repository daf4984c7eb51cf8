//! Whether a rank that issues no collective is getting somewhere.

use serde::{Deserialize, Serialize};

use super::activity::Activity;
use super::helper::other_threads;
use super::places::total;
use crate::reading::{Reading, Sample, Thread, Wait};

/// A thread that moves more bytes than this in a second is getting somewhere.
const WORKING_BYTES_PER_SECOND: f64 = 20_000.0;
/// Work that keeps its results makes memory grow by at least this in a second. A loop that only waits does not.
const GROWING_BYTES_PER_SECOND: f64 = 200_000.0;
/// One sleep of up to this length is part of the program.
pub const SHORT_SLEEP_SECONDS: f64 = 30.0;
/// The share of its samples in which a busy helper runs.
const BUSY_HELPER: f64 = 0.25;
/// The share of its samples in which a thread that computes is inside an operator.
const IN_OPERATORS: f64 = 0.5;
/// Fewer samples of a running thread do not show that it stays in plain Python.
const LEAST_SAMPLES_OF_LOOP: u32 = 20;
/// From this share of a core on, native threads may be at work for a thread that waits, as a tokenizer's are.
const BUSY_POOL_PERCENT: f64 = 50.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Effort {
    /// It is blocked, or goes round in plain Python while its memory stays the same.
    #[default]
    Absent,
    /// Something of it is busy, which a long task and a stuck one have in common.
    Possible,
    /// It runs its model again and again, or moves data.
    Evident,
}

/// What is known of the thread that does a rank's work.
pub struct Worker<'a> {
    pub thread: &'a Thread,
    pub activity: Activity,
    pub is_still: bool,
    pub runs_torch: bool,
}

impl Effort {
    pub fn of(reading: &Reading, Worker { thread, activity, is_still, runs_torch }: &Worker<'_>) -> Self {
        let share = |thread: &Thread, test: fn(&&Sample) -> bool| {
            f64::from(total(thread.samples.iter().filter(test))) / f64::from(total(&thread.samples).max(1))
        };
        let moves_data =
            |thread: &Thread| thread.io_bytes as f64 >= WORKING_BYTES_PER_SECOND * reading.seconds.max(1.0);
        let is_long_task =
            matches!(activity, Activity::Checkpoint | Activity::Compiling | Activity::Importing);
        // A model that sleeps in place of its work wakes at each step.
        let repeats = !is_still || *activity == Activity::Sleep && thread.sleeps > 1;
        if *runs_torch && repeats || moves_data(thread) || is_long_task && (thread.io_bytes > 0 || !is_still)
        {
            return Self::Evident;
        }
        let is_busy = |thread: &Thread| {
            share(thread, |sample| sample.wait == Wait::Running) >= BUSY_HELPER || moves_data(thread)
        };
        let keeps_results = reading.grown_bytes as f64 >= GROWING_BYTES_PER_SECOND * reading.seconds.max(1.0);
        let sleeps_briefly =
            |thread: &Thread| thread.sleep_left_seconds.is_some_and(|left| left <= SHORT_SLEEP_SECONDS);
        let has_busy_helper =
            reading.children.iter().any(|child| is_busy(&child.main) || sleeps_briefly(&child.main))
                || other_threads(reading, thread).any(is_busy);
        // Numeric code lets go of the interpreter's lock. The kernel counts no bytes for `send` and `recv`.
        let is_possible = share(thread, |sample| sample.wait == Wait::Running && !sample.holds_gil)
            >= IN_OPERATORS
            || total(&thread.samples) < LEAST_SAMPLES_OF_LOOP && *activity == Activity::Python
            || (is_long_task || keeps_results) && is_busy(thread)
            || *activity == Activity::Socket && thread.sleeps > 0
            || *activity == Activity::Lock && reading.cpu_percent >= BUSY_POOL_PERCENT
            || activity.may_wait_for_helper() && has_busy_helper;
        if is_possible { Self::Possible } else { Self::Absent }
    }
}
