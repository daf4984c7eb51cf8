//! Inspections of many hangs, and under faults.

use std::time::Duration;

use gputrace_api::{Reason, TraceState};
use gputrace_tests::cluster::{ForkedJob, Process, Trainer, install, nodes, on_node};
use gputrace_tests::plugin::open_trace;
use gputrace_tests::s3::S3;
use gputrace_tests::stuck::{HANGS, PAUSES, names_exactly, script};
use gputrace_tests::{Sandbox, assert_failed, gpus, merged, traces, until};
use serde_json::{Value, json};

fn inspection(more: Value) -> Value {
    merged(json!({"mode": "Inspect", "target": {"workload": {"kind": "Job", "name": "stuck"}}}), more)
}

#[test]
fn each_hang_has_its_culprits_and_no_pause_is_called_one() {
    for (case, expected) in HANGS
        .map(|(case, expected)| (case, Some(expected)))
        .into_iter()
        .chain(PAUSES.map(|case| (case, None)))
    {
        let team = Sandbox::for_pods();
        ForkedJob::start(&team, "stuck.py", case, json!({}));
        std::thread::sleep(Duration::from_secs(1));
        let summary = team.trace(inspection(json!({}))).summary.unwrap();
        let is_right = match (&summary.hang, expected) {
            (Some(hang), Some(expected)) => names_exactly(&json!(hang.culprits), &script(), expected),
            (hang, expected) => hang.is_none() && expected.is_none(),
        };
        assert!(is_right, "{case}: {summary:#?}");
    }
}

#[test]
fn a_slow_ranks_cause_is_told_and_a_job_that_its_hosts_do_not_explain_is_traced() {
    let team = Sandbox::for_pods();
    let (job, user) = (
        ForkedJob::start(
            &team,
            "stuck.py",
            "directed",
            json!({"env": [{"name": "STEP_MS", "value": "100"}]}),
        ),
        team.user("edit"),
    );
    for (place, words) in [("data", "in its data loader"), ("collector", "in Python's garbage collector")] {
        job.direct(&format!("3 {place} 100"));
        let stragglers = team.trace(inspection(json!({}))).summary.unwrap().stragglers;
        assert!(
            names_exactly(&json!(stragglers), &script(), &[(3, &format!("mark: {place}"))]),
            "{stragglers:?}"
        );
        assert!(
            stragglers[0].cause.contains(words) && stragglers[0].delay_per_step_us > Some(80_000.0),
            "{stragglers:?}"
        );
    }
    assert!(user.plugin("why job/stuck --trace").run().contains("A trace would add nothing"));

    team.start([Trainer::two_ranks("even", "100")]);
    let both = user.plugin("why pod/even --trace --output-dir out").json();
    assert_eq!(
        (&both["inspection"]["needsTrace"], both["trace"]["traces"].as_array().map(Vec::len)),
        (&json!(true), Some(2)),
        "{both}"
    );

    // With a smaller request, a busy machine may give the pod so little that it never reaches its limit.
    team.start([Trainer::two_ranks("limited", "200")
        .container(json!({"resources": {"limits": {"cpu": "500m"}, "requests": {"cpu": "500m"}}}))]);
    team.exec("limited", "(while :; do :; done) >/dev/null 2>&1 &").run();
    let findings =
        team.trace(json!({"mode": "Inspect", "target": {"pod": "limited"}})).summary.unwrap().findings;
    assert!(findings.iter().any(|found| found.kind == "CpuThrottled"), "{findings:?}");
}

#[test]
fn an_inspection_ends_truly_after_a_cancel_and_an_agents_death_and_finds_a_stopped_rank() {
    let team = Sandbox::for_pods();
    let job = ForkedJob::start(&team, "stuck.py", "directed", json!({}));
    let readers = || on_node(&nodes()[0], "grep -l gputrace-reader /proc/[0-9]*/comm | wc -l").run();
    let cancelled = team.request(inspection(json!({"duration": "1m"})));
    team.until_all(&cancelled, TraceState::Recording);
    until("the readers", || (readers() == "2").then_some(()));
    team.cancel(&cancelled);
    assert_failed(&team.finished(&cancelled), Reason::Cancelled, "before the process was read");
    until("their end", || (readers() == "0").then_some(()));

    let interrupted = team.request(inspection(json!({"duration": "8s"})));
    team.until_all(&interrupted, TraceState::Recording);
    Process::agent(&nodes()[1]).signal("KILL");
    let status = team.finished(&interrupted);
    assert_eq!(
        traces(&status).iter().filter(|file| file.reason == Some(Reason::InspectionFailed)).count(),
        2,
        "{status:#?}"
    );
    assert!(status.summary.is_some_and(|summary| summary.hang.is_none() && summary.traces == 2));

    let stopped = traces(&team.trace(inspection(json!({"duration": "100ms"}))))
        .into_iter()
        .find(|file| file.rank == Some(1))
        .unwrap()
        .pid;
    team.exec(&job.pods[0], &format!("kill -STOP {stopped}")).run();
    let hang = team.trace(inspection(json!({}))).summary.unwrap().hang.unwrap();
    assert!(
        hang.culprits.iter().any(|culprit| culprit.rank == Some(1) && culprit.cause.contains("stopped")),
        "{hang:?}"
    );
}

#[test]
fn a_stuck_jobs_gpu_is_read_and_its_files_reach_a_bucket() {
    let (team, node) = (Sandbox::create().with_workloads(), &nodes()[0]);
    gpus::install(node, &json!([{"name": "NVIDIA L4"}]));
    let bucket = S3::start();
    install(merged(gpus::values(json!({})), bucket.values(json!({}))));
    team.start([Trainer::new("a", "trainer.py hang")]);
    let pid: u32 = Process::of_pod(&team.name, "a").pid.parse().unwrap();
    gpus::set(
        node,
        &json!([{"name": "NVIDIA L4", "processes": [{"pid": pid, "memoryMiB": 1}], "temperature": 91, "throttle": ["HardwareThermal"]}]),
    );
    team.run_when("a", |run| run.gpu_count == 1);

    let user = team.user("edit");
    let answer = user.plugin("why pod/a --duration 1s --output-dir out").json();
    assert!(answer["request"]["status"]["tracePath"].as_str().unwrap().starts_with("s3://"), "{answer}");
    assert_eq!(answer["inspection"]["ranks"], 1);
    let gpu = open_trace(&user.files("out")[0])["surroundings"]["gpus"][0].take();
    assert_eq!(
        (&gpu["health"]["maxTemperatureCelsius"], gpu["powerWatts"].is_number()),
        (&json!(91), true),
        "{gpu}"
    );
}
