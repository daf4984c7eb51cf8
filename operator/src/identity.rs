//! The names under which the operator is known: to the API server, and to the agents.

use gputrace_api::{GpuTraceOperator, GpuTraceOperatorSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use tokio::sync::watch;

use crate::settings::Settings;

/// The operator's field manager, the name of its Lease, and the source of its Events.
pub const NAME: &str = "gputrace-operator";

/// Tells the agents to trust this replica. Returns once its `GpuTraceOperator` is written, and keeps it so.
pub async fn publish(client: &Client, settings: &Settings, fingerprint: String) {
    let name = settings.name.clone();
    let spec = GpuTraceOperatorSpec { fingerprint, version: gputrace_service::VERSION.to_owned() };
    let mut object = GpuTraceOperator::new(&name, spec.clone());
    object.metadata.owner_references = settings.pod_uid.clone().map(|uid| {
        vec![OwnerReference {
            api_version: "v1".into(),
            kind: "Pod".into(),
            name: name.clone(),
            uid,
            ..OwnerReference::default()
        }]
    });
    let api = Api::<GpuTraceOperator>::namespaced(client.clone(), &settings.namespace);
    gputrace_service::keep_published(
        api.clone(),
        name.clone(),
        watch::Sender::new(spec).subscribe(),
        |published, spec| published.spec == *spec,
        move |_| {
            let (api, name, patch) = (api.clone(), name.clone(), Patch::Apply(object.clone()));
            async move { api.patch(&name, &PatchParams::apply(NAME).force(), &patch).await.map(drop) }
        },
    )
    .await;
}
