//! Publishes this agent in its `GpuNode`, and learns which operators to trust.

use std::sync::Once;

use gputrace_api::{GpuNode, GpuNodeSpec, GpuNodeStatus, GpuTraceOperator};
use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams};
use kube::runtime::watcher;
use kube::{Api, Client, Resource};
use tokio::sync::watch;

/// Gives a test of fingerprints against the operator replicas of that moment.
pub async fn trusted_operators(
    client: &Client,
    namespace: &str,
) -> anyhow::Result<impl Fn(&str) -> bool + use<>> {
    let api = Api::<GpuTraceOperator>::namespaced(client.clone(), namespace);
    let operators = gputrace_service::cache(gputrace_service::watch(api, watcher::Config::default()), |_| {});
    operators.wait_until_ready().await?;
    Ok(move |seen: &str| operators.find(|operator| operator.spec.fingerprint == seen).is_some())
}

/// Returns once the node's `GpuNode` has this status, and keeps it so.
pub async fn publish(client: Client, node: String, status: watch::Receiver<GpuNodeStatus>) {
    let api = Api::<GpuNode>::all(client.clone());
    let name = node.clone();
    gputrace_service::keep_published(api, name, status, is_current, move |status| {
        write(client.clone(), node.clone(), status)
    })
    .await;
}

/// Whether the object shows the status, as far as its CRD may let it.
fn is_current(object: &GpuNode, status: &GpuNodeStatus) -> bool {
    object
        .status
        .as_ref()
        .is_some_and(|shown| shown == status || *shown == without_capabilities(status.clone()))
}

fn without_capabilities(mut status: GpuNodeStatus) -> GpuNodeStatus {
    if let Some(agent) = &mut status.agent {
        agent.capabilities.clear();
    }
    status
}

async fn write(client: Client, name: String, status: GpuNodeStatus) -> kube::Result<()> {
    let node = Api::<Node>::all(client.clone()).get_metadata(&name).await?;
    let (api, params) = (Api::<GpuNode>::all(client), PatchParams::apply("gputrace-agent").force());
    let mut object = GpuNode::new(&name, GpuNodeSpec {});
    object.metadata.owner_references = node.owner_ref(&()).map(|owner| vec![owner]);
    api.patch(&name, &params, &Patch::Apply(&object)).await?;
    object.status = Some(status);
    match api.patch_status(&name, &params, &Patch::Apply(&object)).await {
        // The API server has no code of its own for a field that the CRD lacks. It only names the field.
        Err(kube::Error::Api(refusal)) if refusal.message.contains(".capabilities") => {
            static SAID: Once = Once::new();
            SAID.call_once(|| {
                tracing::info!("the GpuNode CRD is of an earlier release, so the operator will ask this agent only for traces");
            });
            object.status = object.status.map(without_capabilities);
            api.patch_status(&name, &params, &Patch::Apply(&object)).await.map(drop)
        }
        written => written.map(drop),
    }
}
