//! Why a node has no agent, or its agent has no NVML.

use std::collections::{BTreeMap, HashMap, HashSet};

use gputrace_api::gateway::Installation;
use gputrace_gpu::{Inventory, Source};
use k8s_openapi::api::core::v1::{Taint, Toleration};
use kube::core::ObjectMeta;
use kube::{Api, Client, Resource, ResourceExt};
use serde::Deserialize;

use super::objects::{self, AgentState, Node};
use crate::names::first_few;

const DAEMON_SET: &str = "gputrace-agent";
/// How many nodes a note names.
const MAX_NAMED: usize = 3;
/// Kubernetes adds tolerations for these to each pod of a `DaemonSet`.
const ALWAYS_TOLERATED: [(&str, &str); 6] = [
    ("node.kubernetes.io/not-ready", "NoExecute"),
    ("node.kubernetes.io/unreachable", "NoExecute"),
    ("node.kubernetes.io/disk-pressure", "NoSchedule"),
    ("node.kubernetes.io/memory-pressure", "NoSchedule"),
    ("node.kubernetes.io/pid-pressure", "NoSchedule"),
    ("node.kubernetes.io/unschedulable", "NoSchedule"),
];

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = "k8s_openapi::api::apps::v1::DaemonSet")]
struct DaemonSet {
    metadata: ObjectMeta,
    spec: DaemonSetSpec,
}

#[derive(Clone, Debug, Deserialize)]
struct DaemonSetSpec {
    template: Template,
}

#[derive(Clone, Debug, Deserialize)]
struct Template {
    spec: Placement,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Placement {
    node_selector: BTreeMap<String, String>,
    tolerations: Vec<Toleration>,
}

/// Where the agents are meant to run, and where they do.
pub struct Deployed {
    namespace: String,
    /// `None` if there is no `DaemonSet`.
    placement: Option<Placement>,
    by_node: HashMap<String, AgentState>,
}

impl Deployed {
    pub async fn read(client: &Client, namespace: &str) -> kube::Result<Self> {
        let daemon_set = Api::<DaemonSet>::namespaced(client.clone(), namespace).get_opt(DAEMON_SET).await?;
        let pods = objects::agent_pods(client, namespace).await?;
        Ok(Self {
            namespace: namespace.to_owned(),
            placement: daemon_set.map(|found| found.spec.template.spec),
            by_node: pods.into_iter().map(|pod| (pod.node, pod.state)).collect(),
        })
    }

    /// Why the node has no ready agent, and what to do about it.
    fn obstacle(&self, node: &Node) -> Option<String> {
        let kubectl = format!("kubectl -n {}", self.namespace);
        Some(match (self.by_node.get(&node.name_any()), &self.placement) {
            (Some(AgentState::Ready), _) => return None,
            (Some(AgentState::Unschedulable), _) => format!(
                "the scheduler cannot place its pod, most often because the node is full. See `{kubectl} describe pods`, \
                 and the chart values agent.resources and agent.priorityClassName."
            ),
            (Some(AgentState::NotReady(state)), _) => {
                format!("its pod is not ready ({state}). See why with `{kubectl} describe pods`.")
            }
            (None, None) => format!("the DaemonSet {DAEMON_SET} is missing. Install the chart again."),
            (None, Some(placement)) => placement.obstacle(node).unwrap_or_else(|| {
                format!(
                    "agent.affinity leaves the node out, or the API server refuses the pod, as for Pod Security or a \
                     RuntimeClass that is missing. See the events of `{kubectl} describe daemonset {DAEMON_SET}`."
                )
            }),
        })
    }
}

impl Placement {
    fn obstacle(&self, node: &Node) -> Option<String> {
        let mut wanted_labels = self.node_selector.iter();
        if let Some((key, value)) = wanted_labels.find(|(key, value)| node.labels().get(*key) != Some(value))
        {
            return Some(format!(
                "the node lacks the label {key}={value}, which agent.nodeSelector asks for."
            ));
        }
        let Taint { key, value, effect, .. } =
            node.spec.taints.iter().find(|taint| !self.tolerates(taint))?;
        let value = value.as_ref().map(|value| format!("={value}")).unwrap_or_default();
        Some(format!(
            "the taint {key}{value}:{effect} keeps it off. Add that to the chart value agent.tolerations."
        ))
    }

