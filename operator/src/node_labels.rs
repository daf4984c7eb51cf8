//! Puts each node's accelerator type on its Node, or takes it off.

use std::time::Duration;

use gputrace_gpu::TYPE_LABEL;
use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams};
use kube::core::PartialObjectMeta;
use kube::runtime::watcher;
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::agents::GpuNodes;

const REVIEW: Duration = Duration::from_secs(5);

pub async fn label_nodes(client: kube::Client, gpu_nodes: GpuNodes) {
    let api = Api::<PartialObjectMeta<Node>>::all(client.clone());
    let nodes =
        gputrace_service::cache(gputrace_service::watch(api.clone(), watcher::Config::default()), |_| {});
    loop {
        tokio::time::sleep(REVIEW).await;
        for node in nodes.state() {
            let Some(inventory) = gpu_nodes.inventory(&node.name_any()) else { continue };
            let wanted = inventory.label_value();
            if node.labels().get(TYPE_LABEL).map(String::as_str) == wanted {
                continue;
            }
            let patch = Patch::Merge(json!({"metadata": {"labels": {TYPE_LABEL: wanted}}}));
            if let Err(error) = Api::<Node>::all(client.clone())
                .patch_metadata(&node.name_any(), &PatchParams::default(), &patch)
                .await
            {
                tracing::warn!(%error, node = node.name_any(), "cannot label the node");
            }
        }
    }
}
