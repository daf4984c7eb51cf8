//! Makes a `TrainingRun` for each new workload in the census, and wakes those whose workers have changed.

use std::sync::Arc;
use std::time::Duration;

use futures::channel::mpsc::UnboundedSender;
use futures::{StreamExt, stream};
use gputrace_api::run::TrainingRun;
use kube::api::{Patch, PatchParams};
use kube::runtime::reflector::{ObjectRef, Store};
use kube::{Api, Client};
use tokio::time::timeout;

use super::cached_run::{CachedRun, RunKey};
use super::census::{Census, LatestCensus};
use crate::identity;

const CREATIONS_AT_ONCE: usize = 8;
const CREATION_TIMEOUT: Duration = Duration::from_secs(10);

/// Acts on each census. A run that cannot be made is tried again after the next.
pub async fn keep_discovering(
    client: Client,
    runs: Store<CachedRun>,
    mut latest: LatestCensus,
    wake: UnboundedSender<ObjectRef<CachedRun>>,
) {
    let mut previous = Arc::<Census>::default();
    while runs.wait_until_ready().await.is_ok() && latest.changed().await.is_ok() {
        let census = latest.borrow_and_update().clone().unwrap_or_default();
        for key in census.runs.keys().chain(previous.runs.keys()) {
            if census.runs.get(key) != previous.runs.get(key) {
                // It fails only while the controller stops.
                let _ = wake.unbounded_send(key.reference());
            }
        }
        let new: Vec<_> =
            census.runs.keys().filter(|key| runs.get(&key.reference()).is_none()).cloned().collect();
        stream::iter(new).for_each_concurrent(CREATIONS_AT_ONCE, |key| create(&client, key)).await;
        previous = census;
    }
}

async fn create(client: &Client, key: RunKey) {
    let (api, run) =
        (Api::<TrainingRun>::namespaced(client.clone(), &key.namespace), key.workload.run_name());
    let (params, patch) = (PatchParams::apply(identity::NAME).force(), Patch::Apply(key.manifest()));
    match timeout(CREATION_TIMEOUT, api.patch(&run, &params, &patch)).await {
        Ok(Ok(_)) => {}
        // Its namespace is being deleted.
        Ok(Err(kube::Error::Api(refusal))) if refusal.is_forbidden() || refusal.is_not_found() => {
            tracing::debug!(message = refusal.message, run, "cannot make the run");
        }
        Ok(Err(error)) => tracing::warn!(%error, run, "cannot make the run; trying again"),
        Err(_) => tracing::warn!(run, "the API server is slow to take the run; trying again"),
    }
}
