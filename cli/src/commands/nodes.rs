//! `nodes`: each node's agent and GPUs.

use gputrace_api::GpuNode;
use gputrace_protocol::{Live, LiveGpu};
use indicatif::HumanBytes;
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::client::cluster::{ClusterFlags, newest_first};
use crate::client::gateway::Gateway;
use crate::output::{Output, explain, joined, note, or_dash, percent};

#[derive(clap::Args)]
pub struct Nodes {
    #[command(flatten)]
    output: Output,
}

impl Nodes {
    pub async fn run(self, flags: &ClusterFlags) -> anyhow::Result<()> {
        let cluster = flags.connect().await?;
        let mut nodes = newest_first(&Api::<GpuNode>::all(cluster.client.clone()), None).await?;
        nodes.sort_by_key(ResourceExt::name_any);
        let live = Gateway::with(&cluster, async |gateway| gateway.live_on_all_nodes().await).await;
        let live =
            live.inspect_err(|error| note(format!("warning: no live figures: {}", explain(error)))).ok();
        let columns = "NODE,AGENT,GPU,TYPE,HEALTH,USE,MEMORY,PODS,+DRIVER,+CUDA,+UUID,+MESSAGE";
        let data = json!({"nodes": nodes, "gpus": live.as_ref().map(|live| &live.gpus), "gaps": live.as_ref().map(|live| &live.gaps)});
        self.output.show(&data, || {
            self.output.table(columns, nodes.iter().flat_map(|node| rows(node, live.as_ref())))
        })
    }
}

/// A row for each of the node's GPUs, or one that says it has none.
fn rows(node: &GpuNode, live: Option<&Live>) -> Vec<Vec<String>> {
    let (name, inventory) = (
        node.name_any(),
        node.status.as_ref().and_then(|status| status.inventory.clone()).unwrap_or_default(),
    );
    let agent = or_dash(
        live.map(|live| if live.gaps.iter().any(|gap| gap.node == name) { "Unreachable" } else { "Ready" }),
    );
    let row = |index, kind: &str, uuid: &str, now: Option<&LiveGpu>| {
        let memory = now
            .and_then(|now| now.sample.memory)
            .map(|m| format!("{} of {}", HumanBytes(m.used_bytes), HumanBytes(m.total_bytes)));
        let pods: std::collections::BTreeSet<_> = now
            .iter()
            .flat_map(|now| &now.tenants)
            .map(|tenant| tenant.pod.as_deref().unwrap_or("(others)"))
            .collect();
        let message = now
            .map(|now| &now.sample.message)
            .filter(|message| !message.is_empty())
            .unwrap_or(&inventory.message);
        vec![
            name.clone(),
            agent.clone(),
            or_dash(index),
            kind.to_owned(),
            or_dash(now.map(|now| format!("{:?}", now.sample.health))),
            percent(now.and_then(|now| now.sample.utilization_percent)),
            or_dash(memory),
            joined(&Vec::from_iter(pods)),
            or_dash(Some(&inventory.driver_version)),
            or_dash(Some(&inventory.cuda_version)),
            or_dash(Some(uuid)),
            message.clone(),
        ]
    };
    if inventory.gpus.is_empty() {
        return vec![row(None, "no GPUs", "", None)];
    }
    let sample = |index| live?.gpus.iter().find(|gpu| gpu.node == name && gpu.sample.index == index);
    inventory
        .gpus
        .iter()
        .map(|gpu| row(Some(gpu.index), &gpu.accelerator_type, &gpu.uuid, sample(gpu.index)))
        .collect()
}
