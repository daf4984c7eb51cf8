//! Runs, while the operator or an agent is away.

use gputrace_api::run::RunState::{Aborted, Running};
use gputrace_tests::cluster::{Process, Trainer, nodes};
use gputrace_tests::{Sandbox, kubectl};
use serde_json::json;

#[test]
fn a_run_is_aborted_also_when_the_operator_was_away_and_a_frozen_agent_leaves_a_gap() {
    let team = Sandbox::for_pods();
    let user = team.user("edit");
    team.start([("a", 0), ("b", 1), ("c", 0)].map(|(name, node)| Trainer::new(name, "bulk.py 1 1").on(node)));
    for name in ["a", "b", "c"] {
        team.run_when(name, |run| run.worker_count == 1);
    }
    let agent = Process::agent(&nodes()[1]);
    let frozen = agent.freeze();
    let live = user.plugin("top").json();
    assert_eq!(
        (live["workers"].as_array().unwrap().len(), &live["gaps"][0]["node"]),
        (2, &json!(nodes()[1]))
    );
    assert_eq!(team.run_when("b", |_| true).state, Running);

    kubectl("--namespace=gputrace scale deployment/gputrace-operator --replicas=0").run();
    kubectl("--namespace=gputrace wait pods --selector=app.kubernetes.io/component=operator --for=delete --timeout=100s")
        .run();
    team.kubectl("delete pod/a").run();
    kubectl(&format!("delete gpunode/{}", nodes()[1])).run();
    kubectl("--namespace=gputrace scale deployment/gputrace-operator --replicas=1").run();
    assert!(team.run_when("a", |run| run.state == Aborted).detail.contains("deleted"));
    assert!(team.run_when("b", |run| run.state == Aborted).detail.contains("vanished"));
    drop(frozen);

    team.run_when("b", |run| run.state == Running);
    assert_eq!(team.run_when("c", |run| run.state == Running).attempt_count, 1);
}
