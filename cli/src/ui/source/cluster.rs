//! Each page's model, from the cluster.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use anyhow::Context;
use gputrace_analysis::Report;
use gputrace_api::run::{RunState, TrainingRun};
use gputrace_api::{GpuNode, GpuTraceRequest, GpuTraceRequestSpec, Mode, Target, Workload};
use gputrace_protocol::storage::Place;
use k8s_openapi::NamespaceResourceScope;
use kube::api::PostParams;
use kube::{Api, Resource, ResourceExt};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;

use crate::client::cluster::{Cluster, call, newest_first};
use crate::client::gateway::{Gateway, file_route};
use crate::client::new_request::{TTL_SECONDS, create, new_name};
use crate::client::refusal::Refusal;
use crate::output::explain;
use crate::target;
use crate::ui::history::History;
use crate::ui::models::{Listing, NodesModel, RunModel, RunRow};
use crate::ui::query::Query;

const MAX_ROWS: usize = 300;
/// The most namespaces whose live figures the list of runs asks for.
const MAX_LIVE_NAMESPACES: usize = 8;

pub struct ClusterSource {
    cluster: Cluster,
    /// The namespace that the user named, with which lists then begin.
    first_namespace: Option<String>,
    gateways: Mutex<HashMap<String, Arc<Gateway>>>,
    /// The latest reports, by what tells them apart.
    pub(super) reports: Mutex<VecDeque<(String, Arc<Report>)>>,
    pub(super) inspection: Mutex<Option<(String, Arc<gputrace_inspect::Report>)>>,
    history: Mutex<History>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct TraceForm {
    ranks: String,
    duration: String,
    iterations: Option<u32>,
}

/// What a button of the form does: create a request of one mode, or only check a trace and show it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Submission {
    Trace,
    Inspect,
    Preview,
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
        items.retain(|item: &K| item.name_any().contains(query.name.trim()) && keep(item));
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
        let own = target_of(&run);
        requests.retain(|request| {
            let Target { pod, workload, .. } = &request.spec.target;
            status.traces.contains(&request.name_any())
                || workload.as_ref().is_some_and(|workload| workload.name == name)
                || ((pod, workload) == (&own.pod, &own.workload)
                    && request.creation_timestamp() >= run.creation_timestamp())
        });
        Ok(RunModel { run, live, workers, live_error, history, steps, requests })
    }

    /// Makes a request for a run from the form, and submits it.
    pub async fn request(
        &self,
        namespace: &str,
        name: &str,
        form: &TraceForm,
        submission: Submission,
    ) -> anyhow::Result<GpuTraceRequest> {
        let is_preview = submission == Submission::Preview;
        let bad = |field: &str, why: &str| Refusal::new(400, format!("{field}: {why}"));
        let mut target = target_of(&call(self.api(namespace).get(name)).await?);
        if !form.ranks.trim().is_empty() {
            target.ranks = target::ranks(&form.ranks).map_err(|why| bad("Ranks", &why))?.0;
        }
        let duration = Some(form.duration.trim())
            .filter(|text| !text.is_empty())
            .map(target::duration)
            .transpose()
            .map_err(|why| bad("Duration", why))?;
        let name = new_name(target.subject().context("the run has no workload")?);
        let ttl_seconds_after_finished = (!is_preview).then_some(TTL_SECONDS);
        let mode = if submission == Submission::Inspect { Mode::Inspect } else { Mode::Trace };
        let spec = GpuTraceRequestSpec {
            target,
            mode,
            duration,
            iterations: form.iterations.filter(|_| mode.is_trace()),
            ttl_seconds_after_finished,
            ..GpuTraceRequestSpec::default()
        };
        let mut request = GpuTraceRequest::new(&name, spec);
        request.metadata.namespace = Some(namespace.into());
        let (api, dry_run) = (self.api(namespace), PostParams { dry_run: true, ..PostParams::default() });
        let created = if is_preview {
            call(api.create(&dry_run, &request)).await
        } else {
            create(&api, &request).await
        };
        match created {
            // A viewer may still take a manifest to Git.
            Err(error) if !(is_preview && Refusal::code_of(&error) == Some(403)) => Err(error),
            _ => Ok(request),
        }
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

/// The target for a run. It names the workload, whose name unlike the run's is the same in Git.
fn target_of(run: &TrainingRun) -> Target {
    let workload = &run.spec.workload;
    if workload.kind == "Pod" {
        return Target { pod: Some(workload.name.clone()), ..Target::default() };
    }
    Target {
        workload: Some(Workload { kind: workload.kind.clone(), name: workload.name.clone() }),
        ..Target::default()
    }
}
