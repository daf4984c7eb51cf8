//! The pods that a target names at one moment.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gputrace_api::Target;
use gputrace_protocol::{Failure, PodRef, RequestRef, SurveyRequest};
use jiff::Timestamp;
use kube::ResourceExt;

use super::helper_pods::{self, Sign};
use super::obstacle::{Obstacle, Wait};
use super::pods::Pod;

#[derive(Clone, Debug, Default)]
pub struct Resolved {
    /// The running pods on each node. `None` for a `node` target.
    pub nodes: BTreeMap<String, Option<Vec<Arc<Pod>>>>,
    pub obstacles: Vec<Obstacle>,
    /// The pods that `obstacles` names.
    pub not_running: Vec<Arc<Pod>>,
    /// The pods are replicas of a server, and not ranks of one job.
    pub replicas: bool,
    /// The workload is suspended, or waits in a queue such as Kueue's.
    pub suspended: bool,
    /// The workloads of the pods, if they were looked up.
    pub job: String,
}

impl Resolved {
    /// A target of which nothing can be traced now.
    pub(super) fn blocked(failure: Failure, wait: Wait) -> Self {
        Self { obstacles: vec![Obstacle::of_target(failure, wait)], ..Self::default() }
    }

    /// Groups the pods that run by their nodes, and makes obstacles of the others.
    pub(super) fn of(pods: Vec<Arc<Pod>>, target: &Target, now: Timestamp) -> Self {
        // A Job keeps the pods that it has replaced.
        let all_ended = pods.iter().all(|pod| pod.has_ended());
        let mut resolved = Self::default();
        for pod in pods.into_iter().filter(|pod| all_ended || !pod.has_ended()) {
            resolved.suspended |= pod.is_gated();
            match pod.node_or_obstacle(target.container.as_deref(), now) {
                Ok(node) => resolved.nodes.entry(node).or_default().get_or_insert_default().push(pod),
                Err(obstacle) => {
                    resolved.obstacles.push(obstacle);
                    resolved.not_running.push(pod);
                }
            }
        }
        // Labels can match a job that runs, and another that is queued.
        resolved.suspended &= resolved.nodes.is_empty();
        resolved
    }

    /// The names of the pods that only serve the job. `sign` says what the agents found in the pod of a name.
    pub fn helpers(&self, sign: impl Fn(&str) -> Sign) -> BTreeSet<String> {
        let pods = self.nodes.values().flatten().flatten().chain(&self.not_running);
        helper_pods::helpers(&pods.map(|pod| (&**pod, sign(&pod.name_any()))).collect::<Vec<_>>())
    }
}

/// What to ask the agent of a node that has these pods.
pub fn survey_request(request: RequestRef, target: &Target, pods: Option<&[Arc<Pod>]>) -> SurveyRequest {
    let reference = |pod: &Arc<Pod>| PodRef { name: pod.name_any(), uid: pod.uid().unwrap_or_default() };
    SurveyRequest {
        request,
        pods: pods.map(|pods| pods.iter().map(reference).collect()),
        container: target.container.clone(),
        pids: target.pids.clone(),
        job_id: target.job_id,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_gated_pod_suspends_a_target_only_while_none_of_its_pods_runs() {
        let gated = Pod::example("queued", &json!({"spec": {"nodeName": null, "schedulingGates": [{}]}}));
        let is_suspended = |pods| Resolved::of(pods, &Target::default(), Timestamp::UNIX_EPOCH).suspended;
        assert!(is_suspended(vec![Arc::clone(&gated)]));
        assert!(!is_suspended(vec![gated, Pod::example("running", &json!({}))]));
    }
}
