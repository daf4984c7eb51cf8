//! What the operator decides without an agent.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use gputrace_api::{Phase, Reason};
use gputrace_tests::{Sandbox, assert_failed, kubectl, program, repository, until};
use nix::sys::signal::{Signal, kill};
use serde_json::json;

use crate::{pod, run_pod};

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

#[test]
fn a_mistyped_pod_gets_the_near_names_and_a_warning_event() {
    let team = Sandbox::create();
    run_pod(&team, "llama-worker-0", "n", json!({}));
    let status = team.expect_failure(
        json!({"target": {"pod": "lama-worker-0"}}),
        Reason::PodNotFound,
        "Near it: llama-worker-0.",
    );
    let states: Vec<_> = status.conditions.iter().map(|c| format!("{}={}", c.type_, c.status)).collect();
    assert_eq!(states, ["Ready=False", "Stalled=True", "Finished=True"]);
    let warnings = || team.kubectl("get events --field-selector=type=Warning").run();
    until("an Event", || warnings().contains("PodNotFound: The namespace").then_some(()));
}

#[test]
fn a_pod_that_never_starts_is_waited_for_until_the_timeout_which_names_it() {
    let team = Sandbox::create();
    team.apply(&pod("a", json!({}))).run();
    let name = team.request(json!({"target": {"pod": "a"}, "timeout": "6s"}));
    let waiting = team.until_reason(&name, Reason::PodNotRunning);
    let states: Vec<_> = waiting.conditions.iter().map(|c| format!("{}={}", c.type_, c.status)).collect();
    assert_eq!(
        (waiting.phase, states.join(" ")),
        (Phase::Pending, "Ready=Unknown Reconciling=True Finished=False".into())
    );
    assert_failed(&team.finished(&name), Reason::PodNotRunning, "until the timeout");
}

#[test]
fn a_node_with_no_agent_is_told_from_one_whose_agent_does_not_answer() {
    let team = Sandbox::create();
    let agent = json!({"address": format!("127.0.0.1:{}", free_port()), "fingerprint": "00", "version": "0"});
    let node = json!({"apiVersion": "gputrace.dev/v1alpha1", "kind": "GpuNode", "metadata": {"name": "dead"}, "spec": {}, "status": {"agent": agent}});
    team.apply(&node).run();
    team.apply(&node).args(["--server-side", "--subresource=status"]).run();
    let dead = team.request(json!({"target": {"node": "dead"}}));
    team.expect_failure(
        json!({"target": {"node": "bare"}}),
        Reason::NoAgent,
        "node/bare: The node has no gputrace agent",
    );
    assert_failed(&team.finished(&dead), Reason::AgentUnreachable, "refused");
}

#[test]
fn a_standby_replica_is_ready_has_metrics_and_stops_cleanly() {
    let port = free_port();
    let mut standby = program("gputrace-operator").args([
        "--namespace=gputrace",
        "--name=second",
        &format!("--metrics-port={port}"),
    ]);
    until("a leader", || {
        kubectl("--namespace=gputrace get lease/gputrace-operator")
            .attempt()
            .ok()
            .filter(|lease| lease.contains("first"))
    });
    let mut child = standby
        .command
        .env("KUBECONFIG", repository().join(".dev/api-server/operator.kubeconfig"))
        .spawn()
        .unwrap();
    let get = |path: &str| {
        let (mut stream, mut answer) = (TcpStream::connect(("127.0.0.1", port)).ok()?, String::new());
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n").ok()?;
        stream.read_to_string(&mut answer).ok().map(|_| answer).filter(|answer| answer.contains("200 OK"))
    };
    until("readiness", || get("/readyz"));
    let (health, metrics) = (get("/healthz"), get("/metrics"));
    kill(nix::unistd::Pid::from_raw(child.id().cast_signed()), Signal::SIGTERM).unwrap();
    assert!(child.wait().unwrap().success());
    assert!(health.is_some() && metrics.unwrap().contains("gputrace_operator_leader 0"));
}
