//! Which requests are those of a run.

use gputrace_api::run::TrainingRun;
use gputrace_api::{GpuTraceRequest, Target, Workload};
use kube::ResourceExt;

/// The target for a run. It names the workload, whose name unlike the run's is the same in Git.
pub fn target_of(run: &TrainingRun) -> Target {
    let workload = &run.spec.workload;
    if workload.kind == "Pod" {
        return Target { pod: Some(workload.name.clone()), ..Target::default() };
    }
    Target {
        workload: Some(Workload { kind: workload.kind.clone(), name: workload.name.clone() }),
        ..Target::default()
    }
}

/// A workload's name, and a request's, may be used again after the run has ended.
pub fn is_of_run(request: &GpuTraceRequest, run: &TrainingRun) -> bool {
    let (Target { pod, workload, .. }, own) = (&request.spec.target, target_of(run));
    let (made, status) = (request.creation_timestamp(), run.status.as_ref());
    let is_before_the_end = status.is_none_or(|status| status.end_time.is_none() || made <= status.end_time);
    let is_listed = status.is_some_and(|status| status.traces.contains(&request.name_any()));
    let names_workload = (pod, workload) == (&own.pod, &own.workload) && made >= run.creation_timestamp();
    workload.as_ref().is_some_and(|workload| workload.name == run.name_any())
        || (is_before_the_end && (is_listed || names_workload))
}
