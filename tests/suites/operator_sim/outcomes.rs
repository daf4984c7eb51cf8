//! How a request ends, when the agents write their entries and when the operator does.

use gputrace_api::Phase;
use gputrace_protocol::calls::{PlaceOrder, Withdraw};
use gputrace_protocol::{Purpose, Reason, TraceState, Window};
use gputrace_tests::{Status, api, assert_failed, traces, until};
use serde_json::json;

use crate::harness::agent::Agent;
use crate::harness::delays::allow_time_for;
use crate::harness::node::Mishap;
use crate::harness::operator::Operator;
use crate::harness::request::{Request, stored};
use crate::harness::team::{MAX_DIRECT_NODES, Team, on_both_paths};

/// The field managers of a node's entry.
fn writers(request: &Request, node: &str) -> Vec<String> {
    let (object, key) = (api::get(&request.path).unwrap(), format!("k:{}", json!({"name": node})));
    let managers = object["metadata"]["managedFields"].as_array().unwrap().iter();
    let owners = managers.filter(|manager| manager["fieldsV1"]["f:status"]["f:nodes"].get(&key).is_some());
    owners.map(|manager| manager["manager"].as_str().unwrap().to_owned()).collect()
}

/// Traces a whole job, and asserts what is the same on both paths.
fn trace_whole_job(team: &Team) -> (Request, Status) {
    let (request, nodes) = (team.request(json!({})), team.agents.len());
    let status = request.succeeded();
    assert_eq!((stored(&status).len(), status.attempt, team.times_traced()), (nodes, 1, vec![1; nodes]));
    assert_eq!(status.summary.as_ref().map(|summary| summary.traces), nodes.try_into().ok());
    assert_eq!(
        status.trace_path,
        format!("/var/lib/gputrace/{}/{}-{}", team.namespace(), request.name, request.uid)
    );
    assert_eq!(status.start_skew_microseconds, Some(0), "every node gets the same start");
    assert_eq!(status.warnings, [""; 0]);
    (request, status)
}

#[test]
fn on_eight_nodes_each_agent_writes_its_own_entry() {
    let _operator = Operator::shared(&[]);
    let team = Team::on_nodes(MAX_DIRECT_NODES);
    let (request, status) = trace_whole_job(&team);
    assert_eq!((status.batched, status.target_nodes.len()), (false, MAX_DIRECT_NODES));
    for Agent { name, .. } in &team.agents {
        assert_eq!(writers(&request, name), [format!("gputrace-agent/{name}")]);
    }
}

#[test]
fn on_nine_nodes_the_operator_writes_every_entry() {
    let _operator = Operator::shared(&[]);
    let team = Team::on_nodes(MAX_DIRECT_NODES + 1);
    let (request, status) = trace_whole_job(&team);
    assert_eq!((status.batched, status.target_nodes.len()), (true, 0));
    for Agent { name, .. } in &team.agents {
        assert_eq!(writers(&request, name), ["gputrace-operator"]);
    }
}

#[test]
fn with_agents_of_release_1_a_trace_by_iterations_has_one_rank_measured_and_all_get_the_same_steps() {
    let _operator = Operator::shared(&[]);
    let team = Team::on_nodes(2);
    team.request(json!({"iterations": 3})).succeeded();
    let [first, second] = [0, 1].map(|index| team.agents[index].calls::<PlaceOrder>());
    assert_eq!((first[0].purpose, second.len()), (Purpose::Pacing, 1));
    assert!(matches!(second[0].window, Window::Steps { count: 4, .. }));
    assert_eq!(first.last().unwrap().window, second[0].window);
}

on_both_paths!(ranks_that_fail_beside_a_trace_are_named_and_not_tried_again);
fn ranks_that_fail_beside_a_trace_are_named_and_not_tried_again(nodes: usize) {
    let _operator = Operator::shared(&[]);
    let team = Team::on_nodes(nodes);
    team.agents[0].expect(&[Mishap::DroppedStart]);
    team.agents[1].expect(&[Mishap::Exit]);
    let status = team.request(json!({})).finished();
    assert_eq!(
        (status.phase, status.attempt, stored(&status).len()),
        (Phase::PartiallySucceeded, 1, nodes - 2)
    );
    let reasons: Vec<_> = traces(&status).iter().filter_map(|trace| trace.reason).collect();
    assert_eq!(reasons, [Reason::RequestDropped, Reason::ProcessExited]);
    assert!(status.message.contains("pod/trainer-0 rank 0: "), "{}", status.message);
}

