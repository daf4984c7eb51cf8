//! What the operator keeps of each pod in the cluster, and whether one can be traced.

use std::cmp::Ordering;
use std::time::Duration;

use gputrace_protocol::{Reason, clip, since};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::core::ObjectMeta;
use kube::{Resource, ResourceExt};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::obstacle::{Obstacle, Wait};

/// A pod that has had no node for this long may have none for hours.
const USUAL_SCHEDULING_TIME: Duration = Duration::from_secs(30);
/// The kubelet retries these, but hardly ever with success.
const STUCK_REASONS: [&str; 4] =
    ["CrashLoopBackOff", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"];

/// The few fields of a pod that the operator reads. A whole pod takes ten times the memory.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = "k8s_openapi::api::core::v1::Pod")]
pub struct Pod {
    pub metadata: ObjectMeta,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Option<String>,
    containers: Box<[Named]>,
    init_containers: Box<[Named]>,
    scheduling_gates: Vec<IgnoredAny>,
    restart_policy: RestartPolicy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
enum RestartPolicy {
    Never,
    #[default]
    #[serde(other)]
    AfterAFailure,
}

#[derive(Clone, Debug, Deserialize)]
struct Named {
    name: String,
    image: Option<Box<str>>,
    #[serde(default, rename = "resources", deserialize_with = "has_gpu_limit")]
    asks_for_gpus: bool,
}

/// Reads a container's resources. A device plugin's resource always has a limit.
fn has_gpu_limit<'de, D: serde::Deserializer<'de>>(resources: D) -> Result<bool, D::Error> {
    #[derive(Deserialize)]
    struct Resources {
        #[serde(default)]
        limits: serde_json::Map<String, serde_json::Value>,
    }
    let is_gpu = |name: &String| name.contains("gpu") || name.starts_with("nvidia.com/");
    Ok(Resources::deserialize(resources)?.limits.keys().any(is_gpu))
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    start_time: Option<Time>,
    container_statuses: Box<[ContainerStatus]>,
    init_container_statuses: Box<[ContainerStatus]>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: String,
    ready: bool,
    state: State,
    last_state: State,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct State {
    running: Option<IgnoredAny>,
    waiting: Option<Waiting>,
    terminated: Option<Box<Exit>>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Exit {
    pub exit_code: i32,
    pub reason: Option<String>,
    pub finished_at: Option<Time>,
}

#[derive(Clone, Debug, Deserialize)]
struct Waiting {
    reason: Option<String>,
}

impl Pod {
    pub fn has_ended(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
            || self.metadata.deletion_timestamp.is_some()
    }

    /// When it was deleted, if it has been. `deletionTimestamp` is when its grace period ends.
    pub fn deletion_time(&self) -> Option<Timestamp> {
        let grace = self.metadata.deletion_grace_period_seconds.unwrap_or(0);
        self.metadata
            .deletion_timestamp
            .as_ref()?
            .0
            .checked_sub(Duration::from_secs(grace.unsigned_abs()))
            .ok()
    }

    /// Whether the kubelet would start a failed container of it again.
    pub fn restarts_containers(&self) -> bool {
        self.spec.restart_policy != RestartPolicy::Never && !self.has_ended()
    }

    pub fn node(&self) -> Option<&str> {
        self.spec.node_name.as_deref()
    }

    /// Whether a scheduling gate holds the pod back, as Kueue's does while it is queued.
    pub fn is_gated(&self) -> bool {
        !self.spec.scheduling_gates.is_empty()
    }

    pub fn is_ready(&self) -> bool {
        let containers = &self.status.container_statuses;
        !self.has_ended() && !containers.is_empty() && containers.iter().all(|container| container.ready)
    }

    pub fn has_container(&self, name: &str) -> bool {
        self.spec.containers.iter().any(|container| container.name == name)
    }

    pub fn asks_for_gpus(&self) -> bool {
        self.spec.containers.iter().any(|container| container.asks_for_gpus)
    }

    pub fn image(&self, container: &str) -> Option<String> {
        let mut all = self.spec.containers.iter().chain(&self.spec.init_containers);
        Some(clip(all.find(|named| named.name == container)?.image.as_deref()?, 300))
    }

    /// The first known exit of a container from this time on.
    pub fn exit_since(&self, container: &str, time: Timestamp) -> Option<Exit> {
        let mut all = self.status.container_statuses.iter().chain(&self.status.init_container_statuses);
        let status = all.find(|status| status.name == container)?;
        let mut exits =
            [&status.last_state, &status.state].into_iter().filter_map(|state| state.terminated.as_deref());
        exits.find(|exit| exit.finished_at.as_ref().is_none_or(|at| at.0 >= time)).cloned()
    }

    /// How long it has been on its node.
    pub fn age(&self, now: Timestamp) -> Duration {
        self.status.start_time.as_ref().map_or(Duration::ZERO, |start| since(start.0, now))
    }

    /// Its node, if the container, or with `None` any container, runs there.
    pub fn node_or_obstacle(&self, container: Option<&str>, now: Timestamp) -> Result<String, Obstacle> {
        let node = self.spec.node_name.clone().unwrap_or_default();
        let obstacle = |failure, wait| Obstacle::new(&self.name_any(), &node, failure, wait);
        let not_running = |cause: &str, wait| Err(obstacle(Reason::PodNotRunning.because(cause), wait));

        let names: Vec<_> =
            self.spec.containers.iter().chain(&self.spec.init_containers).map(|c| c.name.as_str()).collect();
        if let Some(wanted) = container.filter(|wanted| !names.contains(wanted)) {
            let cause = format!("The pod has no container {wanted}, only {}", names.join(", "));
            return Err(obstacle(Reason::ContainerNotFound.because(cause), Wait::Never));
        }
        if self.metadata.deletion_timestamp.is_some() {
            return not_running("The pod is being deleted", Wait::Never);
        }
        if self.has_ended() {
            return not_running(
                &format!("The pod has ended, in the phase {}", self.status.phase),
                Wait::Never,
            );
        }
        if node.is_empty() {
            let is_new =
                self.creation_timestamp().is_none_or(|created| since(created.0, now) < USUAL_SCHEDULING_TIME);
            return not_running(
                "The pod has no node",
                if is_new { Wait::Briefly } else { Wait::IfNothingElse },
            );
        }

        let Status { container_statuses: main, init_container_statuses: init, .. } = &self.status;
        let wanted: Vec<_> = match container {
            Some(name) => main.iter().chain(init).filter(|status| status.name == name).collect(),
            None => main.iter().collect(),
        };
        if wanted.iter().any(|status| status.state.running.is_some()) {
            return Ok(node);
        }
        let mut waits = wanted
            .into_iter()
            .chain(init)
            .filter_map(|status| status.state.waiting.as_ref()?.reason.as_deref());
        match waits.find(|reason| STUCK_REASONS.contains(reason)) {
            Some(reason) => not_running(&format!("The pod is in {reason}"), Wait::Never),
            None => not_running("The pod's container has not started", Wait::Briefly),
        }
    }
}

/// Puts `worker-2` before `worker-10`.
pub fn natural_order(a: &str, b: &str) -> Ordering {
    let key = |name| str::split(name, '-').map(|part| (part.parse::<u64>().ok(), part));
    key(a).cmp(key(b))
}

#[cfg(test)]
impl Pod {
    /// A running pod, changed by `patch`.
    pub fn example(name: &str, patch: &serde_json::Value) -> std::sync::Arc<Self> {
        let mut pod = serde_json::json!({
            "metadata": {"name": name, "uid": name, "creationTimestamp": "1970-01-01T00:00:00Z"},
            "spec": {"nodeName": "node1", "containers": [{"name": "main"}]},
            "status": {"phase": "Running", "containerStatuses": [{"name": "main", "ready": true, "state": {"running": {}}}]},
        });
        for (part, fields) in patch.as_object().unwrap() {
            pod[part].as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        }
        std::sync::Arc::new(serde_json::from_value(pod).unwrap())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_that_may_yet_run_is_waited_for_and_a_stuck_one_is_not() {
        let examine = |patch, container, second| {
            let result = Pod::example("a", &patch)
                .node_or_obstacle(container, Timestamp::from_second(second).unwrap());
            result.map_err(|obstacle| (obstacle.missing.reason, obstacle.wait))
        };
        let waiting = |reason| json!({"status": {"containerStatuses": [{"name": "main", "state": {"waiting": {"reason": reason}}}]}});
        let not_running = |wait| Err((Reason::PodNotRunning, wait));
        assert_eq!(examine(json!({}), Some("main"), 0), Ok("node1".into()));
        assert_eq!(examine(json!({}), Some("mian"), 0), Err((Reason::ContainerNotFound, Wait::Never)));
        assert_eq!(examine(waiting("ContainerCreating"), None, 0), not_running(Wait::Briefly));
        assert_eq!(examine(waiting("CrashLoopBackOff"), None, 0), not_running(Wait::Never));
        assert_eq!(examine(json!({"status": {"phase": "Failed"}}), None, 0), not_running(Wait::Never));
        assert_eq!(examine(json!({"spec": {"nodeName": null}}), None, 1), not_running(Wait::Briefly));
        assert_eq!(examine(json!({"spec": {"nodeName": null}}), None, 99), not_running(Wait::IfNothingElse));
    }
}
