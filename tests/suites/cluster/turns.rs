//! Requests that meet each other, are cancelled or deleted, or lose their pod.

use gputrace_api::{Phase, Reason, TraceState};
use gputrace_tests::cluster::{Trainer, nodes, on_node, read_trace};
use gputrace_tests::{Sandbox, assert_failed, traces};
use serde_json::json;

use crate::pod;

fn one_server() -> Sandbox {
    let team = Sandbox::for_pods();
    team.start([Trainer::new("a", "trainer.py serve")]);
    team
}

#[test]
fn cancel_withdraws_what_waits_and_says_who_still_records() {
    let team = one_server();
    let long = team.request(pod("a", json!({"duration": "12s"})));
    team.until_all(&long, TraceState::Recording);
    let [withdrawn, next] = [(); 2].map(|()| team.request(pod("a", json!({}))));
    assert!(team.until_reason(&withdrawn, Reason::WaitingForTurn).message.contains(&long));
    team.cancel(&withdrawn);
    team.cancel(&long);
    assert_failed(&team.finished(&withdrawn), Reason::Cancelled, "new name");
    assert_failed(&team.finished(&long), Reason::Cancelled, "Still recording, or about to: pod/a pid 1.");

    team.succeeded(&next);
    let late = team.until_all(&long, TraceState::Stored);
    assert_eq!(late.phase, Phase::Failed);
    read_trace(&late, &traces(&late)[0].path);
    assert_eq!(team.times_traced("a"), 2);
    team.assert_unharmed("a");
}

#[test]
fn a_config_that_is_withdrawn_before_the_poll_never_reaches_the_process() {
    let team = Sandbox::for_pods();
    team.start([Trainer::new("a", "swallower.py 12")]);
    let answers = |count| {
        gputrace_tests::until("a poll", || {
            (team.log("a").matches("answered").count() >= count).then_some(())
        });
    };
    answers(2);
    let name = team.request(pod("a", json!({})));
    team.until_all(&name, TraceState::Waiting);
    team.cancel(&name);
    assert_failed(&team.finished(&name), Reason::Cancelled, "before the process got it");
    answers(3);
    assert!(!team.log("a").contains("with a config"));
}

#[test]
fn a_trace_that_outlasts_its_timeout_is_still_taken_out_of_the_pod() {
    let team = one_server();
    team.trace(pod("a", json!({})));
    let name = team.request(pod(
        "a",
        json!({"duration": "8s", "warmup": "0s", "timeout": "8100ms", "ignoreHeadroom": true}),
    ));
    assert_failed(&team.finished(&name), Reason::Timeout, "Still recording");
    team.until_all(&name, TraceState::Stored);
    team.assert_unharmed("a");
}

#[test]
fn a_request_that_is_deleted_and_made_again_mid_trace_gets_a_trace_of_its_own() {
    let team = one_server();
    team.apply(&Sandbox::manifest("same", pod("a", json!({"duration": "6s"})))).run();
    let old = traces(&team.until_all("same", TraceState::Recording));
    team.kubectl("delete gtr/same").run();
    team.apply(&Sandbox::manifest("same", pod("a", json!({})))).run();

    let new = team.succeeded("same");
    assert_ne!(traces(&new)[0].trace_id, old[0].trace_id);
    let stored =
        on_node(&nodes()[0], &format!("ls /proc/1/root/var/lib/gputrace/{}/*/*.gz", team.name)).run();
    assert!(stored.lines().count() == 2 && stored.contains(&new.trace_path), "both are kept: {stored}");
    team.assert_unharmed("a");
}

#[test]
fn a_pod_that_is_deleted_and_made_again_mid_trace_is_not_mistaken_for_the_old_one() {
    let team = one_server();
    let name = team.request(pod("a", json!({"duration": "9s"})));
    team.until_all(&name, TraceState::Recording);
    team.kubectl("delete pod/a").run();
    team.start([Trainer::new("a", "trainer.py serve")]);
    assert_failed(&team.finished(&name), Reason::ProcessExited, "The pod was deleted or evicted");
    team.trace(pod("a", json!({})));
    assert_eq!(team.times_traced("a"), 1);
}

#[test]
fn requests_that_overlap_on_some_pods_all_finish() {
    let team = Sandbox::for_pods();
    let member = |name, node| {
        Trainer::new(name, "trainer.py serve").on(node).with(json!({"metadata": {"labels": {"name": name}}}))
    };
    team.start([member("a", 0), member("b", 1), member("c", 0)]);
    let sets = [["a", "b"], ["b", "c"], ["c", "a"], ["b", "a"]];
    let spec = |set| json!({"target": {"selector": {"matchExpressions": [{"key": "name", "operator": "In", "values": set}]}}});
    team.create_all(
        sets.iter().enumerate().map(|(index, set)| Sandbox::manifest(&format!("r{index}"), spec(set))),
    );
    for index in 0..sets.len() {
        assert_eq!(traces(&team.succeeded(&format!("r{index}"))).len(), 2);
    }
    assert_eq!(["a", "b", "c"].map(|name| team.times_traced(name)), [3, 3, 2]);
}
