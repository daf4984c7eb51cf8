//! The default length, and a schedule, on a real job with long steps.

use gputrace_api::progress::ProgressState::Moving;
use gputrace_tests::cluster::ForkedJob;
use gputrace_tests::stuck::is_at;
use gputrace_tests::{Sandbox, repository, until};
use serde_json::{Value, json};

fn traceable(step_millis: &str) -> Value {
    let variables = [
        ("STEP_MS", step_millis),
        ("KINETO_USE_DAEMON", "1"),
        ("KINETO_CONFIG", "/workloads/libkineto.conf"),
        ("EXEC_RANKS", "1"),
    ];
    ForkedJob::with(&variables)
}

#[test]
fn a_trace_with_no_flag_holds_six_long_steps_and_names_the_slow_rank_and_its_line() {
    let team = Sandbox::for_pods();
    let job = ForkedJob::start(&team, "paced.py", "ddp", traceable("1600"));
    job.direct("1 log 25");
    team.run_when("stuck", |status| status.progress.as_ref().is_some_and(|own| own.state == Moving));
    let user = team.user("edit");
    let status = user.plugin("run job/stuck --name default").json()["request"]["status"].take();
    assert!(
        status["lengthReason"].as_str().unwrap().starts_with("It holds about 6 whole steps of 2."),
        "{status}"
    );
    let straggler = &status["summary"]["stragglers"][0];
    let script = repository().join("tests/workloads/paced.py");
    assert!(straggler["rank"] == 1 && is_at(&straggler["location"], &script, "mark: log"), "{status}");

    let began = std::time::Instant::now();
    let inspected = user.plugin("why job/stuck").json()["inspection"].take();
    println!("the inspection took {:?}", began.elapsed());
    assert_eq!(inspected["stragglers"][0]["rank"], 1, "{inspected}");

    team.kubectl("delete gtr/default").run();
    assert!(user.plugin("get default").run().contains(status["summary"]["verdict"].as_str().unwrap()));
}

#[test]
fn a_schedule_reports_a_regression_with_its_cause_and_keeps_few_requests() {
    let team = Sandbox::for_pods();
    let job = ForkedJob::start(&team, "paced.py", "ddp", traceable("200"));
    team.apply(&Sandbox::trigger(
        "nightly",
        json!({"when": {"every": "15s"}, "request": {"mode": "Trace"}, "keep": 1}),
    ))
    .run();
    team.run_when("stuck", |status| status.captures.iter().any(|capture| capture.comparison.is_some()));
    job.direct("all log 100");
    let is_doubled = |status: &gputrace_api::run::TrainingRunStatus| {
        let comparisons = status.captures.iter().filter_map(|capture| capture.comparison.as_ref());
        comparisons
            .filter(|comparison| comparison.regression)
            .filter_map(|comparison| comparison.percent)
            .sum::<i64>()
            > 50
    };
    let status = team.run_when("stuck", is_doubled);
    assert!(status.verdict.contains("own code rose"), "{status:?}");
    until("an Event", || team.kubectl("events").run().contains("Regressed").then_some(()));
    until("the deletion", || (team.statuses().len() == 1).then_some(()));
}
