//! Why an attempt's workers are dead, from what Kubernetes shows of their pods, nodes and workload.

use std::time::Duration;

use gputrace_api::run::RunState;
use gputrace_protocol::{Worker, clip};
use kube::ResourceExt;

use super::observations::{ClusterView, NodeView};
use super::workloads::WorkloadState;
use crate::target::{Exit, Pod};

/// How long a kubelet gets to report an exit, or a launcher to start new workers.
const WAIT_FOR_CAUSE: Duration = Duration::from_mins(1);
/// How long a workload gets to start its workers again. A Job's pauses grow to six minutes, and an image must be pulled.
const WAIT_FOR_RESTART: Duration = Duration::from_mins(10);
/// A node's clock may be this far behind the API server's.
const MAX_CLOCK_SKEW: Duration = Duration::from_secs(2);
const MAX_DETAIL_BYTES: usize = 300;

/// Whether a worker ran in this pod, and not in an earlier one of the same name.
pub fn ran_in(worker: &Worker, pod: &Pod) -> bool {
    pod.creation_timestamp()
        .zip(worker.start_time.as_ref())
        .is_none_or(|(created, start)| created.0 <= start.0 + MAX_CLOCK_SKEW)
}

/// An attempt's state once its workers are dead, and the reason for it.
#[derive(Debug)]
pub struct Ending {
    pub state: RunState,
    pub detail: String,
}

impl Ending {
    fn new(state: RunState, detail: impl Into<String>) -> Self {
        Self { state, detail: detail.into() }
    }
}

/// Tells how the latest attempt ended, whose workers have all been dead for `dead_for`. It stays `Running` while the
/// cause may yet show.
pub fn of_attempt(
    workers: &[Worker],
    workload: &WorkloadState,
    dead_for: Duration,
    cluster: &ClusterView<'_>,
) -> Ending {
    let exits = exits(workers, cluster);
    let all_clean = !exits.is_empty()
        && exits.len() == workers.len()
        && exits.iter().all(|(_, exit)| exit.exit_code == 0);
    let has_failed = matches!(workload, WorkloadState::Failed(_));
    let failure = failure(workers, &exits, has_failed, cluster);
    match (workload, lost_node(workers, cluster), failure) {
        (WorkloadState::Gone, ..) => Ending::new(
            RunState::Aborted,
            "The workload was deleted while it ran, or before its end was seen",
        ),
        (WorkloadState::Succeeded, ..) => Ending::new(RunState::Finished, String::new()),
        (WorkloadState::Suspended, ..) => {
            Ending::new(RunState::Aborted, "The workload was suspended, or scaled to zero")
        }
        (_, Some(ending), _) | (_, _, Some(ending)) => ending,
        (WorkloadState::Failed(why), ..) => {
            Ending::new(RunState::Errored, clip(&format!("The workload failed: {why}"), MAX_DETAIL_BYTES))
        }
        _ if all_clean => Ending::new(RunState::Finished, String::new()),
        _ => lost_pod(workers, cluster).unwrap_or_else(|| {
            if dead_for < WAIT_FOR_CAUSE {
                Ending::new(RunState::Running, "No worker is alive")
            } else {
                Ending::new(
                    RunState::Finished,
                    "The workers ended in containers that run on, so their exit codes are not known",
                )
            }
        }),
    }
}

/// Tells the state of a run whose latest attempt has ended as `attempt` says. It stays `Running` while its
/// workload may start another. `is_new` says that the attempt's ending already took this state of the workload in.
pub fn of_run(attempt: Ending, is_new: bool, workload: &WorkloadState, dead_for: Duration) -> Ending {
    let since = |state, what: &str| {
        Ending::new(state, format!("{what}. Its last attempt had ended: {}", attempt.detail))
    };
    match workload {
        _ if matches!(attempt.state, RunState::Running | RunState::Finished) => attempt,
        WorkloadState::Active if dead_for < WAIT_FOR_RESTART => {
            since(RunState::Running, "It waits for a restart")
        }
        WorkloadState::Gone if !is_new => since(RunState::Aborted, "The workload was deleted"),
        WorkloadState::Suspended if !is_new => {
            since(RunState::Aborted, "The workload was suspended, or scaled to zero")
        }
        WorkloadState::Succeeded => Ending::new(RunState::Finished, String::new()),
        _ => attempt,
    }
}

