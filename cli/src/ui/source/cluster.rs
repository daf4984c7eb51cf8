//! Each page's model, from the cluster.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use gputrace_analysis::Report;
use gputrace_api::run::{RunState, TrainingRun};
use gputrace_api::{GpuNode, GpuTraceRequest, Target, Workload};
use gputrace_protocol::storage::Place;
use k8s_openapi::NamespaceResourceScope;
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;

use super::run_requests::is_of_run;
use crate::client::cluster::{Cluster, call, newest_first};
use crate::client::gateway::{Gateway, file_route};
use crate::client::refusal::Refusal;
use crate::client::rights::Right;
use crate::output::explain;
use crate::ui::history::History;
use crate::ui::models::{Listing, NodesModel, Rights, RunModel, RunRow};
use crate::ui::query::Query;

const MAX_ROWS: usize = 300;
/// The most namespaces whose live figures the list of runs asks for.
const MAX_LIVE_NAMESPACES: usize = 8;
const RIGHTS_KEPT_FOR: Duration = Duration::from_secs(5);

pub struct ClusterSource {
    cluster: Cluster,
    /// The namespace that the user named, with which lists then begin.
    first_namespace: Option<String>,
    gateways: Mutex<HashMap<String, Arc<Gateway>>>,
    /// The latest reports, by what tells them apart.
    pub(super) reports: Mutex<VecDeque<(String, Arc<Report>)>>,
    pub(super) inspection: Mutex<Option<(String, Arc<gputrace_inspect::Report>)>>,
    /// The run of each request that was shown, by the request's uid.
    pub(super) runs_of_requests: Mutex<HashMap<String, String>>,
    /// By namespace, with the time at which they were asked for.
    rights: Mutex<HashMap<String, (Instant, Rights)>>,
    history: Mutex<History>,
}

/// Splits a result into the two fields that a model has for it.
pub(super) fn split<T>(result: anyhow::Result<T>) -> (Option<T>, Option<String>) {
    result.map_or_else(|error| (None, Some(explain(&error))), |value| (Some(value), None))
}

impl ClusterSource {
    pub fn new(cluster: Cluster, first_namespace: Option<String>) -> Self {
        Self {
            cluster,
            first_namespace,
            gateways: Mutex::default(),
            reports: Mutex::default(),
            inspection: Mutex::default(),
            runs_of_requests: Mutex::default(),
            rights: Mutex::default(),
            history: Mutex::default(),
        }
    }

    pub async fn close(&self) {
        for gateway in self.gateways.lock().await.values() {
            gateway.close().await;
        }
    }

    pub(super) fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(
        &self,
        namespace: &str,
    ) -> Api<K> {
        Api::namespaced(self.cluster.client.clone(), namespace)
    }

    /// The gateway for a namespace. One whose operator's namespace was only guessed is looked for again.
    pub(super) async fn gateway(&self, namespace: &str) -> Arc<Gateway> {
        let mut gateways = self.gateways.lock().await;
        if let Some(gateway) = gateways.get(namespace).filter(|gateway| !gateway.is_guessed) {
            return Arc::clone(gateway);
        }
        let found =
            Arc::new(Gateway::find(&Cluster { namespace: namespace.into(), ..self.cluster.clone() }).await);
        let kept = gateways.entry(namespace.into()).or_insert_with(|| Arc::clone(&found));
        if !found.is_guessed {
            *kept = found;
        }
        Arc::clone(kept)
    }

    /// What the user may do in a namespace. A right that cannot be checked is offered, and its use then says why it fails.
    pub(super) async fn rights(&self, namespace: &str) -> Rights {
        let known = self.rights.lock().await.get(namespace).copied();
        if let Some((_, rights)) = known.filter(|(asked, _)| asked.elapsed() < RIGHTS_KEPT_FOR) {
            return rights;
        }
        let holds = async |right: Right| right.is_held(&self.cluster.client, namespace).await.unwrap_or(true);
        let (may_trace, may_download) = tokio::join!(holds(Right::Trace), holds(Right::Download));
        let rights = Rights { may_trace, may_download };
        self.rights.lock().await.insert(namespace.into(), (Instant::now(), rights));
        rights
    }

    /// Lists the newest objects that match: of all namespaces if the user may see them and has named none,
    /// and otherwise of one.
    async fn list<K>(&self, query: &Query, keep: impl Fn(&K) -> bool) -> anyhow::Result<Listing<K>>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>
            + Clone
            + DeserializeOwned
            + std::fmt::Debug,
    {
        let own = &self.cluster.namespace;
        let mut namespace =
            query.namespace.clone().or_else(|| self.first_namespace.clone()).unwrap_or_default();
        let api =
            if namespace.is_empty() { Api::all(self.cluster.client.clone()) } else { self.api(&namespace) };
        let mut items = match newest_first(&api, None).await {
            Err(error) if namespace.is_empty() && Refusal::code_of(&error) == Some(403) => {
                namespace.clone_from(own);
                newest_first(&self.api(own), None).await?
            }
            listed => listed?,
        };
        items.retain(|item: &K| item.name_any().contains(&query.name) && keep(item));
        let total = items.len();
        items.truncate(MAX_ROWS);
        Ok(Listing { namespace, total, items })
    }

