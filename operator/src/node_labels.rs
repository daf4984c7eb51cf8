//! The controller that puts each node's accelerator type on its Node, or takes it off.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, future};
use gputrace_api::GpuNode;
use gputrace_gpu::TYPE_LABEL;
use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams};
use kube::core::PartialObjectMeta;
use kube::runtime::controller::{self, Action};
use kube::runtime::reflector::{self, ObjectRef, Store};
use kube::runtime::{Controller, WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

const CONCURRENCY: u16 = 8;
const RETRY_PAUSE: Duration = Duration::from_secs(5);
/// After a relist, a change can wake the controller before its caches show it. This catches up.
const RESYNC_INTERVAL: Duration = Duration::from_mins(1);

struct Context {
    api: Api<PartialObjectMeta<Node>>,
    nodes: Store<PartialObjectMeta<Node>>,
}

/// Runs the controller. A change of a `GpuNode` or of its Node wakes it.
pub async fn label_nodes(client: Client) {
    let (api, (nodes, node_writer), (gpu_nodes, gpu_node_writer)) =
        (Api::all(client.clone()), reflector::store(), reflector::store());
    let node_changes = gputrace_service::watch(api.clone(), watcher::Config::default())
        .map(Ok)
        .reflect(node_writer)
        .applied_objects();
    let gpu_node_changes = gputrace_service::watch(Api::<GpuNode>::all(client), watcher::Config::default())
        .map(Ok)
        .reflect(gpu_node_writer)
        .applied_objects();
    let retry = |node: Arc<GpuNode>, error: &kube::Error, _| {
        tracing::warn!(%error, node = node.name_any(), "cannot label the node");
        Action::requeue(RETRY_PAUSE)
    };
    Controller::for_stream(gpu_node_changes, gpu_nodes)
        .watches_stream(node_changes, |node: PartialObjectMeta<Node>| Some(ObjectRef::new(&node.name_any())))
        .with_config(controller::Config::default().concurrency(CONCURRENCY))
        .run(reconcile, retry, Arc::new(Context { api, nodes }))
        .for_each(|_| future::ready(()))
        .await;
}

async fn reconcile(gpu_node: Arc<GpuNode>, context: Arc<Context>) -> kube::Result<Action> {
    let name = gpu_node.name_any();
    let Some(node) = context.nodes.get(&ObjectRef::new(&name)) else {
        return Ok(Action::requeue(RETRY_PAUSE));
    };
    if let Some(inventory) = gpu_node.status.as_ref().and_then(|status| status.inventory.as_ref())
        && node.labels().get(TYPE_LABEL).map(String::as_str) != inventory.label_value()
    {
        let patch = Patch::Merge(json!({"metadata": {"labels": {TYPE_LABEL: inventory.label_value()}}}));
        context.api.patch(&name, &PatchParams::default(), &patch).await?;
    }
    Ok(Action::requeue(RESYNC_INTERVAL))
}
