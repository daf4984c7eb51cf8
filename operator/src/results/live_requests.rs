//! The requests that a namespace has at this moment, by the API server's own word.

use std::time::Duration;

use anyhow::Context;
use gputrace_api::GpuTraceRequest;
use kube::api::ListParams;
use kube::core::{ObjectMeta, PartialObjectMeta};
use kube::{Api, Client};

const LIST_TIMEOUT: Duration = Duration::from_secs(20);

/// Lists a namespace's requests with a consistent read, which unlike a cache cannot be stale.
pub async fn live_requests(client: &Client, namespace: &str) -> anyhow::Result<Vec<ObjectMeta>> {
    let api = Api::<PartialObjectMeta<GpuTraceRequest>>::namespaced(client.clone(), namespace);
    let list =
        async { anyhow::Ok(tokio::time::timeout(LIST_TIMEOUT, api.list(&ListParams::default())).await??) };
    let listed = list.await.context("The operator cannot list the namespace's requests")?;
    Ok(listed.into_iter().map(|request| request.metadata).collect())
}
