//! What each node's agent has published in its `GpuNode`.

use gputrace_api::{AgentInfo, GpuNode};
use gputrace_gpu::Inventory;
use gputrace_protocol::storage::is_automatic;
use jiff::Timestamp;
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};

#[derive(Clone)]
pub struct GpuNodes(Store<GpuNode>);

impl GpuNodes {
    /// Returns once every node is known. `changed` gets the name of each that changes later.
    pub async fn watch(client: &Client, changed: impl Fn(&str) + Send + 'static) -> anyhow::Result<Self> {
        let changes =
            gputrace_service::watch(Api::<GpuNode>::all(client.clone()), watcher::Config::default());
        let nodes = gputrace_service::cache(changes, move |event| {
            if let watcher::Event::Apply(node) | watcher::Event::Delete(node) = event {
                changed(&node.name_any());
            }
        });
        nodes.wait_until_ready().await?;
        Ok(Self(nodes))
    }

    pub fn names(&self) -> Vec<String> {
        self.0.state().iter().map(|node| node.name_any()).collect()
    }

    pub fn agent(&self, node: &str) -> Option<AgentInfo> {
        self.0.get(&ObjectRef::new(node))?.agent().cloned()
    }

    pub fn inventory(&self, node: &str) -> Option<Inventory> {
        self.0.get(&ObjectRef::new(node))?.status.as_ref()?.inventory.clone()
    }

    /// The time from which the node still has every trace of requests like the one with this name, or `None` for
    /// a node that is gone.
    pub fn keeps_since(&self, node: &str, request: &str) -> Option<Timestamp> {
        let node = self.0.get(&ObjectRef::new(node))?;
        let since = node.status.as_ref().and_then(|status| {
            status
                .keeps_automatic_since
                .as_ref()
                .filter(|_| is_automatic(request))
                .or(status.keeps_since.as_ref())
        });
        Some(since.map(|time| time.0).unwrap_or_default())
    }
}
