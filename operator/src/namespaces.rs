//! The cluster's namespaces. One that is made again under an old name has another uid.

use k8s_openapi::api::core::v1::Namespace;
use kube::core::PartialObjectMeta;
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};

#[derive(Clone)]
pub struct Namespaces(Store<PartialObjectMeta<Namespace>>);

impl Namespaces {
    /// Returns once every namespace is known.
    pub async fn watch(client: &Client) -> anyhow::Result<Self> {
        let changes = gputrace_service::watch(Api::all(client.clone()), watcher::Config::default());
        let namespaces = gputrace_service::cache(changes, |_| {});
        namespaces.wait_until_ready().await?;
        Ok(Self(namespaces))
    }

    pub fn uid(&self, name: &str) -> Option<String> {
        self.0.get(&ObjectRef::new(name))?.uid()
    }
}
