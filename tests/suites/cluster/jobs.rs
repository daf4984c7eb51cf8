//! A distributed job, traced in step.

use gputrace_api::{Phase, Reason};
use gputrace_tests::cluster::{Trainer, events, example_job, read_trace};
use gputrace_tests::{Sandbox, Status, merged, traces, until, warnings};
use serde_json::{Value, json};

use crate::all;

fn example(more: Value) -> Value {
    merged(json!({"target": {"workload": {"kind": "Job", "name": "example-train"}}}), more)
}

fn ranks(status: &Status) -> Vec<i32> {
    traces(status).iter().map(|trace| trace.rank.unwrap()).collect()
}

/// When the profiler began to record, by the node's clock.
fn start_microseconds(trace: &Value) -> i64 {
    let events = trace["traceEvents"].as_array().unwrap();
    let start = events.iter().find(|event| event["name"] == "Iteration Start: PyTorch Profiler").unwrap();
    let offset: i64 = format!("{:.0}", start["ts"].as_f64().unwrap()).parse().unwrap();
    trace["baseTimeNanoseconds"].as_i64().unwrap() / 1000 + offset
}

#[test]
fn a_request_waits_for_a_suspended_job_and_then_for_its_start_after() {
    let team = Sandbox::for_pods();
    let spec = json!({"suspend": true, "template": {"spec": Trainer::new("", "trainer.py serve").0["spec"]}});
    let metadata = json!({"name": "queued", "labels": {"test": "job"}});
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
fn the_example_job_is_traced_in_step() {
    let team = Sandbox::for_pods();
    team.kubectl("apply --filename=-").input(example_job()).run();
    team.kubectl("label job/example-train test=job").run();
    team.until_example_logged("step 20");
    let timed = team.trace(example(json!({"duration": "2s"})));
    assert_eq!((ranks(&timed), timed.nodes.len(), warnings(&timed)), (vec![0, 1, 2, 3], 2, vec![]));
    let (mut starts, mut steps) = (Vec::new(), Vec::new());
    for entry in traces(&timed) {
        assert!(entry.path.starts_with(&format!("{}/", timed.trace_path)));
        let trace = read_trace(&timed, &entry.path);
        assert!(!events(&trace, "gloo:all_reduce").is_empty());
        starts.push(start_microseconds(&trace));
        steps.push(events(&trace, "example step"));
    }
    assert!(steps[0].iter().any(|step| steps.iter().all(|of_rank| of_rank.contains(step))), "{steps:?}");
    let skew = starts.iter().max().unwrap() - starts.iter().min().unwrap();
    assert!(timed.start_skew_microseconds.unwrap().abs_diff(skew) <= 2, "{starts:?} {timed:?}");

    let stepped = team.trace(example(json!({"iterations": 3})));
    let steps: Vec<_> = traces(&stepped)
        .iter()
        .map(|trace| events(&read_trace(&stepped, &trace.path), "example step"))
        .collect();
    // The fourth marks the end of the third. libkineto stops on another thread, by when a fifth may have begun.
    let is_same = |of_rank: &Vec<String>| (4..=5).contains(&of_rank.len()) && of_rank[..4] == steps[0][..4];
    assert!(steps.len() == 4 && steps.iter().all(is_same), "{steps:?}");

    assert_eq!(ranks(&team.trace(example(json!({"target": {"ranks": [3, 0]}})))), [0, 3]);
    assert_eq!(ranks(&team.trace(example(json!({"target": {"processLimit": 3}})))), [0, 1, 2]);
    assert_eq!(ranks(&team.trace(example(json!({"target": {"podLimit": 1}})))), [0, 1]);
    assert_eq!(
        team.kubectl("get pods --output=jsonpath={.items[*].status.containerStatuses[0].restartCount}").run(),
        "0 0"
    );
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
