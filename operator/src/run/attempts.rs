//! From the workers that are seen now to a run's attempts.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use gputrace_api::agent::since;
use gputrace_api::limits::MAX_PROCESSES;
use gputrace_api::run::{Attempt, RunState, TrainingRunStatus as Status, Worker};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::ending::{self, World};
use super::workloads::WorkloadState;
use crate::target::natural_order;

const MAX_ATTEMPTS: usize = 50;
const WITH_WORKERS: usize = 3;
/// Nodes do not restart their workers at the same moment. Within this, it is still one restart.
const ONE_RESTART: Duration = Duration::from_mins(2);

/// A run's live processes, on the nodes that reported.
#[derive(Default)]
pub struct Sighting {
    pub workers: Vec<Worker>,
    /// Launchers. One may have been taken for a worker at first.
    pub others: Vec<Worker>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeView {
    Reported,
    /// Its agent cannot be reached.
    Silent,
    Gone,
}

fn key(worker: &Worker) -> (String, String) {
    (worker.node.clone(), worker.id.clone())
}

pub fn observe(status: &mut Status, sighting: &Sighting, world: &World<'_>) {
    let mut new: HashMap<_, _> = sighting.workers.iter().map(|worker| (key(worker), worker)).collect();
    let others: HashSet<_> = sighting.others.iter().map(key).collect();
    if status.attempts.is_empty() {
        begin(status, Vec::new(), world);
    }
    let Some(attempt) = status.attempts.last_mut() else { return };
    attempt.workers.retain(|worker| !others.contains(&key(worker)));
    for worker in &mut attempt.workers {
        match new.remove(&key(worker)) {
            Some(seen) => *worker = Worker { carried_over: worker.carried_over, ..seen.clone() },
            None => {
                worker.alive &= (world.node)(&worker.node) == NodeView::Silent
                    && (world.pod)(worker).is_some_and(|pod| !pod.has_ended());
            }
        }
    }

    let new: Vec<_> = new.into_values().cloned().collect();
    let is_young = attempt.start_time.as_ref().is_some_and(|start| {
        new.iter()
            .filter_map(|worker| worker.start_time.as_ref())
            .all(|own| since(start.0, own.0) < ONE_RESTART)
    });
    let ranks: HashSet<_> = new.iter().map(|worker| worker.rank).collect();
    let is_replaced = |worker: &Worker| !worker.alive && ranks.contains(&worker.rank);
    let all_dead = !attempt.workers.is_empty() && attempt.workers.iter().all(|worker| !worker.alive);
    let restarted =
        attempt.workers.iter().any(|worker| is_replaced(worker) && !(worker.carried_over && is_young));
    if !new.is_empty() && (restarted || all_dead) {
        if attempt.state == RunState::Running {
            (attempt.state, attempt.detail) = ending::of_restart(&attempt.workers, world);
        }
        attempt.end_time.get_or_insert(whole_seconds(world));
        let survivors: Vec<_> = attempt.workers.extract_if(.., |worker| worker.alive).collect();
        // In the old attempt, they show as ended with it.
        attempt.workers.extend(survivors.iter().map(|worker| Worker { alive: false, ..worker.clone() }));
        sort(&mut attempt.workers);
        let survivors = survivors.into_iter().map(|worker| Worker { carried_over: true, ..worker });
        begin(status, new.into_iter().chain(survivors).collect(), world);
    } else {
        attempt.workers.retain(|worker| !is_replaced(worker));
        let room = MAX_PROCESSES.saturating_sub(attempt.workers.len());
        attempt.workers.extend(new.into_iter().take(room));
    }

    let Some(attempt) = status.attempts.last_mut() else { return };
    sort(&mut attempt.workers);
    attempt.workers.truncate(MAX_PROCESSES);
    let own = attempt.workers.iter().filter(|worker| !worker.carried_over);
    attempt.start_time =
        own.filter_map(|worker| worker.start_time.clone()).chain(attempt.start_time.clone()).min();
    let alive = attempt.workers.iter().filter(|worker| worker.alive).count();
    if alive > 0 {
        (attempt.state, attempt.end_time) = (RunState::Running, None);
        attempt.detail = match attempt.workers.len() {
            all if all == alive => String::new(),
            all => format!("{alive} of {all} workers are alive"),
        };
    }
}

fn sort(workers: &mut [Worker]) {
    workers.sort_by(|a, b| {
        (a.rank.is_none(), a.rank)
            .cmp(&(b.rank.is_none(), b.rank))
            .then_with(|| natural_order(&a.pod, &b.pod))
            .then(a.pid.cmp(&b.pid))
    });
}

/// As a status has it, so that one that is read back is equal.
fn whole_seconds(world: &World<'_>) -> Time {
    Time(jiff::Timestamp::from_second(world.now.as_second()).unwrap_or(world.now))
}

fn begin(status: &mut Status, workers: Vec<Worker>, world: &World<'_>) {
    status.attempt_count += 1;
    let start_time = Some(whole_seconds(world));
    status.attempts.push(Attempt { number: status.attempt_count, start_time, workers, ..Attempt::default() });
}

/// Whether the run has no live worker, and no known end.
pub fn is_in_doubt(status: &Status) -> bool {
    status.attempts.last().is_some_and(|last| {
        last.state == RunState::Running && last.workers.iter().all(|worker| !worker.alive)
    })
}

pub fn conclude(status: &mut Status, workload: &WorkloadState, has_launcher: bool, world: &World<'_>) {
    let Some(attempt) = status.attempts.last_mut() else { return };
    if has_launcher && attempt.workers.is_empty() {
        "A launcher runs, and has no workers yet".clone_into(&mut attempt.detail);
        return;
    }
    let quiet = since(attempt.end_time.get_or_insert(whole_seconds(world)).0, world.now);
    (attempt.state, attempt.detail) = ending::of_run(&attempt.workers, workload, quiet, world);
}

/// Bounds the run's size, and sets what stands for the whole run.
pub fn sum_up(status: &mut Status) {
    status.start_time = status
        .attempts
        .iter()
        .filter_map(|attempt| attempt.start_time.clone())
        .chain(status.start_time.clone())
        .min();
    status.attempts.drain(..status.attempts.len().saturating_sub(MAX_ATTEMPTS));
    let mut listed = 0;
    for (age, attempt) in status.attempts.iter_mut().rev().enumerate() {
        listed += attempt.workers.len();
        if age >= WITH_WORKERS || listed > MAX_PROCESSES {
            attempt.workers = Vec::new();
        }
    }
    let Some(last) = status.attempts.last() else { return };
    let gpus: HashSet<_> =
        last.workers.iter().flat_map(|worker| worker.gpus.iter().map(|gpu| (&worker.node, gpu))).collect();
    [status.worker_count, status.gpu_count] =
        [last.workers.len(), gpus.len()].map(|count| count.try_into().unwrap_or(i64::MAX));
    (status.state, status.detail) = (last.state, last.detail.clone());
    status.end_time = last.end_time.clone().filter(|_| last.state != RunState::Running);
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use serde_json::json;

    use super::*;
    use crate::target::Pod;

    /// Two ranks a node, started at `second`.
    fn worker(rank: i32, second: i64) -> Worker {
        Worker {
            id: format!("{rank}-{second}"),
            rank: Some(rank),
            node: format!("{:063}", rank / 2),
            pod: format!("{rank:063}"),
            container: "c".repeat(63),
            start_time: Timestamp::from_second(second).ok().map(Time),
            alive: true,
            gpus: vec![0],
            visible_gpus: (0..8).collect(),
            ..Worker::default()
        }
    }

    fn see(
        status: &mut Status,
        workers: Vec<Worker>,
        others: Vec<Worker>,
        view: NodeView,
    ) -> (i64, i64, String) {
        let pod = Pod::example("a", &json!({}));
        let world = World {
            node: &|_| view,
            pod: &|_| Some(pod.clone()),
            now: Timestamp::from_second(9999).unwrap(),
        };
        observe(status, &Sighting { workers, others }, &world);
        sum_up(status);
        (status.attempt_count, status.worker_count, status.detail.clone())
    }

    fn started(status: &mut Status, seconds: &[i64]) -> (i64, i64, String) {
        let workers = seconds
            .iter()
            .zip(0..)
            .filter(|(second, _)| **second >= 0)
            .map(|(&second, rank)| worker(rank, second));
        see(status, workers.collect(), Vec::new(), NodeView::Reported)
    }

    #[test]
    fn a_restart_that_reaches_the_nodes_one_by_one_is_one_attempt() {
        let mut status = Status::default();
        assert_eq!(started(&mut status, &[0, 0]), (1, 2, String::new()));
        assert_eq!(started(&mut status, &[0, 0, 5, 5]), (1, 4, String::new()));
        assert_eq!(started(&mut status, &[0, -1, 5, 5]), (1, 4, "3 of 4 workers are alive".into()));
        assert_eq!(started(&mut status, &[60, 60, 5, 5]), (2, 4, String::new()));
        assert_eq!(started(&mut status, &[60, 60, 70, 70]), (2, 4, String::new()));
        assert_eq!(started(&mut status, &[60, 60, 80, 70]).0, 3);
        assert_eq!(
            status.attempts.iter().map(|a| a.state).collect::<Vec<_>>(),
            [RunState::Errored, RunState::Errored, RunState::Running]
        );
        assert_eq!(status.start_time.unwrap().0, Timestamp::UNIX_EPOCH);
    }

    #[test]
    fn a_steady_run_or_a_silent_agent_changes_nothing_and_a_launcher_is_no_attempt() {
        let mut status = Status::default();
        started(&mut status, &[0]);
        let before = status.clone();
        started(&mut status, &[0]);
        see(&mut status, Vec::new(), Vec::new(), NodeView::Silent);
        assert_eq!(status, before);
        let children = vec![worker(0, 9), worker(1, 9)];
        assert_eq!(see(&mut status, children, vec![worker(0, 0)], NodeView::Reported), (1, 2, String::new()));
    }

    #[test]
    fn a_thousand_restarts_and_too_many_workers_still_fit_in_etcd() {
        let mut status = Status::default();
        for restart in 0..1000 {
            started(&mut status, &vec![restart * 200; if restart < 997 { 2 } else { 3000 }]);
        }
        started(&mut status, &vec![999 * 200; 3000]);
        assert_eq!(
            (status.attempt_count, status.attempts.len(), status.worker_count),
            (1000, MAX_ATTEMPTS, 2048)
        );
        assert!(serde_json::to_vec(&status).unwrap().len() < 1_000_000);
    }
}