/// Tells how an attempt ended whose successor has begun.
pub fn of_restart(workers: &[Worker], cluster: &ClusterView<'_>) -> Ending {
    let dead: Vec<_> = workers.iter().filter(|worker| !worker.alive).cloned().collect();
    let known = lost_node(&dead, cluster)
        .or_else(|| failure(&dead, &exits(&dead, cluster), false, cluster))
        .or_else(|| lost_pod(&dead, cluster));
    known.unwrap_or_else(|| {
        Ending::new(RunState::Errored, "Workers ended, and were restarted inside their containers")
    })
}

/// Gives each worker whose container has exited since it started, with that exit.
fn exits<'a>(workers: &'a [Worker], cluster: &ClusterView<'_>) -> Vec<(&'a Worker, Exit)> {
    let exit = |worker: &'a Worker| {
        // A container that is stopped with its pod exits with a code that is not its own.
        let pod = (cluster.pod)(worker).filter(|pod| pod.metadata.deletion_timestamp.is_none())?;
        Some((worker, pod.exit_since(&worker.container, worker.start_time.as_ref()?.0)?))
    };
    workers.iter().filter_map(exit).collect()
}

/// Names the pod that ran out of memory or else failed first, which is the likeliest cause of the others.
///
/// If another pod was deleted, it names both, and the likelier cause first. A deleted rank takes its peers with it,
/// but a workload also deletes its other pods once one has failed.
fn failure(
    workers: &[Worker],
    exits: &[(&Worker, Exit)],
    workload_has_failed: bool,
    cluster: &ClusterView<'_>,
) -> Option<Ending> {
    let is_oom = |exit: &Exit| exit.reason.as_deref() == Some("OOMKilled");
    let failed = exits.iter().filter(|(_, exit)| exit.exit_code != 0 || is_oom(exit));
    let (worker, exit) = failed.min_by_key(|(_, exit)| (!is_oom(exit), exit.finished_at.clone()))?;
    let how = if is_oom(exit) { "ran out of memory" } else { "failed" };
    let failed = Ending::new(
        RunState::Errored,
        format!("The pod {} {how}, with exit code {}", worker.pod, exit.exit_code),
    );
    let Some(lost) = lost_pod(workers, cluster) else { return Some(failed) };

    // A pod that is already gone no longer shows when it was deleted, and so counts as the earliest.
    let mut lost_pods = workers
        .iter()
        .map(cluster.pod)
        .filter(|pod| pod.as_ref().is_none_or(|pod| pod.deletion_time().is_some()));
    let were_deleted_later = lost_pods.all(|pod| {
        pod.and_then(|pod| pod.deletion_time())
            .zip(exit.finished_at.as_ref())
            .is_some_and(|(deleted, end)| deleted > end.0)
    });
    let (first, second) = if is_oom(exit) || workload_has_failed || were_deleted_later {
        (failed, lost)
    } else {
        (lost, failed)
    };
    Some(Ending::new(first.state, format!("{}. {}", first.detail, second.detail)))
}

fn lost_node(workers: &[Worker], cluster: &ClusterView<'_>) -> Option<Ending> {
    let worker = workers.iter().find(|worker| (cluster.node)(&worker.node) == NodeView::Gone)?;
    Some(Ending::new(RunState::Aborted, format!("The node {} vanished", worker.node)))
}

