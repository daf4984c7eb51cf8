//! Keeps a `TrainingRun` for each workload whose pods have a PyTorch process.

mod attempts;
mod context;
mod ending;
mod workloads;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use gputrace_api::agent::{Assignment, since};
use gputrace_api::run::{
    RunState, RunWorkload, TrainingRun, TrainingRunSpec, TrainingRunStatus as Status, Worker,
};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::core::ObjectMeta;
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::watcher;
use kube::{Api, Resource, ResourceExt};
use serde::Deserialize;

use self::attempts::{NodeView, Sighting};
pub use self::context::Context;
use self::workloads::Roots;
use crate::identity;

const TICK: Duration = Duration::from_secs(1);
const STEP: Duration = Duration::from_secs(30);
/// A large run that is starting changes all the time, and each write has all its workers.
const REST_PER_WORKER: Duration = Duration::from_millis(10);
const MAX_TRACES: usize = 20;
const MAX_IMAGES: usize = 8;

/// What is kept in memory of every run. Only one that runs is kept whole.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = TrainingRun)]
struct Head {
    metadata: ObjectMeta,
    spec: TrainingRunSpec,
    #[serde(default)]
    status: HeadStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct HeadStatus {
    state: RunState,
    end_time: Option<Time>,
}

/// A namespace and a workload.
type Key = (String, RunWorkload);

struct Active {
    status: Status,
    /// What the API server has, and since when.
    written: Option<(Status, Instant)>,
}

struct Runs {
    context: Arc<Context>,
    heads: Store<Head>,
    roots: Roots,
    active: HashMap<Key, Active>,
}

pub async fn keep_runs(context: Arc<Context>, keep_for: Duration) {
    let few_to_a_page = watcher::Config::default().page_size(20);
    let heads = gputrace_service::cache(
        gputrace_service::watch(Api::all(context.client.clone()), few_to_a_page),
        |_| {},
    );
    // It fails only while the operator stops.
    let _ = heads.wait_until_ready().await;
    let mut runs = Runs { context, heads, roots: Roots::default(), active: HashMap::new() };
    loop {
        tokio::time::sleep(TICK).await;
        if tokio::time::timeout(STEP, runs.tick(keep_for)).await.is_err() {
            tracing::warn!("the API server is slow to take the runs");
        }
    }
}

impl Runs {
    async fn tick(&mut self, keep_for: Duration) {
        let (mut seen, nodes) = self.look().await;
        for head in self.heads.state() {
            let key = (head.namespace().unwrap_or_default(), head.spec.workload.clone());
            let age = head.status.end_time.as_ref().map(|end| since(end.0, Timestamp::now()));
            if head.name_any() != key.1.run_name() {
                // Someone else made it.
            } else if head.status.state == RunState::Running {
                seen.entry(key).or_default();
            } else if age > Some(keep_for) && !seen.contains_key(&key) {
                let _ = self.api(&key).delete(&head.name_any(), &DeleteParams::default()).await;
            }
        }
        for key in self.active.keys() {
            seen.entry(key.clone()).or_default();
        }
        let traces = self.traces();
        for (key, sighting) in seen {
            if let Err(error) = self.advance(&key, &sighting, &nodes, &traces).await {
                tracing::warn!(%error, run = key.1.run_name(), "cannot update the run; trying again");
            }
        }
    }

    /// What each agent has now, and which nodes said so.
    async fn look(&mut self) -> (HashMap<Key, Sighting>, HashMap<String, NodeView>) {
        let (mut seen, mut nodes, agents) =
            (HashMap::<Key, Sighting>::new(), HashMap::new(), &self.context.agents);
        self.roots.begin_round();
        for node in agents.nodes().names() {
            let (roster, mut assignments) = (agents.roster(&node), Vec::new());
            let mut view = if roster.is_some() { NodeView::Reported } else { NodeView::Silent };
            for (uid, pod) in roster.iter().flat_map(|roster| &roster.pods) {
                let workload = match self.roots.of(&self.context, uid, pod).await {
                    Ok(Some(workload)) => workload,
                    Ok(None) => continue,
                    Err(error) => {
                        // Its workers are not dead only because we cannot tell whose they are.
                        tracing::warn!(%error, pod = pod.name, "cannot find the pod's workload");
                        view = NodeView::Silent;
                        continue;
                    }
                };
                let log = workload.gpu_log(&pod.namespace);
                assignments.extend(
                    (pod.log.as_ref() != Some(&log)).then(|| Assignment { pod_uid: uid.clone(), log }),
                );
                let sighting = seen.entry((pod.namespace.clone(), workload)).or_default();
                for member in &pod.members {
                    let worker =
                        Worker { node: node.clone(), pod: pod.name.clone(), ..member.worker.clone() };
                    if member.is_worker { &mut sighting.workers } else { &mut sighting.others }.push(worker);
                }
            }
            if !assignments.is_empty() {
                // If it fails, the next round still sees the old roster.
                let (agents, node) = (Arc::clone(agents), node.clone());
                tokio::spawn(async move {
                    drop(agents.call::<gputrace_protocol::calls::AssignLogs>(&node, &assignments).await);
                });
            }
            nodes.insert(node, view);
        }
        (seen, nodes)
    }

