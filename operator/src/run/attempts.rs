//! From the workers that are seen now to a run's attempts.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use gputrace_api::run::{Attempt, RunState, TrainingRunStatus as Status};
use gputrace_protocol::{Worker, since};

use super::ending::{self, Ending};
use super::observations::{ClusterView, LiveWorkers, NodeView};
use super::workloads::WorkloadState;
use crate::pace::whole_seconds;
use crate::target::natural_order;

/// Nodes do not restart their workers at the same moment. Within this, it is still one restart.
const RESTART_WINDOW: Duration = Duration::from_mins(2);
/// The most dead workers that an attempt remembers, which bounds the operator's memory.
const MAX_DEAD_WORKERS: usize = 1 << 16;

/// What tells a worker from any other in the cluster.
fn identity(worker: &Worker) -> (String, String) {
    (worker.node.clone(), worker.id.clone())
}

/// Takes the live workers into the latest attempt, or begins a new attempt if they show a restart.
pub fn observe(status: &mut Status, live: &LiveWorkers, cluster: &ClusterView<'_>) {
    if status.attempts.is_empty() {
        begin(status, Vec::new(), cluster);
    }
    let Some(attempt) = status.attempts.last_mut() else { return };
    let new = refresh_workers(attempt, live, cluster);
    let new_ranks: HashSet<_> = new.iter().map(|worker| worker.rank).collect();
    let is_replaced = |worker: &Worker| !worker.alive && new_ranks.contains(&worker.rank);
    if is_restart(attempt, &new, is_replaced) {
        let survivors = end_by_restart(attempt, cluster);
        begin(status, new.into_iter().chain(survivors).collect(), cluster);
    } else {
        let mut dead = 0;
        attempt.workers.retain(|worker| {
            dead += usize::from(!worker.alive);
            worker.alive || (!is_replaced(worker) && dead <= MAX_DEAD_WORKERS)
        });
        attempt.workers.extend(new);
    }

    let Some(attempt) = status.attempts.last_mut() else { return };
    sort(&mut attempt.workers);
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

/// Updates the workers that an attempt has, and gives the live ones that it does not have.
fn refresh_workers(attempt: &mut Attempt, live: &LiveWorkers, cluster: &ClusterView<'_>) -> Vec<Worker> {
    let mut new: HashMap<_, _> = live.workers.iter().map(|worker| (identity(worker), worker)).collect();
    let launchers: HashSet<_> = live.launchers.iter().map(identity).collect();
    attempt.workers.retain(|worker| !launchers.contains(&identity(worker)));
    for worker in &mut attempt.workers {
        match new.remove(&identity(worker)) {
            Some(seen) => *worker = Worker { carried_over: worker.carried_over, ..seen.clone() },
            None => {
                worker.alive &= (cluster.node)(&worker.node) == NodeView::Silent
                    && (cluster.pod)(worker).is_some_and(|pod| !pod.has_ended());
            }
        }
    }
    new.into_values().cloned().collect()
}

/// Whether new workers begin another attempt: all the old are dead, or one has been replaced. Replacing
/// a survivor of the last restart is still part of that restart, if it comes soon enough.
fn is_restart(attempt: &Attempt, new: &[Worker], is_replaced: impl Fn(&Worker) -> bool) -> bool {
    let is_soon = attempt.start_time.as_ref().is_some_and(|start| {
        new.iter()
            .filter_map(|worker| worker.start_time.as_ref())
            .all(|own| since(start.0, own.0) < RESTART_WINDOW)
    });
    let all_dead = !attempt.workers.is_empty() && attempt.workers.iter().all(|worker| !worker.alive);
    let any_replaced =
        attempt.workers.iter().any(|worker| is_replaced(worker) && !(worker.carried_over && is_soon));
    !new.is_empty() && (all_dead || any_replaced)
}

/// Ends an attempt, and gives its workers that live on into the next. In the old one, they show as dead.
fn end_by_restart(attempt: &mut Attempt, cluster: &ClusterView<'_>) -> Vec<Worker> {
    if attempt.state == RunState::Running {
        Ending { state: attempt.state, detail: attempt.detail } =
            ending::of_restart(&attempt.workers, cluster);
    }
    attempt.end_time.get_or_insert(whole_seconds(cluster.now));
    let carry_over = |worker: &mut Worker| {
        let survivor = Worker { carried_over: true, ..worker.clone() };
        worker.alive = false;
        survivor
    };
    attempt.workers.iter_mut().filter(|worker| worker.alive).map(carry_over).collect()
}

/// Sorts by rank, and then by pod and pid.
fn sort(workers: &mut [Worker]) {
    workers.sort_by(|a, b| {
        (a.rank.is_none(), a.rank)
            .cmp(&(b.rank.is_none(), b.rank))
            .then_with(|| natural_order(&a.pod, &b.pod))
            .then(a.pid.cmp(&b.pid))
    });
}

fn begin(status: &mut Status, workers: Vec<Worker>, cluster: &ClusterView<'_>) {
    status.attempt_count += 1;
    let start_time = Some(whole_seconds(cluster.now));
    status.attempts.push(Attempt { number: status.attempt_count, start_time, workers, ..Attempt::default() });
}

/// Whether the run has no live worker, and no known end.
pub fn is_in_doubt(status: &Status) -> bool {
    status.attempts.last().is_some_and(|last| {
        [status.state, last.state].contains(&RunState::Running)
            && last.workers.iter().all(|worker| !worker.alive)
    })
}

/// Sets the state of a run that has no live worker.
pub fn conclude(
    status: &mut Status,
    workload: &WorkloadState,
    live: &LiveWorkers,
    cluster: &ClusterView<'_>,
) {
    let Some(attempt) = status.attempts.last_mut() else { return };
    if !live.launchers.is_empty() && attempt.workers.is_empty() {
        "A launcher runs, and has no workers yet".clone_into(&mut attempt.detail);
        return;
    }
    let dead_for = since(attempt.end_time.get_or_insert(whole_seconds(cluster.now)).0, cluster.now);
    let is_new = attempt.state == RunState::Running;
    if is_new {
        Ending { state: attempt.state, detail: attempt.detail } =
            ending::of_attempt(&attempt.workers, workload, dead_for, cluster);
    }
    let ended = Ending { state: attempt.state, detail: attempt.detail.clone() };
    Ending { state: status.state, detail: status.detail } = ending::of_run(ended, is_new, workload, dead_for);
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
    use serde_json::json;

    use super::*;
    use crate::run::listing::{MAX_ATTEMPTS, Totals, bounded, sum_up};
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
        launchers: Vec<Worker>,
        view: NodeView,
    ) -> (i64, i64, String) {
        let pod = Pod::example("a", &json!({}));
        let cluster = ClusterView {
            node: &|_| view,
            pod: &|_| Some(pod.clone()),
            now: Timestamp::from_second(9999).unwrap(),
        };
        observe(status, &LiveWorkers { workers, launchers }, &cluster);
        sum_up(status, Totals::of_partial(status));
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
            (1000, MAX_ATTEMPTS, 3000)
        );
        assert!(serde_json::to_vec(&bounded(&status)).unwrap().len() < 1_000_000);
    }

    #[test]
    fn a_run_of_16000_ranks_has_true_totals_and_lists_its_dead_and_then_its_lowest_ranks() {
        let listed = |status: &Status| -> Vec<_> {
            bounded(status).attempts[0].workers.iter().filter_map(|worker| worker.rank).collect()
        };
        let (mut status, mut starts) = (Status::default(), vec![0; 16_000]);
        assert_eq!(started(&mut status, &starts), (1, 16_000, String::new()));
        assert_eq!((status.gpu_count, listed(&status)), (8000, (0..2048).collect()));

        starts[15_000] = -1;
        assert_eq!(started(&mut status, &starts), (1, 16_000, "15999 of 16000 workers are alive".into()));
        assert_eq!(listed(&status), (0..2047).chain([15_000]).collect::<Vec<_>>());

        // The next operator has only what was written, and at first no agent reports to it.
        let mut read_back = bounded(&status);
        assert_eq!(see(&mut read_back, Vec::new(), Vec::new(), NodeView::Silent).1, 16_000);
        assert_eq!(read_back.gpu_count, 8000);
        started(&mut read_back, &starts);
        assert_eq!(read_back, status);

        starts[..10_000].fill(-1);
        started(&mut status, &starts);
        assert_eq!(listed(&status), (0..1024).chain(10_000..11_024).collect::<Vec<_>>());
        starts[15_000] = 500;
        assert_eq!(started(&mut status, &starts).0, 2);
    }
}
