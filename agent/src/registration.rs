//! Publishes this agent in its `GpuNode`, and learns which operators to trust.

use std::net::SocketAddr;

use gputrace_api::{AgentInfo, GpuNode, GpuNodeSpec, GpuNodeStatus, GpuTraceOperator};
use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams};
use kube::runtime::watcher;
use kube::{Api, Client, Resource};

use crate::agent::Agent;

/// A test of fingerprints against the operator replicas of that moment.
pub async fn trusted_operators(
    client: &Client,
    namespace: &str,
) -> anyhow::Result<impl Fn(&str) -> bool + use<>> {
    let api = Api::<GpuTraceOperator>::namespaced(client.clone(), namespace);
    let operators = gputrace_service::cache(gputrace_service::watch(api, watcher::Config::default()), |_| {});
    operators.wait_until_ready().await?;
    Ok(move |seen: &str| operators.find(|operator| operator.spec.fingerprint == seen).is_some())
}

/// Returns once the `GpuNode` is written, and keeps it so.
pub async fn publish(agent: &Agent, client: &Client, address: SocketAddr, fingerprint: String) {
    let info = AgentInfo {
        address: address.to_string(),
        fingerprint,
        version: gputrace_service::VERSION.to_owned(),
        namespace: agent.namespace.clone(),
        capabilities: Vec::new(),
    };
    agent.published.send_modify(|status| status.agent = Some(info));
    let (client, node) = (client.clone(), agent.node.clone());
    gputrace_service::keep_published(
        Api::<GpuNode>::all(client.clone()),
        node.clone(),
        agent.published.subscribe(),
        |published, status| published.status.as_ref() == Some(status),
        move |status| write(client.clone(), node.clone(), status),
    )
    .await;
}

async fn write(client: Client, name: String, status: GpuNodeStatus) -> kube::Result<()> {
    let node = Api::<Node>::all(client.clone()).get_metadata(&name).await?;
    let (api, params) = (Api::<GpuNode>::all(client), PatchParams::apply("gputrace-agent").force());
    let mut object = GpuNode::new(&name, GpuNodeSpec {});
    object.metadata.owner_references = node.owner_ref(&()).map(|owner| vec![owner]);
    api.patch(&name, &params, &Patch::Apply(&object)).await?;
    object.status = Some(status);
    api.patch_status(&name, &params, &Patch::Apply(&object)).await?;
    Ok(())
}
