//! The administrator's limits, and a node that has no agent, denies it or lacks room.

use gputrace_api::Reason;
use gputrace_tests::cluster::{self, Process, Trainer, nodes, read_trace};
use gputrace_tests::{OnDrop, Sandbox, assert_failed, kubectl};
use serde_json::json;

use crate::{all, pod};

/// One of the two namespaces that may trace under the values that these tests share.
fn allowed_namespace(index: usize) -> Sandbox {
    let names = ["policy", "agents"].map(|test| format!("gputrace-test-{}-{test}", std::process::id()));
    cluster::install(json!({
        "policy": {"namespaces": names, "maxDuration": "2s", "maxIterations": 5, "maxProcesses": 1, "maxActivePerNamespace": 1},
        "agent": {"maxTraceMiB": 1, "baseConfig": "PROFILE_REPORT_INPUT_SHAPES=true"},
    }));
    Sandbox::named(&names[index]).with_workloads()
}

#[test]
fn a_request_gets_the_base_config_waits_for_its_place_or_is_refused_by_the_policy() {
    let (team, outsider) = (allowed_namespace(0), Sandbox::create());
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

#[test]
fn an_agent_that_is_absent_denied_or_short_of_room_says_so() {
    let (team, bare_node) = (allowed_namespace(1), &nodes()[1]);
    team.start([Trainer::new("a", "trainer.py serve heavy"), Trainer::new("b", "trainer.py serve").on(1)]);
    let request = || pod("a", json!({}));

    kubectl(&format!("taint node {bare_node} no-agent=:NoSchedule")).run();
    let untaint = OnDrop::new(kubectl(&format!("taint node {bare_node} no-agent-")));
    kubectl(&format!("--namespace=gputrace delete pod/{}", Process::agent(bare_node).pod)).run();
    team.expect_failure(request(), Reason::TraceTooLarge, "limit of 1 MiB");
    let unreachable = team.finished(&team.request(pod("b", json!({}))));
    assert_failed(&unreachable, Reason::AgentUnreachable, "agent pod");
    kubectl(&format!("delete gpunode/{bare_node}")).run();
    team.expect_failure(json!({"target": {"node": bare_node}}), Reason::NoAgent, "agent.tolerations");
    team.assert_unharmed("b");

    cluster::install(json!({"agent": {"minFreeMiB": 1_000_000_000}, "policy": {"inspection": false}}));
    team.expect_failure(
        pod("a", json!({"mode": "Inspect"})),
        Reason::InspectionDisabled,
        "policy.inspection",
    );
    team.expect_failure(request(), Reason::DiskFull, "node's disk");

    // A dropped capability denies the same calls as an AppArmor or SELinux profile would.
    for kept in [["SYS_PTRACE", "DAC_OVERRIDE"], ["SYS_ADMIN", "DAC_OVERRIDE"]] {
        let container = json!({"name": "agent", "securityContext": {"capabilities": {"add": kept}}});
        cluster::patch_agents(json!({"template": {"spec": {"containers": [container]}}}));
        cluster::until_rolled_out();
        team.expect_failure(request(), Reason::SecurityPolicyDenied, "network namespace");
    }
    team.assert_unharmed("a");
    drop(untaint);
}
