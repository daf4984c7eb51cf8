//! Follows a run's steps: it keeps their history, has the triggers look at it, and updates the status and the metrics.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use gputrace_api::progress::ProgressState;
use gputrace_api::run::{RunState, TrainingRunStatus as Status};
use gputrace_protocol::since;
use jiff::Timestamp;
use kube::runtime::reflector::{ObjectRef, Store};

use super::cached_run::RunKey;
use super::metrics::{Figures, RunMetrics};
use crate::agents::Agents;
use crate::cached_request::CachedRequest;
use crate::pace::{self, History, Reading};
use crate::target::Resolver;
use crate::trigger::{self, Reviewer, RunView};

/// The kinds whose counters start at 0, so that a rule sees the first one as an increase.
const USUAL_VERDICTS: [&str; 3] = ["Hang", "Straggler", "None"];

pub struct Watcher {
    pub agents: Arc<Agents>,
    pub resolver: Arc<Resolver>,
    pub requests: Store<CachedRequest>,
    pub reviewer: Arc<Reviewer>,
    pub metrics: RunMetrics,
}

/// What is kept in memory of one run's steps.
pub struct Watched {
    history: Option<History>,
    last_heard: Timestamp,
    /// The requests whose verdicts and comparisons the metrics have. Absent before the first look, since an earlier
    /// leader has counted what is there then.
    counted: Option<(HashSet<String>, HashSet<String>)>,
}

impl Watched {
    pub fn new(now: Timestamp) -> Self {
        Self { history: None, last_heard: now, counted: None }
    }
}

impl Watcher {
    pub fn observe(&self, key: &RunKey, watched: &mut Watched, status: &mut Status, now: Timestamp) {
        let (namespace, name) = (key.namespace.as_str(), &key.workload.run_name());
        let state =
            |status: &Status| status.progress.as_ref().map(|progress| progress.state).unwrap_or_default();
        let state_before = state(status);
        let mut figures = Figures::default();
        match status.attempts.last().filter(|_| status.state == RunState::Running) {
            None => {
                pace::end(&mut status.progress, now);
                self.reviewer.forget(namespace, name);
            }
            Some(attempt) => {
                let start = attempt.start_time.as_ref().map_or(now, |time| time.0);
                let mut by_node = HashMap::<_, BTreeSet<_>>::new();
                for worker in attempt.workers.iter().filter(|worker| worker.alive) {
                    by_node.entry(worker.node.as_str()).or_default().insert(worker.pod.as_str());
                }
                let pods = by_node.values().flatten().filter_map(|pod| self.resolver.pod(namespace, pod));
                let (pods, reading): (Vec<_>, _) =
                    (pods.collect(), self.read(namespace, &by_node, since(start, now)));

                watched.history.take_if(|history| history.attempt != attempt.number);
                let resume = || History::resume(status.progress.as_ref(), attempt.number, start, now);
                let history = watched.history.get_or_insert_with(resume);
                history.record(reading, now);
                if history.is_watched() {
                    watched.last_heard = now;
                    (figures.step_seconds, figures.baseline_seconds) =
                        (history.step_seconds(), history.baseline_seconds());
                }
                (figures.silent_seconds, figures.throttled_share) =
                    (reading.silent_seconds, reading.throttled_share);
                self.reviewer.review(&RunView { namespace, name, pods: &pods, history, now }, status);
                pace::update(
                    &mut status.progress,
                    history,
                    trigger::findings(&status.captures),
                    watched.last_heard,
                    now,
                );
            }
        }
        let (verdicts, regressions) = self.count_anew(namespace, watched, status);
        figures.state = state(status);
        self.metrics.update(namespace, name, |known| {
            let has_stalled =
                figures.state == ProgressState::Stalled && state_before != ProgressState::Stalled;
            (figures.stalls, figures.regressions) =
                (known.stalls + u64::from(has_stalled), known.regressions + regressions);
            figures.verdicts = std::mem::take(&mut known.verdicts);
            for kind in USUAL_VERDICTS {
                figures.verdicts.entry(kind.to_owned()).or_default();
            }
            for kind in verdicts {
                *figures.verdicts.entry(kind).or_default() += 1;
            }
            *known = figures;
        });
    }

    /// Reads what each node has last said of these pods.
    fn read(
        &self,
        namespace: &str,
        by_node: &HashMap<&str, BTreeSet<&str>>,
        attempt_age: Duration,
    ) -> Reading {
        let reports: Vec<_> =
            by_node.iter().filter_map(|(node, pods)| Some((self.agents.paces(node)?, pods))).collect();
        let own = reports.iter().flat_map(|(paces, pods)| {
            paces.iter().filter(|pace| pace.namespace == namespace && pods.contains(pace.pod.as_str()))
        });
        Reading::of(&own.collect::<Vec<_>>(), attempt_age)
    }

    /// The kinds of the verdicts that are new since the last look, and the number of new regressions.
    fn count_anew(&self, namespace: &str, watched: &mut Watched, status: &Status) -> (Vec<String>, u64) {
        let verdict = |name: &String| {
            let request = self.requests.get(&ObjectRef::new(name).within(namespace))?;
            Some((name.clone(), request.status.summary.as_ref()?.kind.clone()))
        };
        let verdicts: HashMap<_, _> = status.traces.iter().filter_map(verdict).collect();
        let regressed = status
            .captures
            .iter()
            .filter(|capture| capture.comparison.as_ref().is_some_and(|one| one.regression));
        let regressed: HashSet<_> = regressed.map(|capture| capture.request.clone()).collect();
        let counted = watched.counted.replace((verdicts.keys().cloned().collect(), regressed.clone()));
        let Some((judged_before, regressed_before)) = counted else { return (Vec::new(), 0) };
        let new =
            verdicts.into_iter().filter(|(name, _)| !judged_before.contains(name)).map(|(_, kind)| kind);
        (new.collect(), regressed.difference(&regressed_before).count() as u64)
    }
}
