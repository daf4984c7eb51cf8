//! A distributed job, traced in step.

use gputrace_tests::cluster::{events, example_job, read_trace};
use gputrace_tests::{Sandbox, Status, merged, traces, warnings};
use serde_json::{Value, json};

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
