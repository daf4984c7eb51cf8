//! What the leader keeps in memory of every run, and how it names one.

use gputrace_api::Phase;
use gputrace_api::run::{RunState, RunWorkload, TrainingRun, TrainingRunSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::core::ObjectMeta;
use kube::runtime::reflector::ObjectRef;
use kube::{Resource, ResourceExt};
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = TrainingRun)]
pub struct CachedRun {
    pub metadata: ObjectMeta,
    pub spec: TrainingRunSpec,
    #[serde(default)]
    pub status: CachedStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CachedStatus {
    pub state: RunState,
    pub end_time: Option<Time>,
    pub captures: Vec<CachedCapture>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct CachedCapture {
    phase: Option<Phase>,
}

impl CachedStatus {
    /// Whether the status can still change without any new worker.
    pub fn is_open(&self) -> bool {
        self.state == RunState::Running
            || self.captures.iter().any(|capture| !capture.phase.is_some_and(Phase::is_finished))
    }
}

/// The workload that a run is of.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RunKey {
    pub namespace: String,
    pub workload: RunWorkload,
}

impl CachedRun {
    /// Gives its key, or `None` for a run that has not the name which the operator would have given it.
    pub fn key(&self) -> Option<RunKey> {
        let key = RunKey { namespace: self.namespace()?, workload: self.spec.workload.clone() };
        (self.name_any() == key.workload.run_name()).then_some(key)
    }
}

impl RunKey {
    pub fn reference(&self) -> ObjectRef<CachedRun> {
        ObjectRef::new(&self.workload.run_name()).within(&self.namespace)
    }

    /// The run, with no status.
    pub fn manifest(&self) -> TrainingRun {
        TrainingRun::new(&self.workload.run_name(), TrainingRunSpec { workload: self.workload.clone() })
    }
}
