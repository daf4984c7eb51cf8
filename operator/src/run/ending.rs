//! Why an attempt's workers are dead, from what Kubernetes shows of their pods, nodes and workload.

use std::sync::Arc;
use std::time::Duration;

use gputrace_api::clip;
use gputrace_api::run::{RunState, Worker};
use jiff::Timestamp;
use kube::ResourceExt;

use super::attempts::NodeView;
use super::workloads::WorkloadState;
use crate::target::{Exit, Pod};

/// How long a kubelet gets to report an exit, or a launcher to start new workers.
const PATIENCE: Duration = Duration::from_mins(1);
/// A node's clock may be this far behind the API server's.
const SKEW: Duration = Duration::from_secs(2);

pub struct World<'a> {
    pub node: &'a (dyn Fn(&str) -> NodeView + Sync),
    pub pod: &'a (dyn Fn(&Worker) -> Option<Arc<Pod>> + Sync),
    pub now: Timestamp,
}

/// False for a later pod of the same name.
pub fn is_home(pod: &Pod, worker: &Worker) -> bool {
    pod.creation_timestamp()
        .zip(worker.start_time.as_ref())
        .is_none_or(|(created, start)| created.0 <= start.0 + SKEW)
}

type Ending = (RunState, String);

pub fn of_run(workers: &[Worker], workload: &WorkloadState, quiet: Duration, world: &World<'_>) -> Ending {
    let exits = exits(workers, world);
    let all_clean = !exits.is_empty()
        && exits.len() == workers.len()
        && exits.iter().all(|(_, exit)| exit.exit_code == 0);
    match (workload, lost_node(workers, world), failure(&exits)) {
        (WorkloadState::Gone, ..) => {
            (RunState::Aborted, "The workload was deleted while it ran, or before its end was seen".into())
        }
        (WorkloadState::Succeeded, ..) => (RunState::Finished, String::new()),
        (WorkloadState::Suspended, ..) => (RunState::Aborted, "The workload was suspended".into()),
        (_, Some(ending), _) | (_, _, Some(ending)) => ending,
        (WorkloadState::Failed(why), ..) => {
            (RunState::Errored, clip(&format!("The workload failed: {why}"), 300))
        }
        _ if all_clean => (RunState::Finished, String::new()),
        _ => lost_pod(workers, world).unwrap_or_else(|| {
            if quiet < PATIENCE {
                (RunState::Running, "No worker is alive".into())
            } else {
                (
                    RunState::Finished,
                    "The workers ended in containers that run on, so their exit codes are not known".into(),
                )
            }
        }),
    }
}

/// For an attempt whose successor has begun.
pub fn of_restart(workers: &[Worker], world: &World<'_>) -> Ending {
    let dead: Vec<_> = workers.iter().filter(|worker| !worker.alive).cloned().collect();
    let known =
        lost_node(&dead, world).or_else(|| failure(&exits(&dead, world))).or_else(|| lost_pod(&dead, world));
    known.unwrap_or_else(|| {
        (RunState::Errored, "Workers ended, and were restarted inside their containers".into())
    })
}

fn exits<'a>(workers: &'a [Worker], world: &World<'_>) -> Vec<(&'a Worker, Exit)> {
    let exit = |worker: &'a Worker| {
        // A container that is stopped with its pod exits with a code that is not its own.
        let pod = (world.pod)(worker).filter(|pod| pod.metadata.deletion_timestamp.is_none())?;
        Some((worker, pod.exit_since(&worker.container, worker.start_time.as_ref()?.0)?))
    };
    workers.iter().filter_map(exit).collect()
}

/// The first to fail is the likeliest cause of the others.
fn failure(exits: &[(&Worker, Exit)]) -> Option<Ending> {
    let is_oom = |exit: &Exit| exit.reason.as_deref() == Some("OOMKilled");
    let failed = exits.iter().filter(|(_, exit)| exit.exit_code != 0 || is_oom(exit));
    let (worker, exit) = failed.min_by_key(|(_, exit)| (!is_oom(exit), exit.finished_at.clone()))?;
    let how = if is_oom(exit) { "ran out of memory" } else { "failed" };
    Some((RunState::Errored, format!("The pod {} {how}, with exit code {}", worker.pod, exit.exit_code)))
}

fn lost_node(workers: &[Worker], world: &World<'_>) -> Option<Ending> {
    let worker = workers.iter().find(|worker| (world.node)(&worker.node) == NodeView::Gone)?;
    Some((RunState::Aborted, format!("The node {} vanished", worker.node)))
}

fn lost_pod(workers: &[Worker], world: &World<'_>) -> Option<Ending> {
    let is_gone =
        |worker: &&Worker| (world.pod)(worker).is_none_or(|pod| pod.metadata.deletion_timestamp.is_some());
    Some((RunState::Aborted, format!("The pod {} was deleted or evicted", workers.iter().find(is_gone)?.pod)))
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
    use serde_json::{Value, json};

    use super::RunState::{Aborted, Errored, Finished, Running};
    use super::*;

    fn ending(container: Option<&Value>, node: NodeView, workload: &WorkloadState, quiet: u64) -> Ending {
        let pod =
            container.map(|status| Pod::example("a", &json!({"status": {"containerStatuses": [status]}})));
        let worker = Worker {
            pod: "a".into(),
            start_time: Timestamp::from_second(60).ok().map(Time),
            ..Worker::default()
        };
        let world = World { node: &|_| node, pod: &|_| pod.clone(), now: Timestamp::UNIX_EPOCH };
        of_run(&[worker], workload, Duration::from_secs(quiet), &world)
    }

    #[test]
    fn each_end_has_its_state_and_detail() {
        let exit = |field: &str, code, reason, minute| json!({field: {"terminated": {"exitCode": code, "reason": reason, "finishedAt": format!("1970-01-01T00:0{minute}:00Z")}}});
        let (here, active) = (NodeView::Reported, &WorkloadState::Active);
        for (container, node, workload, quiet, state, words) in [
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
            let found = ending(container.as_ref(), node, workload, quiet);
            assert!(found.0 == state && found.1.contains(words), "{container:?}: {found:?}");
        }
    }
}
