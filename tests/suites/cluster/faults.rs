//! Every request ends in a true state, no trace is taken twice or lost, and no trainer is harmed.

use gputrace_api::{Phase, Reason, TraceState};
use gputrace_tests::cluster::{Process, Trainer, lab, nodes, on_node};
use gputrace_tests::{OnDrop, Sandbox, assert_failed, kubectl, until};
use serde_json::json;

use crate::servers::{assert_traced_once, servers, trace_through_an_outage};
use crate::{all, pod};

#[test]
fn the_operator_is_killed_in_each_phase() {
    let team = servers(&[("pending", 0), ("recording", 1), ("stored", 0), ("unnoted", 1), ("unseen", 0)]);
    let operator = Process::leader();
    let pending = team.request(pod("pending", json!({"startAfter": "12s"})));
    let recording = team.request(pod("recording", json!({"duration": "15s"})));
    let unnoted = team.request(pod("unnoted", json!({"duration": "15s"})));
    let stored = team.request(pod("stored", json!({"duration": "6s"})));
    for name in [&recording, &unnoted, &stored] {
        team.until_all(name, TraceState::Recording);
    }
    let _frozen = operator.freeze();
    // As if it had been killed between its order and its note of it.
    let forget = r#"--patch={"status":{"phase":"Pending","attempt":0,"targetNodes":null}}"#;
    team.kubectl(&format!("patch gtr/{unnoted} --subresource=status --type=merge {forget}")).run();
    let unseen = team.request(pod("unseen", json!({})));
    team.until_all(&stored, TraceState::Stored);
    assert_eq!(team.status(&stored).phase, Phase::Tracing);
    operator.signal("KILL");

    for name in [pending, recording, unnoted, stored, unseen] {
        assert_traced_once(&team, &team.succeeded(&name));
    }
}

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
fn the_api_server_is_away_and_an_agent_dies_with_its_entry_unwritten() {
    trace_through_an_outage(|| ());
}

#[test]
fn a_node_that_is_cut_off_is_missing_and_its_trace_is_listed_once_it_is_back() {
    let Some(cut) = lab("link 2 cut") else { return };
    let team = servers(&[("a", 0), ("b", 1)]);
    let name = team.request(all(json!({"duration": "5s", "timeout": "17s"})));
    team.until_all(&name, TraceState::Recording);
    cut.run();
    let mend = OnDrop::new(lab("link 2 mend").unwrap());
    team.kubectl(&format!("wait gtr/{name} --for=condition=Finished --timeout=100s")).run();
    drop(mend);

    let status = team.until_all(&name, TraceState::Stored);
    assert_eq!((status.phase, &status.missing[0].node), (Phase::PartiallySucceeded, &nodes()[1]));
    assert_traced_once(&team, &status);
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