    /// The requests that stored a trace of each pod, with the time.
    fn traces(&self) -> Traces {
        let mut traces = Traces::new();
        for request in self.context.requests.state().iter().filter(|_| !self.active.is_empty()) {
            for holding in &request.status.nodes {
                for (pod, stored) in holding.pods.iter().filter_map(|pod| Some((pod, holding.stored?))) {
                    let key = (request.namespace().unwrap_or_default(), pod.clone());
                    traces.entry(key).or_default().push((stored, request.name_any()));
                }
            }
        }
        traces
    }

    fn api(&self, (namespace, _): &Key) -> Api<TrainingRun> {
        Api::namespaced(self.context.client.clone(), namespace)
    }

    async fn advance(
        &mut self,
        key: &Key,
        sighting: &Sighting,
        nodes: &HashMap<String, NodeView>,
        traces: &Traces,
    ) -> kube::Result<()> {
        let (api, (namespace, workload), name) = (self.api(key), key, key.1.run_name());
        let head = self.heads.get(&ObjectRef::new(&name).within(namespace));
        if !self.active.contains_key(key) {
            if sighting.workers.is_empty()
                && head.as_ref().is_some_and(|head| head.status.state != RunState::Running)
            {
                return Ok(());
            }
            let stored = api.get_opt(&name).await?.and_then(|run| run.status);
            let written = stored.clone().map(|status| (status, Instant::now()));
            self.active.insert(key.clone(), Active { status: stored.unwrap_or_default(), written });
        }
        let Some(Active { status, written }) = self.active.get_mut(key) else { return Ok(()) };

        let (now, resolver) = (Timestamp::now(), &self.context.resolver);
        let view = |node: &str| nodes.get(node).copied().unwrap_or(NodeView::Gone);
        let pod =
            |worker: &Worker| resolver.pod(namespace, &worker.pod).filter(|pod| ending::is_home(pod, worker));
        let world = ending::World { node: &view, pod: &pod, now };
        attempts::observe(status, sighting, &world);
        if attempts::is_in_doubt(status) {
            let state = workloads::state(&self.context, namespace, workload).await?;
            attempts::conclude(status, &state, !sighting.others.is_empty(), &world);
        }
        attempts::sum_up(status);
        annotate(status, namespace, &world, traces);

        let rest = REST_PER_WORKER * status.worker_count.try_into().unwrap_or(0);
        let is_due = |(old, at): &(Status, Instant)| {
            at.elapsed() >= rest && (old != status || (head.is_none() && at.elapsed() > STEP))
        };
        if written.as_ref().is_none_or(is_due) {
            let (mut run, params) = (
                TrainingRun::new(&name, TrainingRunSpec { workload: workload.clone() }),
                PatchParams::apply(identity::NAME).force(),
            );
            if head.is_none() {
                match api.patch(&name, &params, &Patch::Apply(&run)).await {
                    // Its namespace is being deleted.
                    Err(kube::Error::Api(refusal)) if refusal.is_forbidden() || refusal.is_not_found() => {
                        tracing::debug!(message = refusal.message, "cannot make a run");
                        self.active.remove(key);
                        return Ok(());
                    }
                    made => drop(made?),
                }
            }
            run.status = Some(status.clone());
            api.patch_status(&name, &params, &Patch::Apply(&run)).await?;
            *written = Some((status.clone(), Instant::now()));
        }
        if status.state != RunState::Running && written.as_ref().is_some_and(|(old, _)| old == status) {
            self.active.remove(key);
        }
        Ok(())
    }
}

type Traces = BTreeMap<(String, String), Vec<(Timestamp, String)>>;

/// Adds the images and the traces of the latest attempt's pods.
fn annotate(status: &mut Status, namespace: &str, world: &ending::World<'_>, traces: &Traces) {
    let (mut seen, mut found) = (HashSet::new(), Vec::new());
    let workers = status.attempts.last().into_iter().flat_map(|attempt| &attempt.workers);
    for worker in workers.filter(|worker| seen.insert((&worker.pod, &worker.container))) {
        if let Some(image) = (world.pod)(worker).and_then(|pod| pod.image(&worker.container))
            && status.images.len() < MAX_IMAGES
            && !status.images.contains(&image)
        {
            status.images.push(image);
        }
        let of_pod = traces.get(&(namespace.to_owned(), worker.pod.clone())).into_iter().flatten();
        found.extend(
            of_pod.filter(|(stored, _)| worker.start_time.as_ref().is_some_and(|start| start.0 <= *stored)),
        );
    }
    found.sort();
    let mut named = HashSet::new();
    found.retain(|(_, name)| named.insert(name));
    // A request that is deleted stays listed, since its traces can outlive it.
    for (_, name) in &found[found.len().saturating_sub(MAX_TRACES)..] {
        if !status.traces.contains(name) {
            status.traces.push(name.clone());
        }
    }
    status.traces.drain(..status.traces.len().saturating_sub(MAX_TRACES));
}
