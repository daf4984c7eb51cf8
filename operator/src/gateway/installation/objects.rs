//! The few fields of Nodes and of the agents' pods that say where an agent runs.

use std::collections::BTreeMap;
use std::fmt::Debug;

use k8s_openapi::api::core::v1::Taint;
use kube::api::ListParams;
use kube::core::ObjectMeta;
use kube::{Api, Client, Resource, ResourceExt};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// A Node lists its images, and may take 30 kB.
const PAGE: u32 = 200;

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = "k8s_openapi::api::core::v1::Node")]
pub struct Node {
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub spec: NodeSpec,
    #[serde(default)]
    status: NodeStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    pub taints: Vec<Taint>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct NodeStatus {
    capacity: BTreeMap<String, String>,
}

impl Node {
    pub fn has_gpus(&self) -> bool {
        self.has_nvidia_gpus() || self.offers(|resource| resource.contains("gpu"))
    }

    /// The label is the GPU Operator's, and also marks GPUs that no device plugin offers.
    pub fn has_nvidia_gpus(&self) -> bool {
        self.offers(|resource| {
            resource.starts_with("nvidia.com/gpu") || resource.starts_with("nvidia.com/mig")
        }) || self.labels().get("nvidia.com/gpu.present").is_some_and(|value| value == "true")
    }

    fn offers(&self, is_meant: impl Fn(&str) -> bool) -> bool {
        self.status.capacity.iter().any(|(resource, amount)| is_meant(resource) && amount != "0")
    }
}

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = "k8s_openapi::api::core::v1::Pod")]
struct Pod {
    metadata: ObjectMeta,
    spec: Value,
    #[serde(default)]
    status: Value,
}

/// An agent's pod.
pub struct AgentPod {
    pub node: String,
    pub state: AgentState,
}

pub enum AgentState {
    Ready,
    Unschedulable,
    /// With the kubelet's reason, such as `ImagePullBackOff`, or else the pod's phase.
    NotReady(String),
}

impl Pod {
    fn as_agent(&self) -> Option<AgentPod> {
        // Until it is scheduled, a DaemonSet's pod names its node only here.
        let meant = "/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms/0/matchFields/0/values/0";
        let node = self.spec.get("nodeName").or_else(|| self.spec.pointer(meant))?.as_str()?.to_owned();
        let has_condition = |field: &str, kind: &str, value: &str| {
            let mut conditions = self.status["conditions"].as_array().into_iter().flatten();
            conditions.any(|condition| condition["type"] == kind && condition[field] == value)
        };
        let state = if has_condition("status", "Ready", "True") {
            AgentState::Ready
        } else if has_condition("reason", "PodScheduled", "Unschedulable") {
            AgentState::Unschedulable
        } else {
            let waiting = self.status["containerStatuses"][0]["state"]["waiting"]["reason"].as_str();
            AgentState::NotReady(waiting.or(self.status["phase"].as_str()).unwrap_or("Pending").to_owned())
        };
        Some(AgentPod { node, state })
    }
}

pub async fn nodes(client: &Client) -> kube::Result<Vec<Node>> {
    let slim = |node: Node| {
        let ObjectMeta { name, labels, .. } = node.metadata;
        Some(Node { metadata: ObjectMeta { name, labels, ..ObjectMeta::default() }, ..node })
    };
    list(&Api::all(client.clone()), ListParams::default(), slim).await
}

pub async fn agent_pods(client: &Client, home: &str) -> kube::Result<Vec<AgentPod>> {
    let agents =
        ListParams::default().labels("app.kubernetes.io/name=gputrace,app.kubernetes.io/component=agent");
    list(&Api::namespaced(client.clone(), home), agents, |pod: Pod| pod.as_agent()).await
}

/// Lists objects a page at a time, and keeps what `reduce` gives for each.
pub async fn list<K: Clone + DeserializeOwned + Debug, T>(
    api: &Api<K>,
    params: ListParams,
    reduce: impl Fn(K) -> Option<T>,
) -> kube::Result<Vec<T>> {
    let (mut params, mut kept) = (params.limit(PAGE), Vec::new());
    loop {
        let page = api.list(&params).await?;
        kept.extend(page.items.into_iter().filter_map(&reduce));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(kept);
        }
    }
}
