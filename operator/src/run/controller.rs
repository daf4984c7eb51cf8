//! The controller that writes each run's status, and deletes a run some time after its end.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::channel::mpsc::UnboundedReceiver;
use futures::{Stream, StreamExt, future};
use gputrace_api::progress::Capture;
use gputrace_api::run::{RunState, TrainingRun, TrainingRunStatus as Status};
use gputrace_protocol::{Worker, since};
use jiff::Timestamp;
use kube::api::{DeleteParams, Preconditions};
use kube::runtime::controller::{self, Action};
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::{Controller, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::active_run::ActiveRun;
use super::cached_run::{CachedRun, RunKey};
use super::census::{Census, LatestCensus};
use super::listing;
use super::observations::{ClusterView, LiveWorkers};
use super::watching::Watcher;
use super::{annotations, attempts, ending, workloads};
use crate::cached_request::CachedRequest;
use crate::target::Resolver;
use crate::trigger::FollowUp;

const CONCURRENCY: u16 = 8;
const RECONCILE_TIMEOUT: Duration = Duration::from_secs(30);
/// How often a running run looks at its pods, its nodes and the requests, whose changes do not wake it.
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);
/// The longest that a run which has ended waits before its age is checked again.
const MAX_EXPIRY_WAIT: Duration = Duration::from_hours(1);

pub struct RunController {
    client: Client,
    resolver: Arc<Resolver>,
    requests: Store<CachedRequest>,
    census: LatestCensus,
    keep_for: Duration,
    watcher: Watcher,
    follow_up: FollowUp,
    /// Each is used by one reconcile at a time, and outlives one that fails or times out.
    active: Mutex<HashMap<RunKey, Arc<tokio::sync::Mutex<ActiveRun>>>>,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Api(#[from] kube::Error),
    #[error("the API server did not answer in time")]
    Timeout,
}

impl RunController {
    pub fn new(
        client: Client,
        census: LatestCensus,
        keep_for: Duration,
        watcher: Watcher,
        follow_up: FollowUp,
    ) -> Self {
        let (resolver, requests) = (Arc::clone(&watcher.resolver), watcher.requests.clone());
        Self { client, resolver, requests, census, keep_for, watcher, follow_up, active: Mutex::default() }
    }

    /// Reconciles each run when it changes, when `woken` names it, and when it has asked to be.
    pub async fn run(
        self,
        changes: impl Stream<Item = watcher::Result<CachedRun>> + Send + 'static,
        runs: Store<CachedRun>,
        woken: UnboundedReceiver<ObjectRef<CachedRun>>,
    ) {
        let this = Arc::new(self);
        let reconcile = |run: Arc<CachedRun>, this: Arc<Self>| async move {
            timeout(RECONCILE_TIMEOUT, this.reconcile(&run))
                .await
                .map_err(|_| Error::Timeout)?
                .map_err(Error::from)
        };
        let retry = |run: Arc<CachedRun>, error: &Error, _| {
            tracing::warn!(%error, run = run.name_any(), "cannot update the run; trying again");
            Action::requeue(REVIEW_INTERVAL)
        };
        Controller::for_stream(changes, runs.clone())
            .with_config(controller::Config::default().concurrency(CONCURRENCY))
            .reconcile_on(woken)
            .run(reconcile, retry, Arc::clone(&this))
            .for_each(|result| {
                if let Err(controller::Error::ObjectNotFound(_)) = result {
                    this.forget_deleted(&runs);
                }
                future::ready(())
            })
            .await;
    }

    /// Forgets the deleted runs, but for those that will be made again because they still have processes.
    fn forget_deleted(&self, runs: &Store<CachedRun>) {
        let census = self.census.borrow().clone().unwrap_or_default();
        let is_gone =
            |key: &RunKey, _: &mut _| !census.runs.contains_key(key) && runs.get(&key.reference()).is_none();
        for (key, _) in self.active.lock().extract_if(is_gone) {
            self.watcher.reviewer.forget(&key.namespace, &key.workload.run_name());
        }
    }