    fn tolerates(&self, taint: &Taint) -> bool {
        let is_any_or = |wanted: &Option<String>, actual: &str| {
            wanted.as_deref().is_none_or(|wanted| wanted.is_empty() || wanted == actual)
        };
        let matches = |toleration: &Toleration| {
            is_any_or(&toleration.key, &taint.key)
                && is_any_or(&toleration.effect, &taint.effect)
                && (toleration.operator.as_deref() == Some("Exists")
                    || toleration.value.as_deref().unwrap_or_default()
                        == taint.value.as_deref().unwrap_or_default())
        };
        taint.effect == "PreferNoSchedule"
            || ALWAYS_TOLERATED.contains(&(&taint.key, &taint.effect))
            || self.tolerations.iter().any(matches)
    }
}

/// Judges each node that has GPUs or is `wanted`. Nodes with the same cause share a note.
pub fn judge(
    nodes: &[Node],
    wanted: &HashSet<String>,
    deployed: &Deployed,
    inventory_of: impl Fn(&str) -> Option<Inventory>,
) -> Installation {
    let mut found = Installation::default();
    let [mut without_agent, mut without_nvml] = [(); 2].map(|()| BTreeMap::<String, Vec<String>>::new());
    for node in nodes {
        let name = node.name_any();
        let inventory = inventory_of(&name).unwrap_or_default();
        let has_gpus = node.has_gpus() || inventory.source != Source::None;
        found.gpu_nodes += usize::from(has_gpus);
        match (deployed.obstacle(node), inventory.source) {
            (Some(cause), _) if has_gpus || wanted.contains(&name) => {
                without_agent.entry(cause).or_default().push(name);
            }
            (Some(_), _) => {}
            (None, Source::Nvml) => found.nodes_with_nvml += 1,
            (None, Source::None) if !node.has_nvidia_gpus() || inventory.message.is_empty() => {}
            (None, _) => without_nvml.entry(format!("{}.", inventory.message)).or_default().push(name),
        }
    }
    let notes = |lack: &str, by_cause: BTreeMap<String, Vec<String>>| {
        by_cause.iter().map(|(cause, nodes)| format!("No {lack} on {}: {cause}", some_of(nodes))).collect()
    };
    Installation {
        agent_faults: notes("agent", without_agent),
        nvml_faults: notes("NVML", without_nvml),
        ..found
    }
}

/// Gives the first few names, and counts the rest.
pub fn some_of(names: &[String]) -> String {
    first_few(names.iter().cloned(), MAX_NAMED)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn node(name: &str, resource: &str, taints: &Value) -> Node {
        let metadata = json!({"name": name, "labels": {"pool": "a"}});
        from_value(json!({"metadata": metadata, "spec": {"taints": taints}, "status": {"capacity": {resource: "8"}}})).unwrap()
    }

    #[test]
    fn a_taint_is_tolerated_as_the_daemon_set_controller_would() {
        let sku = json!({"key": "sku", "value": "gpu", "effect": "NoSchedule"});
        for (taint, toleration, is_tolerated) in [
            (&sku, json!({"operator": "Exists"}), true),
            (&sku, json!({"key": "sku", "value": "gpu"}), true),
            (&sku, json!({"key": "sku", "operator": "Exists", "effect": "NoSchedule"}), true),
            (&sku, json!({"key": "sku", "value": "cpu"}), false),
            (&sku, json!({"key": "sku"}), false),
            (&sku, json!({"operator": "Exists", "effect": "NoExecute"}), false),
            (&sku, json!({"key": "nvidia.com/gpu", "operator": "Exists"}), false),
            (&json!({"key": "a", "effect": "PreferNoSchedule"}), json!({"key": "b"}), true),
            (
                &json!({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}),
                json!({"key": "b"}),
                true,
            ),
        ] {
            let placement: Placement = from_value(json!({"tolerations": [toleration]})).unwrap();
            let obstacle = placement.obstacle(&node("a", "cpu", &json!([taint])));
            assert_eq!(obstacle.is_none(), is_tolerated, "{taint} with {toleration}");
        }
    }

    #[test]
    fn nodes_with_one_cause_share_a_note_and_a_node_without_gpus_counts_only_if_it_is_wanted() {
        let (tainted, clean) = (json!([{"key": "sku", "value": "gpu", "effect": "NoSchedule"}]), json!([]));
        let mut nodes =
            Vec::from(["t1", "t2", "t3", "t4"].map(|name| node(name, "nvidia.com/gpu", &tainted)));
        nodes.extend(["cpu", "wanted"].map(|name| node(name, "cpu", &tainted)));
        nodes.extend(["blind", "fine", "pulling"].map(|name| node(name, "nvidia.com/mig-1g.10gb", &clean)));
        nodes.push(node("amd", "amd.com/gpu", &clean));
        let mut by_node =
            HashMap::from(["blind", "fine", "amd"].map(|name| (name.to_owned(), AgentState::Ready)));
        by_node.insert("pulling".into(), AgentState::NotReady("ImagePullBackOff".into()));
        let deployed = Deployed { namespace: "g".into(), placement: Some(Placement::default()), by_node };
        let inventory = |node: &str| {
            let source = if node == "fine" { Source::Nvml } else { Source::None };
            Some(Inventory { source, message: "it cannot be loaded".into(), ..Inventory::default() })
        };
        let found = judge(&nodes, &["wanted".to_owned()].into(), &deployed, inventory);
        assert_eq!((found.gpu_nodes, found.nodes_with_nvml), (8, 1));
        assert_eq!(found.nvml_faults, ["No NVML on blind: it cannot be loaded."]);
        let [pulling, tainted] = &found.agent_faults[..] else { panic!("{found:?}") };
        assert!(pulling.starts_with("No agent on pulling: its pod is not ready (ImagePullBackOff)"));
        assert!(
            tainted
                .starts_with("No agent on t1, t2, t3 and 2 more: the taint sku=gpu:NoSchedule keeps it off")
        );
    }
}
