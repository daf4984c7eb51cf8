//! The inventory that the `GpuNode` shows.

use std::sync::Arc;

use futures::StreamExt;
use gputrace_api::GpuNodeStatus;
use gputrace_gpu::{COUNT_ANNOTATION, Inventory, TYPE_ANNOTATION};
use k8s_openapi::api::core::v1::Node;
use kube::core::PartialObjectMeta;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client};
use tokio::sync::watch;

/// Keeps the status's inventory current: what was found, with what the Node's annotations declare.
pub async fn follow(
    client: Client,
    node: String,
    mut found: watch::Receiver<Option<Arc<Inventory>>>,
    status: watch::Sender<GpuNodeStatus>,
) {
    let own = watcher::Config::default().fields(&format!("metadata.name={node}"));
    let mut changes = gputrace_service::watch(Api::<PartialObjectMeta<Node>>::all(client), own).boxed();
    let mut annotations = None;
    loop {
        tokio::select! {
            Ok(()) = found.changed() => {}
            Some(event) = changes.next() => if let Event::Apply(node) | Event::InitApply(node) = event {
                annotations = Some(node.metadata.annotations.unwrap_or_default());
            },
        }
        let (Some(mut inventory), Some(annotations)) = (found.borrow().as_deref().cloned(), &annotations)
        else {
            continue;
        };
        let [count, kind] =
            [COUNT_ANNOTATION, TYPE_ANNOTATION].map(|name| annotations.get(name).map(String::as_str));
        inventory.declare(count, kind);
        status.send_if_modified(|status| status.inventory.replace(inventory.clone()) != Some(inventory));
    }
}