on_both_paths!(a_start_that_every_rank_drops_is_tried_three_times);
fn a_start_that_every_rank_drops_is_tried_three_times(nodes: usize) {
    let _operator = Operator::shared(&[]);
    let team = Team::on_nodes(nodes);
    team.agents.iter().for_each(|agent| agent.expect(&[Mishap::DroppedStart; 4]));
    let unlucky = team.request(json!({})).finished();
    assert_failed(&unlucky, Reason::RequestDropped, "did not start");
    assert_eq!((unlucky.attempt, team.times_traced()), (3, vec![0; nodes]));

    let next = team.request(json!({})).succeeded();
    assert_eq!((next.attempt, stored(&next).len(), team.times_traced()), (2, nodes, vec![1; nodes]));
}

/// Applies a request, and waits until the first node has stored its trace, the second records, and the rest wait.
fn request_half_way(team: &Team, timeout: &str) -> Request {
    team.agents[1].pause_at(TraceState::Recording);
    team.agents[2..].iter().for_each(|agent| agent.pause_at(TraceState::Waiting));
    let request = team.request(json!({"timeout": timeout}));
    team.agents.iter().for_each(Agent::until_ordered);
    team.agents[0].until_stored();
    team.agents[1].until_recording();
    request
}

/// Asserts that what was stored stays, that what records is listed when it ends, and that the rest never starts.
fn assert_cut_short(team: &Team, request: &Request, reason: Reason) {
    let status = request.finished();
    assert_eq!(
        (status.phase, status.reason, stored(&status).len()),
        (Phase::PartiallySucceeded, Some(reason), 1)
    );
    assert!(status.message.contains("Still recording, or about to: pod/trainer-1"), "{}", status.message);

    team.agents.iter().for_each(Agent::resume);
    request.when("the late trace", |status| stored(status).len() == 2);
    assert_eq!((team.times_traced()[..2].to_vec(), team.times_traced().iter().sum()), (vec![1, 1], 2));
}

on_both_paths!(a_cancel_keeps_what_was_recorded_and_starts_nothing_more);
fn a_cancel_keeps_what_was_recorded_and_starts_nothing_more(nodes: usize) {
    let _operator = Operator::shared(&[]);
    let team = Team::on_nodes(nodes);
    let request = request_half_way(&team, "5m");
    request.cancel();
    assert_cut_short(&team, &request, Reason::Cancelled);
}

on_both_paths!(a_timeout_keeps_what_was_recorded_and_starts_nothing_more);
fn a_timeout_keeps_what_was_recorded_and_starts_nothing_more(nodes: usize) {
    let _operator = Operator::shared(&[]);
    let team = Team::ahead_of_others(nodes);
    assert_cut_short(&team, &request_half_way(&team, "25s"), Reason::Timeout);
}

on_both_paths!(the_message_stops_saying_still_recording_once_the_trace_is_listed);
fn the_message_stops_saying_still_recording_once_the_trace_is_listed(nodes: usize) {
    let _operator = Operator::shared(&[]);
    let team = Team::on_nodes(nodes);
    let request = request_half_way(&team, "5m");
    request.cancel();
    let says_recording = |status: &Status| status.message.to_lowercase().contains("still recording");
    assert!(says_recording(&request.finished()));
    team.agents[1].resume();
    request.when("a current message", |status| stored(status).len() == 2 && !says_recording(status));
}

#[test]
fn a_cancel_claims_no_trace_that_the_status_does_not_list() {
    let _operator = Operator::shared(&[]);
    let team = Team::on_nodes(1);
    let agent = &team.agents[0];
    agent.node().is_cut_off_from_api_server = true;
    let request = team.request(json!({}));
    request.until_tracing();
    agent.until_stored();
    request.cancel();
    until("the withdrawal", || agent.calls::<Withdraw>().pop());
    allow_time_for(|| request.latest().phase.is_finished());

    agent.node().is_cut_off_from_api_server = false;
    request.finished();
    request.when("the trace", |status| stored(status).len() == 1);
}
