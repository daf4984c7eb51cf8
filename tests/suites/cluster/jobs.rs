//! Requests for a workload, or for several pods.

use gputrace_api::{Phase, Reason};
use gputrace_tests::cluster::Trainer;
use gputrace_tests::{Sandbox, traces, until};
use serde_json::json;

use crate::all;

#[test]
fn a_request_waits_for_a_suspended_job_and_then_for_its_start_after() {
    let team = Sandbox::for_pods();
    let (trainer, labels) = (Trainer::new("", "trainer.py serve").starting_first(), json!({"test": "job"}));
    let template = json!({"metadata": {"labels": labels}, "spec": trainer.0["spec"]});
    let spec = json!({"suspend": true, "template": template});
    let metadata = json!({"name": "queued", "labels": labels});
    team.create_all([json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec})]);

    let early =
        team.request(json!({"target": {"workload": {"kind": "Job", "name": "queued"}}, "startAfter": "8s"}));
    assert_eq!(team.until_reason(&early, Reason::WorkloadSuspended).start_time, None);
    team.kubectl(r#"patch job/queued --patch={"spec":{"suspend":false}}"#).run();
    team.until_reason(&early, Reason::WaitingToStart);
    let status = team.succeeded(&early);
    let (ready, start) = (status.ready_time.unwrap().0, status.nodes[0].first_start.as_ref().unwrap().0);
    assert!(start.duration_since(ready).as_secs() >= 8);
}

#[test]
fn each_part_that_gives_no_trace_has_its_own_reason() {
    let team = Sandbox::for_pods();
    let mut unscheduled =
        Trainer::bare("unscheduled", &["true"]).with(json!({"spec": {"nodeSelector": {"no": "such"}}}));
    unscheduled.0["spec"]["nodeName"].take();
    team.create_all([unscheduled.0]);
    team.start([
        Trainer::new("good", "trainer.py serve").env("RANK", "0"),
        Trainer::new("hung", "trainer.py hang").on(1).env("RANK", "1"),
    ]);

    let status = team.finished(&team.request(all(json!({}))));
    assert_eq!(status.phase, Phase::PartiallySucceeded, "{status:#?}");
    assert_eq!(
        traces(&status).iter().map(|trace| trace.reason).collect::<Vec<_>>(),
        [None, Some(Reason::NothingRecorded)]
    );
    assert_eq!(
        (status.missing[0].pod.as_str(), status.missing[0].reason),
        ("unscheduled", Reason::PodNotRunning)
    );
    assert_eq!(status.trace_path, traces(&status)[0].path);
}

#[test]
fn a_deployment_gives_one_replica_unless_more_are_asked_for() {
    let team = Sandbox::for_pods();
    let template =
        Trainer::new("", "trainer.py serve").on(1).with(json!({"spec": {"restartPolicy": "Always"}})).0;
    let labels = json!({"test": "trainer"});
    let spec = json!({"replicas": 2, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": template["spec"]}});
    team.create_all([json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "server", "labels": labels}, "spec": spec})]);
    until("both replicas", || {
        (team.kubectl("logs --selector=test --tail=-1").attempt().ok()?.matches("step 0").count() == 2)
            .then_some(())
    });

    let traced =
        |limit: Option<i32>| {
            traces(&team.trace(
                json!({"target": {"workload": {"kind": "deploy", "name": "server"}, "podLimit": limit}}),
            ))
            .len()
        };
    assert_eq!((traced(None), traced(Some(2))), (1, 2));
}
