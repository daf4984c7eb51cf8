//! Pods that serve a job, beside those that run its ranks.

use gputrace_api::{Phase, Reason};
use gputrace_tests::cluster::Trainer;
use gputrace_tests::{Sandbox, traces};
use serde_json::json;

use crate::all;

#[test]
fn a_helper_does_not_spoil_a_trace_and_a_rank_without_the_variable_does() {
    let team = Sandbox::for_pods();
    let labelled = |trainer: Trainer, name: &str, value: &str| {
        trainer.with(json!({"metadata": {"labels": {name: value}}}))
    };
    let idle = |name| Trainer::bare(name, &["sh", "-c", "echo step 0; sleep 1000"]);
    let template = "jobset.sigs.k8s.io/replicatedjob-name";
    team.start([
        labelled(Trainer::new("worker", "trainer.py serve").on(1).env("RANK", "0"), template, "workers"),
        labelled(idle("coordinator"), template, "coordinator"),
        labelled(idle("head"), "ray.io/node-type", "head"),
        labelled(idle("launcher"), "training.kubeflow.org/job-role", "launcher"),
        idle("submitter").container(json!({"name": "ray-job-submitter"})),
    ]);
    let status = team.trace(all(json!({})));
    assert_eq!(traces(&status).len(), 1);
    let left_out = "pod/coordinator, pod/head, pod/launcher, pod/submitter";
    assert!(status.warnings.iter().any(|warning| warning.contains(left_out)), "{status:#?}");

    team.start([labelled(idle("leader").env("RANK", "1"), template, "leader")]);
    let status = team.finished(&team.request(all(json!({}))));
    let missing: Vec<_> =
        status.missing.iter().map(|missing| (missing.pod.as_str(), missing.reason)).collect();
    assert_eq!(
        (status.phase, missing),
        (Phase::PartiallySucceeded, vec![("leader", Reason::VariableNotSet)])
    );
}
