//! The wiring of the runs: the census, and the three tasks that act on it.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::channel::mpsc;
use gputrace_service::Tasks;
use kube::runtime::reflector::{self, Store};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client};
use tokio::sync::watch;

use super::cached_run::CachedRun;
use super::controller::RunController;
use super::metrics::RunMetrics;
use super::watching::Watcher;
use super::{census, discovery, gpu_logs};
use crate::agents::Agents;
use crate::cached_request::CachedRequest;
use crate::target::Resolver;
use crate::trigger::FollowUp;

/// Few, since each run may be a megabyte.
const RUNS_PER_PAGE: u32 = 20;

pub struct Dependencies {
    pub client: Client,
    pub agents: Arc<Agents>,
    pub resolver: Arc<Resolver>,
    pub requests: Store<CachedRequest>,
    /// How long a run stays after its end.
    pub keep_for: Duration,
    pub follow_up: FollowUp,
    pub metrics: RunMetrics,
}

/// Starts the tasks that keep the runs.
pub fn start(uses: Dependencies, tasks: &mut Tasks) {
    let Dependencies { client, agents, resolver, requests, keep_for, follow_up, metrics } = uses;
    let (publish, census) = watch::channel(None);
    tasks.spawn(
        "the census of workers",
        census::keep_taking(Arc::clone(&agents), Arc::clone(&resolver), publish),
    );
    tasks.spawn("the assignment of GPU logs", gpu_logs::keep_assigning(Arc::clone(&agents), census.clone()));

    let ((runs, writer), (wake, woken)) = (reflector::store(), mpsc::unbounded());
    tasks.spawn(
        "the discovery of runs",
        discovery::keep_discovering(client.clone(), runs.clone(), census.clone(), wake),
    );

    let config = watcher::Config::default().page_size(RUNS_PER_PAGE);
    let changes = gputrace_service::watch(Api::<CachedRun>::all(client.clone()), config)
        .map(Ok)
        .reflect(writer)
        .applied_objects();
    let watcher = Watcher { agents, resolver, requests, reviewer: Arc::clone(&follow_up.reviewer), metrics };
    let controller = RunController::new(client, census, keep_for, watcher, follow_up);
    tasks.spawn("the run controller", controller.run(changes, runs, woken));
}
