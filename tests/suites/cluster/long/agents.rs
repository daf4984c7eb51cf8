//! A node that has no agent, denies it or lacks room.

use gputrace_api::Reason;
use gputrace_tests::cluster::{self, Process, Trainer, nodes};
use gputrace_tests::{OnDrop, Sandbox, assert_failed, kubectl};
use serde_json::json;

use crate::pod;

#[test]
fn an_agent_that_is_absent_denied_or_short_of_room_says_so() {
    cluster::install(json!({"agent": {"maxTraceMiB": 1, "tolerations": []}}));
    let (team, bare_node) = (Sandbox::create().with_workloads(), &nodes()[1]);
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
    team.user("edit").plugin("doctor pod/b").fails_with("the taint no-agent:NoSchedule keeps it off");
    team.assert_unharmed("b");

    cluster::install(json!({"agent": {"minFreeMiB": 1_000_000_000}, "policy": {"inspection": false}}));
    // By default, the agent tolerates every taint.
    kubectl(&format!("wait gpunode/{bare_node} --for=create --timeout=100s")).run();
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
