//! The flags that `list` and `runs` share, and their table of objects.

use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;

use crate::client::cluster::{Cluster, newest_first};
use crate::output::{Output, note};

/// What to list, and how.
#[derive(clap::Args)]
pub struct Listing {
    /// List the objects of every namespace.
    #[arg(short = 'A', long)]
    all_namespaces: bool,

    /// List only the objects with these labels.
    #[arg(short = 'l', long)]
    selector: Option<String>,

    #[command(flatten)]
    pub output: Output,
}

impl Listing {
    /// Whether it asks for everything in one namespace.
    pub fn is_whole_namespace(&self) -> bool {
        !self.all_namespaces && self.selector.is_none()
    }

    /// The objects, newest first.
    pub async fn fetch<K>(&self, cluster: &Cluster) -> anyhow::Result<Vec<K>>
    where
        K: Resource<Scope = k8s_openapi::NamespaceResourceScope, DynamicType = ()>
            + Clone
            + DeserializeOwned
            + std::fmt::Debug,
    {
        let api = if self.all_namespaces { Api::all(cluster.client.clone()) } else { cluster.api() };
        newest_first(&api, self.selector.clone()).await
    }

    /// Says that there are none of these.
    pub fn note_none(&self, cluster: &Cluster, what: &str) {
        let place =
            if self.all_namespaces { "the cluster" } else { &format!("the namespace {}", cluster.namespace) };
        note(format!("No {what} in {place}."));
    }

    /// An object's row: its name, and then these cells.
    pub fn row(&self, object: &impl ResourceExt, cells: Vec<String>) -> Vec<String> {
        let namespace = object.namespace().filter(|_| self.all_namespaces);
        namespace.into_iter().chain([object.name_any()]).chain(cells).collect()
    }

    /// Lays such rows out. `columns` are those after the name.
    pub fn table(&self, columns: &str, rows: impl IntoIterator<Item = Vec<String>>) -> String {
        self.output
            .table(&format!("{}NAME,{columns}", if self.all_namespaces { "NAMESPACE," } else { "" }), rows)
    }
}
