//! Follows a run's steps: it keeps their history, has the triggers look at it, and updates the run's progress.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use gputrace_api::run::{Attempt, RunState, TrainingRunStatus as Status};
use jiff::Timestamp;
use kube::runtime::reflector::{ObjectRef, Store};

use super::cached_run::RunKey;
use super::figures::{Counted, Outcomes};
use super::metrics::RunMetrics;
use crate::agents::Agents;
use crate::cached_request::CachedRequest;
use crate::pace::{self, History};
use crate::target::{Pod, Resolver};
use crate::trigger::{self, Reviewer, RunView};

pub struct Watcher {
    pub agents: Arc<Agents>,
    pub resolver: Arc<Resolver>,
    pub requests: Store<CachedRequest>,
    pub reviewer: Arc<Reviewer>,
    pub metrics: RunMetrics,
}

/// What is kept in memory of one run's steps.
#[derive(Default)]
pub struct Watched {
    history: Option<History>,
    counted: Counted,
}

impl Watcher {
    pub fn observe(&self, key: &RunKey, watched: &mut Watched, status: &mut Status, now: Timestamp) {
        let (namespace, name) = (key.namespace.as_str(), &key.workload.run_name());
        watched.counted.begin(|| self.outcomes(namespace, status));
        let running = status.attempts.last().filter(|attempt| attempt.state == RunState::Running);
        let history = if let Some(attempt) = running {
            watched.history.take_if(|history| history.attempt != attempt.number);
            let resume = || History::resume(status.progress.as_ref(), attempt.number, now);
            let history = watched.history.get_or_insert_with(resume);
            let pods = self.record(namespace, attempt, history, now);
            self.reviewer.review(&RunView { namespace, name, pods: &pods, history, now }, status);
            pace::update(&mut status.progress, history, trigger::findings(&status.captures), now);
            Some(&*history)
        } else {
            pace::end(&mut status.progress, now);
            self.reviewer.forget(namespace, name);
            None
        };
        let outcomes = self.outcomes(namespace, status);
        self.metrics.update(namespace, name, |figures| {
            figures.measure(history);
            watched.counted.add_new(outcomes, figures);
        });
    }

    /// Adds to the history what each node has last said of the live workers' pods, and gives those pods.
    fn record(
        &self,
        namespace: &str,
        attempt: &Attempt,
        history: &mut History,
        now: Timestamp,
    ) -> Vec<Arc<Pod>> {
        let mut by_node = HashMap::<_, BTreeSet<_>>::new();
        for worker in attempt.workers.iter().filter(|worker| worker.alive) {
            by_node.entry(worker.node.as_str()).or_default().insert(worker.pod.as_str());
        }
        let reports: Vec<_> =
            by_node.iter().filter_map(|(node, pods)| Some((self.agents.paces(node)?, pods))).collect();
        let own = reports.iter().flat_map(|(paces, pods)| {
            paces.iter().filter(|pace| pace.namespace == namespace && pods.contains(pace.pod.as_str()))
        });
        let start = attempt.start_time.as_ref().map_or(now, |time| time.0);
        history.record(&own.collect::<Vec<_>>(), start, now);
        by_node.values().flatten().filter_map(|pod| self.resolver.pod(namespace, pod)).collect()
    }

    fn outcomes(&self, namespace: &str, status: &Status) -> Outcomes {
        Outcomes::of(status, |name| {
            let request = self.requests.get(&ObjectRef::new(name).within(namespace))?;
            Some(request.status.summary.as_ref()?.kind.clone())
        })
    }
}