    pub async fn runs(&self, query: &Query) -> anyhow::Result<Listing<RunRow>> {
        let has_status = |run: &TrainingRun| {
            query.status.is_empty()
                || run.status.as_ref().is_some_and(|s| {
                    s.state.to_string() == query.status
                        || s.progress
                            .as_ref()
                            .is_some_and(|progress| progress.state.to_string() == query.status)
                })
        };
        let Listing { namespace, total, items } = self.list(query, has_status).await?;
        let is_on_gpus = |run: &&TrainingRun| {
            run.status.as_ref().is_some_and(|s| s.state == RunState::Running && s.gpu_count > 0)
        };
        let busy: BTreeSet<_> = items.iter().filter(is_on_gpus).filter_map(ResourceExt::namespace).collect();
        let mut figures = HashMap::new();
        for namespace in busy.into_iter().take(MAX_LIVE_NAMESPACES) {
            let live = self.gateway(&namespace).await.live(&Target::default()).await;
            figures.insert(namespace, live.unwrap_or_default());
        }
        let row = |mut run: TrainingRun| {
            let attempts =
                run.status.as_mut().map(|status| std::mem::take(&mut status.attempts)).unwrap_or_default();
            let own: HashSet<_> = attempts
                .last()
                .into_iter()
                .flat_map(|last| &last.workers)
                .map(|w| (&w.node, &w.id))
                .collect();
            let workers =
                figures.get(&run.namespace().unwrap_or_default()).into_iter().flat_map(|live| &live.workers);
            let shares = workers
                .filter(|live| own.contains(&(&live.worker.node, &live.worker.id)))
                .flat_map(|live| &live.gpu_shares);
            let (sum, count) = shares
                .filter_map(|gpu| gpu.utilization_percent)
                .fold((0, 0), |(sum, count), percent| (sum + percent, count + 1));
            RunRow { gpu_utilization_percent: u32::checked_div(sum, count), run }
        };
        Ok(Listing { namespace, total, items: items.into_iter().map(row).collect() })
    }

    pub async fn requests(&self, query: &Query) -> anyhow::Result<Listing<GpuTraceRequest>> {
        let mut listing = self.list::<GpuTraceRequest>(query, |_| true).await?;
        listing
            .items
            .iter_mut()
            .filter_map(|request| request.status.as_mut())
            .for_each(|status| status.nodes.clear());
        Ok(listing)
    }

    pub async fn run(&self, namespace: &str, name: &str, query: &Query) -> anyhow::Result<RunModel> {
        let mut run: TrainingRun = call(self.api(namespace).get(name)).await?;
        run.metadata.managed_fields = None;
        let status = run.status.clone().unwrap_or_default();
        let (mut live, mut workers, mut live_error, mut steps) = (None, None, None, None);
        if status.state == RunState::Running {
            let target = Target {
                workload: Some(Workload { kind: "TrainingRun".into(), name: name.into() }),
                ..Target::default()
            };
            let gateway = self.gateway(namespace).await;
            let figures = async {
                if status.unlisted_workers() > 0 {
                    (workers, live_error) = split(gateway.workers(&target, query.page).await);
                } else {
                    (live, live_error) = split(gateway.live(&target).await);
                }
            };
            steps = tokio::join!(figures, gateway.steps(&target)).1.ok();
        }
        let figures =
            live.as_ref().map(|live| &live.workers[..]).or(workers.as_ref().map(|page| &page.nodes[..]));
        let history = self.history.lock().await.record(&run.uid().unwrap_or_default(), figures);
        let query = Query { namespace: Some(namespace.into()), ..Query::default() };
        let mut requests = self.requests(&query).await?.items;
        let others: Vec<_> = requests
            .extract_if(.., |request| !is_of_run(request, &run))
            .map(|request| request.name_any())
            .collect();
        if let Some(status) = &mut run.status {
            // A later request has taken the name, so a link would lead to another run's trace.
            status.traces.retain(|name| !others.contains(name));
        }
        Ok(RunModel {
            run,
            live,
            workers,
            live_error,
            history,
            steps,
            requests,
            rights: self.rights(namespace).await,
        })
    }

    pub async fn gpu_log(&self, namespace: &str, name: &str, node: &str) -> anyhow::Result<Vec<u8>> {
        let run: TrainingRun = call(self.api(namespace).get(name)).await?;
        self.gateway(namespace)
            .await
            .bytes(&file_route(&run.spec.workload.gpu_log(namespace), &Place::Node(node.into()))?)
            .await
    }

    pub async fn nodes(&self, query: &Query) -> anyhow::Result<NodesModel> {
        let namespace = query
            .namespace
            .clone()
            .filter(|name| !name.is_empty())
            .unwrap_or_else(|| self.cluster.namespace.clone());
        let mut nodes = newest_first(&Api::<GpuNode>::all(self.cluster.client.clone()), None).await?;
        nodes.sort_by_key(ResourceExt::name_any);
        let (live, live_error) = split(self.gateway(&namespace).await.live_on_all_nodes().await);
        Ok(NodesModel { namespace, nodes, live, live_error })
    }
}
