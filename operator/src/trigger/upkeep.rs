//! Writes each trigger's status, and deletes its requests beyond `keep`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gputrace_api::trigger::{DEFAULT_KEEP, TRIGGER_LABEL};
use gputrace_api::{GpuTraceRequest, GpuTraceTrigger};
use gputrace_protocol::storage::is_automatic;
use jiff::Timestamp;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::runtime::reflector::Store;
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::board::Board;
use super::reviewer::Reviewer;
use super::rule::BUILT_IN;
use super::status::status_of;
use crate::cached_request::CachedRequest;
use crate::identity;
use crate::policy::Policy;

const INTERVAL: Duration = Duration::from_secs(1);
/// A new leader needs this long to hear from the agents. Until then it knows less than the statuses do.
const WARM_UP: Duration = Duration::from_secs(10);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Upkeep {
    pub client: Client,
    pub triggers: Store<GpuTraceTrigger>,
    pub requests: Store<CachedRequest>,
    pub reviewer: Arc<Reviewer>,
    pub board: Arc<Board>,
    pub policy: Policy,
}

impl Upkeep {
    pub async fn run(self) {
        let began = Instant::now();
        loop {
            sleep(INTERVAL).await;
            let is_warm = began.elapsed() >= WARM_UP;
            self.write_statuses(is_warm).await;
            if is_warm && self.reviewer.is_ready() {
                self.delete_surplus().await;
            }
        }
    }

    async fn write_statuses(&self, is_warm: bool) {
        let triggers = self.triggers.state();
        let firings =
            self.board.firings(|uid| triggers.iter().any(|trigger| trigger.uid().as_deref() == Some(uid)));
        for trigger in triggers {
            let (namespace, name) = (trigger.namespace().unwrap_or_default(), trigger.name_any());
            let refusal = self.policy.check(&namespace, &trigger.spec.template()).err();
            let firing = trigger.uid().and_then(|uid| firings.get(&uid));
            let status = status_of(&trigger, &self.board.runs(&namespace), firing, refusal, Timestamp::now());
            let is_current = trigger.status.as_ref().is_some_and(|old| {
                *old == status || !is_warm && old.observed_generation == status.observed_generation
            });
            if is_current {
                continue;
            }
            let patch = Patch::Apply(json!({
                "apiVersion": GpuTraceTrigger::api_version(&()),
                "kind": GpuTraceTrigger::kind(&()),
                "metadata": {"name": name, "uid": trigger.uid()},
                "status": status,
            }));
            let (api, params) = (
                Api::<GpuTraceTrigger>::namespaced(self.client.clone(), &namespace),
                PatchParams::apply(identity::NAME).force(),
            );
            attempt("write a trigger's status", api.patch_status(&name, &params, &patch)).await;
        }
    }

    async fn delete_surplus(&self) {
        let is_finished = |request: &CachedRequest| {
            request.status.phase.is_finished() && request.metadata.name.as_deref().is_some_and(is_automatic)
        };
        let mut by_trigger = HashMap::<_, Vec<_>>::new();
        for request in self.requests.state_filter(is_finished) {
            if let Some(key) = request.namespace().zip(request.labels().get(TRIGGER_LABEL).cloned()) {
                by_trigger.entry(key).or_default().push(request);
            }
        }
        for ((namespace, trigger), mut requests) in by_trigger {
            // Kubernetes deletes the requests of a trigger that is gone.
            let keep = self.reviewer.rule(&namespace, &trigger).map(|rule| rule.keep);
            let Some(keep) = keep.or((trigger == BUILT_IN).then_some(DEFAULT_KEEP)) else { continue };
            if requests.len() <= keep {
                continue;
            }
            requests.sort_by_cached_key(|request| (request.creation_timestamp(), request.name_any()));
            let (runs, api) = (
                self.board.runs(&namespace),
                Api::<GpuTraceRequest>::namespaced(self.client.clone(), &namespace),
            );
            for request in &requests[..requests.len() - keep] {
                let name = request.name_any();
                if !runs.values().any(|notes| notes.needed.contains(&name)) {
                    let this_one = DeleteParams::default()
                        .preconditions(Preconditions { uid: request.uid(), resource_version: None });
                    attempt("delete a trigger's old request", api.delete(&name, &this_one)).await;
                }
            }
        }
    }
}

/// Makes a call that the next round makes again if it fails.
async fn attempt<T>(what: &str, call: impl Future<Output = kube::Result<T>>) {
    match timeout(CALL_TIMEOUT, call).await {
        Ok(Ok(_)) => {}
        Ok(Err(kube::Error::Api(refusal))) if refusal.is_not_found() || refusal.is_conflict() => {}
        Ok(Err(error)) => tracing::warn!(%error, "cannot {what}; trying again"),
        Err(_) => tracing::warn!("the API server is slow to {what}; trying again"),
    }
}
