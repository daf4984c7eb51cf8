//! The census: every agent's live processes, grouped by the workload that they belong to.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use gputrace_protocol::{Assignment, Worker};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::cached_run::RunKey;
use super::observations::{LiveWorkers, NodeView};
use crate::agents::Agents;
use crate::target::{Resolver, TopOwners};

const CENSUS_TIMEOUT: Duration = Duration::from_secs(30);
/// A large job that starts changes a roster on each of its nodes. One census takes many in.
const MIN_INTERVAL: Duration = Duration::from_millis(500);
/// With no change, a census still keeps the links open, and has failed steps tried again.
const MAX_INTERVAL: Duration = Duration::from_secs(10);

/// The latest census. There is none until the first is taken.
pub type LatestCensus = watch::Receiver<Option<Arc<Census>>>;

#[derive(Default)]
pub struct Census {
    pub runs: HashMap<RunKey, LiveWorkers>,
    pub nodes: HashMap<String, NodeView>,
    /// By node, the pods whose agent does not yet know their GPU log.
    pub unassigned_logs: HashMap<String, Vec<Assignment>>,
    /// A pod's workload is not known yet. No roster changes when it becomes known.
    has_unknown_pods: bool,
}

impl Census {
    pub fn node(&self, name: &str) -> NodeView {
        self.nodes.get(name).copied().unwrap_or(NodeView::Gone)
    }
}

/// Takes a census whenever a roster or the set of nodes has changed, and publishes it.
pub async fn keep_taking(
    agents: Arc<Agents>,
    resolver: Arc<Resolver>,
    publish: watch::Sender<Option<Arc<Census>>>,
) {
    let mut owners = TopOwners::default();
    loop {
        let Ok(census) = timeout(CENSUS_TIMEOUT, take(&agents, &resolver, &mut owners)).await else {
            tracing::warn!("the API server is slow to give the pods' owners");
            continue;
        };
        let is_complete = !census.has_unknown_pods;
        publish.send_replace(Some(Arc::new(census)));
        sleep(MIN_INTERVAL).await;
        let _ =
            timeout(if is_complete { MAX_INTERVAL } else { MIN_INTERVAL }, agents.rosters_changed()).await;
    }
}

async fn take(agents: &Agents, resolver: &Resolver, owners: &mut TopOwners) -> Census {
    let mut census = Census::default();
    let mut nodes = agents.nodes().names();
    // So that two censuses of the same workers are equal.
    nodes.sort();
    for node in nodes {
        let roster = agents.roster(&node);
        let mut view = if roster.is_some() { NodeView::Reported } else { NodeView::Silent };
        for (uid, pod) in roster.iter().flat_map(|roster| &roster.pods) {
            let workload =
                owners.of_pod(resolver, &pod.namespace, &pod.name, uid).await.unwrap_or_else(|error| {
                    // Its workers are not dead only because we cannot tell whose they are.
                    tracing::warn!(%error, pod = pod.name, "cannot find the pod's workload");
                    view = NodeView::Silent;
                    None
                });
            let Some(workload) = workload else {
                census.has_unknown_pods = true;
                continue;
            };
            let log = workload.gpu_log(&pod.namespace);
            if pod.log.as_ref() != Some(&log) {
                census
                    .unassigned_logs
                    .entry(node.clone())
                    .or_default()
                    .push(Assignment { pod_uid: uid.clone(), log });
            }
            let live = census.runs.entry(RunKey { namespace: pod.namespace.clone(), workload }).or_default();
            for member in &pod.members {
                let worker = Worker { node: node.clone(), pod: pod.name.clone(), ..member.worker.clone() };
                if member.is_worker { &mut live.workers } else { &mut live.launchers }.push(worker);
            }
        }
        census.nodes.insert(node, view);
    }
    owners.forget_unused();
    census
}
