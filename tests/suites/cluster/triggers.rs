//! A real job's step time, and a trigger that explains its hang.

use gputrace_api::progress::ProgressState::{Ended, Moving, Stalled};
use gputrace_api::run::TrainingRunStatus;
use gputrace_tests::cluster::{ForkedJob, Process};
use gputrace_tests::stuck::is_at;
use gputrace_tests::{Sandbox, repository, until};
use serde_json::json;

#[test]
fn a_trigger_puts_the_line_of_a_hang_into_the_run_and_it_outlives_pods_and_request() {
    let team = Sandbox::for_pods();
    let job = ForkedJob::start(&team, "paced.py", "ddp+accumulate+log", json!({}));
    let user = team.user("edit");
    let trigger = Sandbox::trigger("watch", json!({"when": {"stalledFor": "5s"}}));
    user.command(gputrace_tests::program("kubectl"), "apply --filename=-").input(trigger).run();
    let is_in = |state| {
        move |status: &TrainingRunStatus| status.progress.as_ref().is_some_and(|own| own.state == state)
    };
    let (moving, run) = (team.run_when("stuck", is_in(Moving)), team.run_name("stuck"));
    // A micro-batch sleeps for 50 ms, and the log comes at every fifth step.
    assert!((200_000..1_000_000).contains(&moving.progress.unwrap().step_us.unwrap()));
    until("the trigger's status", || {
        (team.kubectl("get gtt/watch").json()["status"]["watched"] == json!([run])).then_some(())
    });
    assert!(user.plugin("top job/stuck").run().contains("Moving for "));

    job.direct("2 hang 1");
    let script = repository().join("tests/workloads/paced.py");
    let status = team.run_when("stuck", |status| {
        status.captures.iter().any(|capture| {
            capture.rank == Some(2) && is_at(&capture.location.as_str().into(), &script, "mark: hang")
        })
    });
    let capture = status.captures.last().unwrap();
    assert!(
        is_in(Stalled)(&status) && capture.ongoing && status.verdict.contains(&capture.location),
        "{status:?}"
    );
    until("an Event", || {
        team.kubectl("events --for")
            .args([format!("trainingrun/{run}")])
            .run()
            .contains(&capture.location)
            .then_some(())
    });
    let labels = format!(r#"{{namespace="{}",run="{run}""#, team.name);
    until("the metrics", || {
        let metrics = Process::leader().metrics();
        let has = |series: &str, value: &str| {
            metrics
                .lines()
                .any(|line| line.starts_with(series) && line.contains(&labels) && line.contains(value))
        };
        (has("gputrace_run_state", r#""Stalled"} 1"#)
            && has("gputrace_run_step_seconds", "} 0.")
            && has("gputrace_run_verdicts_total", r#""Hang"} 1"#))
        .then_some(())
    });

    let row = |flags: &str| {
        let listed = user.plugin(&format!("list {flags}")).run();
        listed.lines().find(|line| line.starts_with(&capture.request)).unwrap_or_default().to_owned()
    };
    let has_all = |row: String, words: &[&str]| assert!(words.iter().all(|word| row.contains(word)), "{row}");
    has_all(
        row("--job job/stuck --since 1h"),
        &["Succeeded", "job/stuck", "Inspect", "5s", "trigger/watch", "Rank 2"],
    );
    assert_eq!([row("--job other"), row("--until 1h")], ["", ""]);
    team.kubectl(&format!("delete job/stuck gtr/{}", capture.request)).run();
    has_all(row("--job stuck"), &["Deleted", "job/stuck", "Inspect", "5s", "trigger/watch"]);
    assert_eq!(team.run_when("stuck", is_in(Ended)).verdict, status.verdict);
    assert!(user.plugin("runs stuck").run().contains(&capture.location));
}
