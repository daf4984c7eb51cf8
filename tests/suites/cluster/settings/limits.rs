//! The administrator's limits.

use gputrace_api::Reason;
use gputrace_tests::Sandbox;
use gputrace_tests::cluster::{self, Trainer, read_trace};
use serde_json::json;

use crate::{all, pod};

/// The one namespace that may trace.
fn allowed_namespace() -> Sandbox {
    let name = format!("gputrace-test-{}-policy", std::process::id());
    cluster::install(json!({
        "policy": {"namespaces": [name], "maxDuration": "2s", "maxIterations": 5, "maxProcesses": 1, "maxActivePerNamespace": 1},
        "agent": {"baseConfig": "PROFILE_REPORT_INPUT_SHAPES=true"},
    }));
    Sandbox::named(&name).with_workloads()
}

#[test]
fn a_request_gets_the_base_config_waits_for_its_place_or_is_refused_by_the_policy() {
    let (team, outsider) = (allowed_namespace(), Sandbox::create());
    team.start(["a", "b"].map(|name| Trainer::new(name, "trainer.py serve")));
    outsider.expect_failure(pod("a", json!({})), Reason::NamespaceNotAllowed, "policy.namespaces");
    team.expect_failure(pod("a", json!({"duration": "2001ms"})), Reason::OverLimit, "policy.maxDuration, 2s");
    team.expect_failure(pod("a", json!({"iterations": 6})), Reason::OverLimit, "policy.maxIterations");
    team.expect_failure(all(json!({})), Reason::OverLimit, "target.processLimit");

    let first = team.request(all(json!({"target": {"processLimit": 1}, "duration": "2s"})));
    team.status_when(&first, "its start", |status| status.start_time.is_some());
    let second = team.request(pod("b", json!({})));
    assert_eq!(team.until_reason(&second, Reason::Queued).start_time, None);
    let inspection = team.request(pod("b", json!({"mode": "Inspect", "duration": "100ms"})));
    team.succeeded(&inspection);
    assert!(
        team.history(&inspection).iter().all(|status| status.reason.is_none()),
        "it waits behind no trace"
    );
    let (first, second) = (team.succeeded(&first), team.succeeded(&second));
    assert!(first.completion_time <= second.start_time, "{first:?} {second:?}");
    assert!(
        read_trace(&second, &second.trace_path).to_string().contains("Input Dims"),
        "the base config holds"
    );
}