fn lost_pod(workers: &[Worker], cluster: &ClusterView<'_>) -> Option<Ending> {
    let is_gone =
        |worker: &&Worker| (cluster.pod)(worker).is_none_or(|pod| pod.metadata.deletion_timestamp.is_some());
    Some(Ending::new(
        RunState::Aborted,
        format!("The pod {} was deleted or evicted", workers.iter().find(is_gone)?.pod),
    ))
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
    use serde_json::{Value, json};

    use super::RunState::{Aborted, Errored, Finished, Running};
    use super::*;

    fn ending(container: Option<&Value>, node: NodeView, workload: &WorkloadState, dead_for: u64) -> Ending {
        let pod =
            container.map(|status| Pod::example("a", &json!({"status": {"containerStatuses": [status]}})));
        let worker = Worker {
            pod: "a".into(),
            start_time: Timestamp::from_second(60).ok().map(Time),
            ..Worker::default()
        };
        let cluster = ClusterView { node: &|_| node, pod: &|_| pod.clone(), now: Timestamp::UNIX_EPOCH };
        of_attempt(&[worker], workload, Duration::from_secs(dead_for), &cluster)
    }

    #[test]
    fn each_end_has_its_state_and_detail() {
        let exit = |field: &str, code, reason, minute| json!({field: {"terminated": {"exitCode": code, "reason": reason, "finishedAt": format!("1970-01-01T00:0{minute}:00Z")}}});
        let (here, active) = (NodeView::Reported, &WorkloadState::Active);
        for (container, node, workload, dead_for, state, words) in [
            (Some(exit("state", 0, "Completed", 5)), here, active, 0, Finished, ""),
            (Some(exit("lastState", 3, "Error", 5)), here, active, 0, Errored, "exit code 3"),
            (Some(exit("state", 137, "OOMKilled", 5)), here, active, 0, Errored, "out of memory"),
            (Some(exit("lastState", 3, "Error", 0)), here, active, 0, Running, "No worker"),
            (Some(json!({})), here, active, 99, Finished, "not known"),
            (Some(json!({})), NodeView::Gone, active, 0, Aborted, "vanished"),
            (None, here, active, 0, Aborted, "deleted or evicted"),
            (None, here, &WorkloadState::Gone, 0, Aborted, "workload was deleted"),
            (None, here, &WorkloadState::Succeeded, 0, Finished, ""),
            (None, here, &WorkloadState::Failed("DeadlineExceeded".into()), 0, Errored, "DeadlineExceeded"),
        ] {
            let found = ending(container.as_ref(), node, workload, dead_for);
            assert!(found.state == state && found.detail.contains(words), "{container:?}: {found:?}");
        }
    }

    #[test]
    fn a_deleted_pod_is_named_before_the_peer_that_failed_unless_the_workload_deleted_it() {
        let failed = json!({"state": {"terminated": {"exitCode": 1}}});
        let pod = Pod::example("peer", &json!({"status": {"containerStatuses": [failed]}}));
        let workers = ["peer", "deleted"].map(|pod| Worker {
            pod: pod.into(),
            start_time: Some(Time(Timestamp::UNIX_EPOCH)),
            ..Worker::default()
        });
        let find = |worker: &Worker| (worker.pod == "peer").then(|| pod.clone());
        let cluster = ClusterView { node: &|_| NodeView::Reported, pod: &find, now: Timestamp::UNIX_EPOCH };
        let both = "The pod deleted was deleted or evicted. The pod peer failed, with exit code 1";
        for found in [
            of_attempt(&workers, &WorkloadState::Active, Duration::ZERO, &cluster),
            of_restart(&workers, &cluster),
        ] {
            assert_eq!((found.state, found.detail.as_str()), (Aborted, both));
        }
        let found = of_attempt(&workers, &WorkloadState::Failed(String::new()), Duration::ZERO, &cluster);
        assert!(found.state == Errored && found.detail.starts_with("The pod peer failed"), "{found:?}");
    }

    #[test]
    fn the_pod_that_ended_first_is_named_first_where_both_times_are_known() {
        let failed = json!({"state": {"terminated": {"exitCode": 1, "finishedAt": "1970-01-01T00:01:00Z"}}});
        let crashed = Pod::example("crashed", &json!({"status": {"containerStatuses": [failed]}}));
        let workers = ["crashed", "deleted"].map(|pod| Worker {
            pod: pod.into(),
            start_time: Some(Time(Timestamp::UNIX_EPOCH)),
            ..Worker::default()
        });
        for (grace, state) in [(30, Errored), (90, Aborted)] {
            let marks =
                json!({"deletionTimestamp": "1970-01-01T00:02:00Z", "deletionGracePeriodSeconds": grace});
            let deleted = Pod::example("deleted", &json!({"metadata": marks}));
            let find = |worker: &Worker| {
                Some(if worker.pod == "crashed" { crashed.clone() } else { deleted.clone() })
            };
            let cluster =
                ClusterView { node: &|_| NodeView::Reported, pod: &find, now: Timestamp::UNIX_EPOCH };
            assert_eq!(of_restart(&workers, &cluster).state, state);
        }
    }

    #[test]
    fn a_run_outlives_a_failed_attempt_while_its_workload_may_restart() {
        for (workload, minutes, state, start) in [
            (WorkloadState::Active, 9, Running, "It waits for a restart"),
            (WorkloadState::Active, 10, Errored, "It crashed"),
            (WorkloadState::Silent, 0, Errored, "It crashed"),
            (WorkloadState::Failed("BackoffLimitExceeded".into()), 1, Errored, "It crashed"),
            (WorkloadState::Gone, 1, Aborted, "The workload was deleted"),
            (WorkloadState::Suspended, 1, Aborted, "The workload was suspended"),
        ] {
            let found =
                of_run(Ending::new(Errored, "It crashed"), false, &workload, Duration::from_mins(minutes));
            assert!(
                found.state == state
                    && found.detail.starts_with(start)
                    && found.detail.ends_with("It crashed"),
                "{found:?}"
            );
        }
    }
}
