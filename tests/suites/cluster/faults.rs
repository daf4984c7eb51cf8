//! Every request ends in a true state, no trace is taken twice or lost, and no trainer is harmed.

use gputrace_api::{Reason, TraceState};
use gputrace_tests::cluster::{Process, Trainer, nodes, on_node};
use gputrace_tests::{Sandbox, assert_failed, kubectl, until};
use serde_json::json;

use crate::pod;
use crate::servers::{assert_traced_once, servers};

#[test]
fn the_agent_is_killed_in_each_phase() {
    let team = servers(&[("pending", 1), ("recording", 1), ("complete", 1), ("armed", 1)]);
    let (agent, armed_trainer) = (Process::agent(&nodes()[1]), Process::of_pod(&team.name, "armed"));
    let pending = team.request(pod("pending", json!({"startAfter": "8s"})));
    let recording = team.request(pod("recording", json!({"duration": "15s"})));
    let complete = team.request(pod("complete", json!({"duration": "8s"})));
    team.until_all(&recording, TraceState::Recording);
    team.until_all(&complete, TraceState::Recording);
    // Frozen, it cannot fetch its config before the agent goes.
    let frozen_trainer = armed_trainer.freeze();
    let armed = team.request(pod("armed", json!({})));
    team.status_when(&armed, "an order", |status| status.attempt > 0);
    let _frozen = agent.freeze();
    drop(frozen_trainer);
    until("a whole file", || {
        Some(team.leftovers("complete")).filter(|name| !name.is_empty() && !name.contains(".tmp"))
    });
    agent.signal("KILL");

    for name in [pending, recording, complete, armed] {
        assert_traced_once(&team, &team.succeeded(&name));
    }
}

#[test]
fn a_trainer_steps_on_while_its_agent_is_frozen_and_the_timeout_holds_without_it() {
    let team = servers(&[("a", 1)]);
    let agent = Process::agent(&nodes()[1]);
    let name = team.request(pod("a", json!({"duration": "5s", "timeout": "14s"})));
    team.until_all(&name, TraceState::Recording);
    let frozen = agent.freeze();
    let status = team.finished(&name);
    // By now the process has written its trace, and its polls have piled up.
    team.until_another_step("a");
    team.user("edit").plugin("get deleted").fails_with(&format!("{} may have traces of it", nodes()[1]));
    drop(frozen);
    assert_failed(&status, Reason::Timeout, &nodes()[1]);

    assert_traced_once(&team, &team.until_all(&name, TraceState::Stored));
    // Had the agent answered the polls that piled up, every config would now come too late.
    team.trace(pod("a", json!({})));
}

#[test]
fn a_pods_socket_closes_with_the_pod_and_a_deleted_gpu_node_comes_back() {
    let node = &nodes()[0];
    let team = Sandbox::for_pods();
    team.start([Trainer::new("a", "swallower.py")]);
    let (agent, client) = (Process::agent(node), Process::of_pod(&team.name, "a"));
    let inode =
        on_node(node, &format!("awk '/@dynolog@/ {{ print $7 }}' /proc/{}/net/unix", client.pid)).run();
    let is_open = || {
        on_node(node, &format!("ls -l /proc/{}/fd", agent.pid)).run().contains(&format!("socket:[{inode}]"))
    };
    assert!(is_open() && agent.metric("gputrace_agent_sockets") > 0);
    team.kubectl("delete pod/a").run();
    until("the socket to close", || (!is_open()).then_some(()));

    kubectl(&format!("delete gpunode/{node}")).run();
    until("the GpuNode", || {
        kubectl(&format!("wait gpunode/{node} --for=jsonpath={{.status.agent.address}}")).attempt().ok()
    });
}
