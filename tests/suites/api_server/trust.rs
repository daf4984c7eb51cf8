//! Who may write what, with the chart's real roles and real tokens.

use gputrace_tests::{Program, Sandbox, kubectl, merged, until};
use serde_json::{Value, json};

use crate::pod;

/// The token that the kubelet would give the agent's pod on this node.
fn agent_token(node: &str) -> String {
    let system = Sandbox::borrow("gputrace");
    system.apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": node}})).run();
    system
        .apply(&pod(node, json!({"spec": {"nodeName": node, "serviceAccountName": "gputrace-agent"}})))
        .run();
    system
        .kubectl(&format!("create token gputrace-agent --bound-object-kind=Pod --bound-object-name={node}"))
        .run()
}

fn as_agent(team: &Sandbox, token: &str, manager: &str, object: &Value) -> Program {
    team.kubectl(&format!(
        "--token={token} apply --server-side --force-conflicts --field-manager={manager} --filename=-"
    ))
    .input(object)
}

#[test]
fn one_nodes_agent_cannot_change_anothers_entry_or_the_phase() {
    let team = Sandbox::create();
    team.apply(&pod("unscheduled", json!({}))).run();
    let name = team.request(json!({"target": {"pod": "unscheduled"}}));
    team.until_reason(&name, gputrace_api::Reason::PodNotRunning);
    let [one, two] = ["one", "two"].map(agent_token);
    let write = |token: &str, manager: &str, status: Value| {
        let object = merged(Sandbox::manifest(&name, json!(null)), json!({"status": status}));
        as_agent(&team, token, manager, &object).args(["--subresource=status"])
    };
    let entry = |node, path| json!({"nodes": [{"name": node, "attempt": 7, "traces": [{"path": path}]}]});
    until("the policy to load", || {
        write(&one, "one", json!({"message": "x"})).args(["--dry-run=server"]).attempt().err()
    });

    write(&one, "one", entry("one", "/true")).run();
    write(&two, "two", entry("two", "/true")).run();
    write(&one, "one", entry("two", "/forged")).fails_with("its own node's entry");
    write(&one, "two", entry("one", "/true")).fails_with("its own node's entry");
    write(&one, "one", json!({"phase": "Succeeded"})).fails_with("only status.nodes");
    write(&one, "one", json!({"tracePath": "/forged"})).fails_with("only status.nodes");
    let unbound = kubectl("--namespace=gputrace create token gputrace-agent").run();
    write(&unbound, "one", entry("one", "/true")).fails_with("names its node");
    team.kubectl(&format!("--token={one} delete gtr/{name}")).fails_with("forbidden");

    let status = team.status(&name);
    assert_eq!((status.phase, status.nodes.len()), (gputrace_api::Phase::Pending, 2));
    assert!(status.nodes.iter().all(|entry| entry.traces[0].path == "/true"));

    let gpu_node = |name| json!({"apiVersion": "gputrace.dev/v1alpha1", "kind": "GpuNode", "metadata": {"name": name}, "spec": {}});
    as_agent(&team, &two, "two", &gpu_node("two")).run();
    as_agent(&team, &one, "one", &gpu_node("three")).fails_with("its own node");
    let forged = merged(
        gpu_node("two"),
        json!({"status": {"agent": {"address": "127.0.0.1:1", "fingerprint": "00", "version": "0"}}}),
    );
    as_agent(&team, &one, "one", &forged).args(["--subresource=status"]).fails_with("its own node");
}

#[test]
fn each_role_has_what_it_needs_and_no_more() {
    let team = Sandbox::create();
    for role in ["view", "edit"] {
        team.kubectl(&format!("create rolebinding {role} --clusterrole=gputrace-{role} --user={role}")).run();
    }
    let [agent, operator] =
        ["agent", "operator"].map(|name| format!("system:serviceaccount:gputrace:gputrace-{name}"));
    for (user, action, allowed) in [
        ("view", "list gtr", true),
        ("view", "create gtr", false),
        ("view", "list gpunodes --all-namespaces", true),
        ("view", "create gputracetickets", false),
        ("view", "list gputracetickets", false),
        ("view", "list gputracetriggers", true),
        ("view", "create gputracetriggers", false),
        ("edit", "create gputracetriggers", true),
        ("view", "get services/https:gputrace:https --subresource=proxy --namespace=gputrace", true),
        ("view", "get services/other --subresource=proxy --namespace=gputrace", false),
        ("edit", "create gtr", true),
        ("edit", "create gtr --namespace=default", false),
        ("edit", "patch gtr --subresource=status", false),
        ("edit", "create gputraceoperators", false),
        (&agent, "create gputraceoperators --namespace=gputrace", false),
        (&agent, "get secrets", false),
        (&agent, "patch pods", false),
        (&operator, "get secrets", false),
        (&operator, "patch gtr", false),
        (&operator, "patch gputracetriggers", false),
        (&operator, "patch gpunodes --all-namespaces", false),
    ] {
        let answer = team.kubectl(&format!("auth can-i {action} --as={user}")).attempt();
        assert_eq!(answer.is_ok(), allowed, "{user}: {action}");
    }
}