    async fn reconcile(&self, run: &CachedRun) -> kube::Result<Action> {
        let Some(key) = run.key() else { return Ok(Action::await_change()) };
        let Some(census) = self.census.borrow().clone() else { return Ok(Action::requeue(REVIEW_INTERVAL)) };
        let (api, live) = (Api::namespaced(self.client.clone(), &key.namespace), census.runs.get(&key));
        let known = self.active.lock().get(&key).cloned();
        let active = match known {
            Some(active) => active,
            None if run.status.is_open() || live.is_some_and(|live| !live.workers.is_empty()) => {
                let Some(stored) = api.get_opt(&run.name_any()).await? else {
                    return Ok(Action::await_change());
                };
                Arc::clone(
                    self.active.lock().entry(key.clone()).or_insert(Arc::new(ActiveRun::of(stored).into())),
                )
            }
            // A launcher runs, and the census wakes the run when it ends or starts workers.
            None if live.is_some() => return Ok(Action::await_change()),
            None => return self.expire(&api, run).await,
        };
        let mut active = active.lock().await;
        self.observe(&key, &mut active, &census).await?;
        let mut is_written = active.write_if_due(&api, &key, run.uid()).await?;
        let is_settled = |status: &Status| status.captures.iter().all(Capture::is_settled);
        if !is_settled(&active.status) && active.has_written_captures() {
            self.follow_up.advance(&run.object_ref(&()), &mut active.status).await?;
            is_written = active.write_if_due(&api, &key, run.uid()).await?;
        }
        if is_written && active.status.state != RunState::Running && is_settled(&active.status) {
            self.active.lock().remove(&key);
        }
        Ok(Action::requeue(REVIEW_INTERVAL))
    }

    /// Brings a run's status in memory up to date.
    async fn observe(&self, key: &RunKey, active: &mut ActiveRun, census: &Census) -> kube::Result<()> {
        let (nobody, status) = (LiveWorkers::default(), &mut active.status);
        let live = census.runs.get(key).unwrap_or(&nobody);
        let pod = |worker: &Worker| {
            self.resolver.pod(&key.namespace, &worker.pod).filter(|pod| ending::ran_in(worker, pod))
        };
        let cluster = ClusterView { node: &|name| census.node(name), pod: &pod, now: Timestamp::now() };
        attempts::observe(status, live, &cluster);
        if attempts::is_in_doubt(status) {
            let workload = workloads::state(&self.resolver, &key.namespace, &key.workload).await?;
            attempts::conclude(status, &workload, live, &cluster);
        }
        listing::sum_up(status, active.inherited);
        annotations::add_images(status, &cluster);
        let is_here = |request: &CachedRequest| request.metadata.namespace.as_ref() == Some(&key.namespace);
        annotations::add_traces(status, &self.requests.state_filter(is_here));
        self.watcher.observe(key, &mut active.watched, status, Timestamp::now());
        Ok(())
    }

    /// Deletes a run that ended long enough ago, or says when to look again.
    async fn expire(&self, api: &Api<TrainingRun>, run: &CachedRun) -> kube::Result<Action> {
        let Some(end) = &run.status.end_time else { return Ok(Action::await_change()) };
        if let Some(left) = self.keep_for.checked_sub(since(end.0, Timestamp::now())) {
            return Ok(Action::requeue(left.clamp(REVIEW_INTERVAL, MAX_EXPIRY_WAIT)));
        }
        let this_one = Preconditions { uid: run.uid(), resource_version: None };
        match api.delete(&run.name_any(), &DeleteParams::default().preconditions(this_one)).await {
            Err(kube::Error::Api(refusal)) if refusal.is_not_found() => Ok(Action::await_change()),
            deleted => deleted.map(|_| Action::await_change()),
        }
    }
}
