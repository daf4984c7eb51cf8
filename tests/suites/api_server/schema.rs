//! The API server alone refuses a bad spec, and says what to write.

use gputrace_api::GpuTraceRequestSpec;
use gputrace_tests::{Program, Sandbox, kubectl, merged};
use serde_json::{Value, json};

fn dry_run(spec: Value) -> Program {
    Sandbox::borrow("default").apply(&Sandbox::manifest("dry", spec)).args(["--dry-run=server"])
}

fn with(more: Value) -> Value {
    merged(json!({"target": {"pod": "a"}}), more)
}

#[test]
fn a_bad_spec_is_refused_with_what_to_write() {
    let one_target = "write exactly one of target.pod";
    let time = "write a time from 1ms to 10m, such as 500ms";
    let selector = |selector| json!({"target": {"selector": selector}});
    for (spec, words) in [
        (json!({}), one_target),
        (json!({"target": {"container": "main"}}), one_target),
        (with(json!({"target": {"node": "n"}})), one_target),
        (with(json!({"target": {"workload": {"kind": "Job", "name": "j"}}})), one_target),
        (json!({"target": {"pod": "pod/a"}}), "bare name"),
        (json!({"target": {"pod": ""}}), "bare name"),
        (json!({"target": {"workload": {"kind": "batch/Job", "name": "j"}}}), "as kubectl reads it"),
        (selector(json!({})), "would trace every pod"),
        (selector(json!({"matchExpressions": [{"key": "a", "operator": "Is"}]})), "In or NotIn with values"),
        (with(json!({"duration": "1s", "iterations": 2})), "not both"),
        (with(json!({"duration": "0s"})), time),
        (with(json!({"duration": "-1s"})), time),
        (with(json!({"duration": "500"})), time),
        (with(json!({"duration": "10m1s"})), time),
        (with(json!({"duration": "1s\nPROFILE_MEMORY=true"})), time),
        (with(json!({"duration": 500})), "must be of type string"),
        (with(json!({"iterations": 0})), "from 1 to 1000"),
        (with(json!({"iterations": -3})), "from 1 to 1000"),
        (with(json!({"iterations": 1001})), "from 1 to 1000"),
        (with(json!({"warmup": "1500ms"})), "whole seconds"),
        (with(json!({"warmup": "61s"})), "whole seconds"),
        (with(json!({"warmup": "1s", "iterations": 2})), "leave it out with iterations"),
        (with(json!({"mode": "inspect"})), r#"supported values: "Trace", "Inspect""#),
        (with(json!({"mode": "Inspect", "iterations": 2})), "leave them out with mode Inspect"),
        (with(json!({"mode": "Inspect", "record": {"stacks": true}})), "leave them out with mode Inspect"),
        (with(json!({"mode": "Inspect", "timeout": "4s"})), "longer than warmup plus duration"),
        (with(json!({"timeout": "0s"})), "from 1s to 24h"),
        (with(json!({"timeout": "2s", "duration": "3s"})), "longer than warmup plus duration"),
        (with(json!({"duration": "6m"})), "default 5m"),
        (with(json!({"startAfter": "25h"})), "from 0s to 24h"),
        (with(json!({"ttlSecondsAfterFinished": -1})), "0 or more seconds"),
        (with(json!({"target": {"pids": [-1]}})), "pids of 1 or more"),
        (with(json!({"target": {"pids": [0, 7]}})), "pids of 1 or more"),
        (with(json!({"target": {"pids": vec![1; 257]}})), "at most 256 items"),
        (with(json!({"target": {"pids": [1_u64 << 31]}})), "less than or equal to 2147483647"),
        (with(json!({"target": {"ranks": [-1]}})), "ranks of 0 or more"),
        (with(json!({"target": {"jobId": -1}})), "job id of 0 or more"),
        (with(json!({"target": {"processLimit": 0}})), "from 1 to 20480"),
        (with(json!({"target": {"podLimit": 20481}})), "from 1 to 20480"),
        (with(json!({"keepTraces": "Some"})), "supported values"),
        (with(json!({"mode": "Inspect", "keepTraces": "Suspects"})), "keepTraces is for a trace"),
        (with(json!({"durration": "1s"})), "unknown field"),
    ] {
        dry_run(spec).fails_with(words);
    }
}

#[test]
fn durations_read_as_people_type_them_and_no_default_is_written_into_the_spec() {
    for (text, millis) in [
        ("500ms", 500),
        ("2s", 2000),
        ("1.5s", 1500),
        ("1m30s", 90_000),
        ("1.001s", 1001),
        ("0.05h", 180_000),
    ] {
        let spec = with(json!({"duration": text}));
        let stored = dry_run(spec.clone()).json();
        assert_eq!((&stored["spec"], &stored["status"]["observedGeneration"]), (&spec, &json!(-1)));
        let gputrace_api::Length::Time { duration, .. } =
            serde_json::from_value::<GpuTraceRequestSpec>(spec).unwrap().length()
        else {
            panic!()
        };
        assert_eq!(duration.as_millis(), millis);
    }
    dry_run(with(
        json!({"duration": null, "iterations": 5, "startAfter": "0s", "target": {"pids": [0], "jobId": 0}}),
    ))
    .run();
}

#[test]
fn only_cancel_and_the_ttl_can_be_edited() {
    let team = Sandbox::create();
    let name = team.request(with(json!({"duration": "1s"})));
    let edit = |spec: Value| {
        team.kubectl(&format!("patch gtr/{name} --type=merge --patch={}", json!({"spec": spec})))
    };
    for change in [
        json!({"duration": "2s"}),
        json!({"duration": null}),
        json!({"target": {"pod": "b"}}),
        json!({"record": {"stacks": true}}),
        json!({"ignoreHeadroom": true}),
        json!({"keepTraces": "Suspects"}),
        json!({"mode": "Inspect"}),
    ] {
        edit(change).fails_with("new name, new capture");
    }
    edit(json!({"cancel": true, "ttlSecondsAfterFinished": 9999})).run();
    edit(json!({"cancel": false})).fails_with("cannot be turned off");
    team.kubectl(&format!("label gtr/{name} a=b")).run();

    team.finished(&name);
    team.kubectl(&format!(
        r#"patch gtr/{name} --subresource=status --type=merge --patch={{"status":{{"phase":"Tracing"}}}}"#
    ))
    .fails_with("stays finished");
}

#[test]
fn kubectl_explain_is_a_manual() {
    let explained =
        gputrace_tests::until("the schema", || kubectl("explain gtr.spec.target.pids").attempt().ok());
    assert!(explained.contains("descendants"), "{explained}");
}

/// The operator keeps a status below 1,050,000 bytes. This is the worst shape for what the API server adds.
#[test]
fn etcd_takes_the_largest_status() {
    let team = Sandbox::create();
    let name = team.request(with(json!({"cancel": true})));
    team.finished(&name);
    let entry = |node| json!({"name": format!("{node:063}"), "traces": [{"pod": "p".repeat(425)}]});
    let status = json!({"nodes": (0..2048).map(entry).collect::<Vec<_>>()});
    assert!(status.to_string().len() > 1_050_000);
    let object = merged(Sandbox::manifest(&name, json!(null)), json!({"status": status}));
    team.apply(&object).args(["--server-side", "--subresource=status"]).run();
    assert_eq!(team.status(&name).nodes.len(), 2048);
}

#[test]
fn a_bad_trigger_is_refused_with_its_remedy() {
    let team = Sandbox::create();
    let with = |more| gputrace_tests::merged(json!({"when": {"stalledFor": "2m"}}), more);
    for (spec, remedy) in [
        (json!({}), "write one or more of when.stalledFor"),
        (json!({"when": {}}), "write one or more of when.stalledFor"),
        (json!({"when": {"stalledFor": "1s"}}), "from 5s to 1h"),
        (json!({"when": {"every": "1d"}}), "such as 24h"),
        (json!({"when": {"slowerBy": {"for": "2m"}}}), "write a percent"),
        (json!({"when": {"slowerBy": {"percent": 20, "for": "2"}}}), "from 5s to 1h"),
        (with(json!({"cooldown": "-1m"})), "from 0s to 720h"),
        (with(json!({"keep": 0})), "from 1 to 1000"),
        (with(json!({"request": {"target": {"pod": "a"}}})), "leave request.target out"),
        (with(json!({"request": {"cancel": true}})), "leave request.cancel out"),
        (with(json!({"request": {"mode": "Inspect", "iterations": 3}})), "are for a trace"),
        (with(json!({"request": {"duration": "11m"}})), "from 1ms to 10m"),
        (with(json!({"selector": {"matchExpressions": [{"key": "a", "operator": "Is"}]}})), "In or NotIn"),
    ] {
        team.apply(&Sandbox::trigger("bad", spec)).fails_with(remedy);
    }
    team.apply(&Sandbox::trigger(&"n".repeat(64), with(json!({})))).fails_with("at most 63 characters");
    team.apply(&Sandbox::trigger("good", with(json!({"request": {"iterations": 3}})))).run();
    team.apply(&Sandbox::trigger("good", with(json!({"selector": {}, "request": {"duration": "2s"}})))).run();
}
