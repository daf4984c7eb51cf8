//! `list` and `cancel`.

use gputrace_api::GpuTraceRequest;
use kube::api::{Patch, PatchParams};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::client::cluster::{Cluster, ClusterFlags, call, newest_first};
use crate::client::manifest::Manifest;
use crate::output::{Output, age, note, or_dash};
use crate::target;

/// What to list, and how.
#[derive(clap::Args)]
pub struct List {
    /// In every namespace.
    #[arg(short = 'A', long)]
    all_namespaces: bool,

    /// Only those with these labels.
    #[arg(short = 'l', long)]
    selector: Option<String>,

    #[command(flatten)]
    pub output: Output,
}

#[derive(clap::Args)]
pub struct Cancel {
    /// The request.
    #[arg(value_parser = target::request_name)]
    name: String,
}

impl List {
    pub async fn run(self, flags: &ClusterFlags) -> anyhow::Result<()> {
        let row = |request: &GpuTraceRequest| {
            let status = request.status.clone().unwrap_or_default();
            vec![
                status.target,
                <&str>::from(status.phase).to_owned(),
                or_dash(status.reason),
                Manifest::of_request(request).traces.len().to_string(),
                or_dash(status.storage.map(|storage| storage.state)),
                age(request.creation_timestamp().map(|time| time.0)),
                status.trace_path,
            ]
        };
        self.show(&flags.connect().await?, "TARGET,PHASE,REASON,TRACES,STORAGE,AGE,+PATH", row).await
    }

    /// Prints the objects newest first, each after its name.
    pub async fn show<K>(
        &self,
        cluster: &Cluster,
        columns: &str,
        row: impl Fn(&K) -> Vec<String>,
    ) -> anyhow::Result<()>
    where
        K: Resource<Scope = k8s_openapi::NamespaceResourceScope, DynamicType = ()>
            + Clone
            + DeserializeOwned
            + std::fmt::Debug
            + serde::Serialize,
    {
        let api = if self.all_namespaces { Api::all(cluster.client.clone()) } else { cluster.api() };
        let items: Vec<K> = newest_first(&api, self.selector.clone()).await?;
        if items.is_empty() {
            let place = if self.all_namespaces {
                "the cluster"
            } else {
                &format!("the namespace {}", cluster.namespace)
            };
            note(format!("No {} in {place}.", K::plural(&())));
        }
        let named = |item: &K| {
            let namespace = item.namespace().filter(|_| self.all_namespaces);
            namespace.into_iter().chain([item.name_any()]).chain(row(item)).collect()
        };
        let columns = format!("{}NAME,{columns}", if self.all_namespaces { "NAMESPACE," } else { "" });
        let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
        self.output.show(&list, || self.output.table(&columns, items.iter().map(named)))
    }
}

impl Cancel {
    pub async fn run(self, flags: &ClusterFlags) -> anyhow::Result<()> {
        let (cluster, name) = (flags.connect().await?, &self.name);
        let api = cluster.api::<GpuTraceRequest>();
        let request =
            call(api.patch(name, &PatchParams::default(), &Patch::Merge(json!({"spec": {"cancel": true}}))))
                .await?;
        let was_over = request.status.as_ref().is_some_and(|status| status.phase.is_finished());
        let status = crate::client::progress::follow(&cluster, request).await?.status.unwrap_or_default();
        let how = if was_over { "had finished already" } else { "has ended" };
        let text = crate::output::printable(&format!(
            "{name} {how}: {}. {}",
            <&str>::from(status.phase),
            status.message
        ));
        Output { format: None }.show(&(), || text + "\n")
    }
}
