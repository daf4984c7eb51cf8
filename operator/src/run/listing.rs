//! A run's totals, and the part of its attempts and workers that its status has room for.

use std::collections::HashSet;

use gputrace_api::run::{Attempt, RunState, TrainingRunStatus as Status};
use gputrace_protocol::Worker;
use gputrace_protocol::limits::MAX_LISTED_PROCESSES;

pub const MAX_ATTEMPTS: usize = 50;
const ATTEMPTS_WITH_WORKERS: usize = 3;

/// The counts of one attempt.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    attempt: i64,
    workers: i64,
    gpus: i64,
}

impl Totals {
    /// The totals of a status that lists only some of its workers. They hold until the attempt ends,
    /// since the workers that are not listed may be dead, or on nodes that do not report.
    pub fn of_partial(status: &Status) -> Option<Self> {
        let last = status.attempts.last()?;
        (status.worker_count > count(last.workers.len())).then_some(Self {
            attempt: last.number,
            workers: status.worker_count,
            gpus: status.gpu_count,
        })
    }
}

fn count(length: usize) -> i64 {
    length.try_into().unwrap_or(i64::MAX)
}

/// Sets the fields that stand for the whole run, and drops old attempts and their workers.
pub fn sum_up(status: &mut Status, inherited: Option<Totals>) {
    let starts = status.attempts.iter().filter_map(|attempt| attempt.start_time.clone());
    status.start_time = starts.chain(status.start_time.clone()).min();
    status.attempts.drain(..status.attempts.len().saturating_sub(MAX_ATTEMPTS));
    let Some((last, earlier)) = status.attempts.split_last_mut() else { return };
    let mut listed = last.workers.len();
    for (age, attempt) in (1..).zip(earlier.iter_mut().rev()) {
        listed += attempt.workers.len();
        if age >= ATTEMPTS_WITH_WORKERS || listed > MAX_LISTED_PROCESSES {
            attempt.workers = Vec::new();
        }
    }
    let gpus: HashSet<_> =
        last.workers.iter().flat_map(|worker| worker.gpus.iter().map(|gpu| (&worker.node, gpu))).collect();
    let least = inherited.filter(|totals| totals.attempt == last.number).unwrap_or_default();
    status.worker_count = count(last.workers.len()).max(least.workers);
    status.gpu_count = count(gpus.len()).max(least.gpus);
    // After an attempt's end, the run's state also depends on its workload.
    if last.state == RunState::Running {
        (status.state, status.detail) = (last.state, last.detail.clone());
    }
    status.end_time = last.end_time.clone().filter(|_| status.state != RunState::Running);
}

/// Gives the status as it is written, with no more workers than etcd has room for.
pub fn bounded(status: &Status) -> Status {
    let mut bounded = status.clone();
    if let Some(Attempt { workers, .. }) = bounded.attempts.last_mut() {
        keep_chosen(workers);
    }
    bounded
}

/// Keeps the dead, which tell what went wrong, and then the lowest ranks. The dead get at most half
/// of the room while the living need it, so that an operator which reads the list back finds the run alive.
fn keep_chosen(by_rank: &mut Vec<Worker>) {
    let alive = by_rank.iter().filter(|worker| worker.alive).count();
    let mut dead_room =
        (by_rank.len() - alive).min(MAX_LISTED_PROCESSES - alive.min(MAX_LISTED_PROCESSES / 2));
    let mut alive_room = MAX_LISTED_PROCESSES - dead_room;
    by_rank.retain(|worker| {
        let room = if worker.alive { &mut alive_room } else { &mut dead_room };
        room.checked_sub(1).map(|left| *room = left).is_some()
    });
}
