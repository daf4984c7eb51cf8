//! Agents that are dead, slow, or of another release.

use gputrace_api::Phase;
use gputrace_protocol::calls::{Call, ListFolders, ListOpenOrders, PlaceOrder, TakeSurvey};
use gputrace_protocol::{Reason, TraceState};
use gputrace_tests::Status;
use serde_json::json;

use crate::harness::delays::{Point, allow_time_for};
use crate::harness::node::{Mishap, Release};
use crate::harness::operator::Operator;
use crate::harness::request::stored;
use crate::harness::team::{Team, on_both_paths};

fn missing_nodes(status: &Status) -> Vec<&str> {
    status.missing.iter().map(|missing| missing.node.as_str()).collect()
}

#[test]
fn a_dead_agent_is_waited_for_and_then_left_out() {
    let _operator = Operator::shared(&[]);
    let team = Team::ahead_of_others(2);
    team.agents[1].kill();
    let request = team.request(json!({}));
    request.when("a wait", |status| {
        (status.phase, status.reason) == (Phase::Pending, Some(Reason::AgentUnreachable))
    });
    let status = request.finished();
    assert_eq!((status.phase, status.reason), (Phase::PartiallySucceeded, Some(Reason::AgentUnreachable)));
    assert_eq!(
        (missing_nodes(&status), team.times_traced()),
        (vec![team.agents[1].name.as_str()], vec![1, 0])
    );
}

on_both_paths!(an_agent_that_restarts_during_a_trace_still_delivers_it);
fn an_agent_that_restarts_during_a_trace_still_delivers_it(nodes: usize) {
    let _operator = Operator::shared(&[]);
    let team = Team::on_nodes(nodes);
    let agent = &team.agents[0];
    agent.pause_at(TraceState::Recording);
    let request = team.request(json!({}));
    request.until_tracing();
    agent.until_recording();
    agent.kill();
    request.when("the other traces", |status| stored(status).len() == nodes - 1);
    agent.resume();
    agent.start();
    assert_eq!((request.succeeded().attempt, team.times_traced()), (1, vec![1; nodes]));
}

#[test]
fn an_order_that_a_restart_loses_is_sent_again() {
    let _operator = Operator::shared(&[]);
    let team = Team::on_nodes(1);
    let agent = &team.agents[0];
    agent.pause_at(TraceState::Waiting);
    let request = team.request(json!({}));
    agent.until_ordered();
    agent.kill();
    agent.resume();
    agent.start();
    assert_eq!((request.succeeded().attempt, agent.times_traced()), (2, 1));
}

on_both_paths!(an_agent_that_dies_during_a_trace_is_named_at_the_timeout);
fn an_agent_that_dies_during_a_trace_is_named_at_the_timeout(nodes: usize) {
    let _operator = Operator::shared(&[]);
    let team = Team::ahead_of_others(nodes);
    team.agents[0].pause_at(TraceState::Recording);
    let request = team.request(json!({"timeout": "25s"}));
    team.agents[0].until_recording();
    team.agents[0].kill();
    let status = request.finished();
    assert_eq!((status.reason, stored(&status).len()), (Some(Reason::Timeout), nodes - 1));
    assert_eq!(missing_nodes(&status), [&team.agents[0].name]);
    assert!(status.message.contains("cannot reach the agent"), "{}", status.message);
}

#[test]
fn no_rank_starts_before_a_slow_agent_has_answered_its_survey() {
    let _operator = Operator::shared(&[]);
    let team = Team::on_nodes(2);
    let survey = team.agents[1].hold(TakeSurvey::NAME, Point::Answer);
    let request = team.request(json!({}));
    survey.until_reached();
    allow_time_for(|| team.agents[0].times_traced() > 0);
    assert_eq!(team.times_traced(), [0, 0]);
    survey.release();
    assert_eq!(stored(&request.succeeded()).len(), 2);
}

#[test]
fn an_agent_that_hangs_does_not_stall_the_other_requests_of_its_namespace() {
    let _operator = Operator::shared(&[]);
    let team = Team::on_nodes(2);
    let surveys = team.agents[0].hold(TakeSurvey::NAME, Point::Arrival);
    let stuck: Vec<_> = (0..9).map(|_| team.request(json!({"target": {"pod": "trainer-0"}}))).collect();
    surveys.until_reached();
    team.request(json!({"target": {"pod": "trainer-1"}})).succeeded();
    assert!(
        stuck.iter().all(|request| !request.latest().phase.is_finished()),
        "it had to wait for another to fail"
    );
}

on_both_paths!(a_node_whose_answer_to_the_order_is_lost_still_counts);
fn a_node_whose_answer_to_the_order_is_lost_still_counts(nodes: usize) {
    let _operator = Operator::shared(&[]);
    let team = Team::on_nodes(nodes);
    let _lost = team.agents[0].hold_next(PlaceOrder::NAME, Point::Answer);
    let status = team.request(json!({})).succeeded();
    assert_eq!((stored(&status).len(), team.times_traced()), (nodes, vec![1; nodes]));
    assert_eq!(status.summary.map(|summary| summary.traces), nodes.try_into().ok());
}

on_both_paths!(a_job_is_not_tried_again_when_only_the_node_with_a_lost_answer_recorded);
fn a_job_is_not_tried_again_when_only_the_node_with_a_lost_answer_recorded(nodes: usize) {
    let _operator = Operator::shared(&[]);
    let team = Team::on_nodes(nodes);
    let _lost = team.agents[0].hold_next(PlaceOrder::NAME, Point::Answer);
    team.agents[1..].iter().for_each(|agent| agent.expect(&[Mishap::DroppedStart]));
    let status = team.request(json!({})).finished();
    assert_eq!((status.attempt, stored(&status).len(), team.agents[0].times_traced()), (1, 1, 1));
}

on_both_paths!(agents_of_the_first_release_trace_beside_current_ones_and_get_no_new_call);
fn agents_of_the_first_release_trace_beside_current_ones_and_get_no_new_call(nodes: usize) {
    let _operator = Operator::shared(&[]);
    let releases: Vec<_> = [Release::First, Release::Current].into_iter().cycle().take(nodes).collect();
    let team = Team::on_releases(&releases);
    let status = team.request(json!({})).succeeded();
    assert_eq!(status.summary.map(|summary| summary.traces), nodes.try_into().ok());
    assert_eq!(
        (team.agents[0].calls::<ListOpenOrders>().len(), team.agents[0].calls::<ListFolders>().len()),
        (0, 0)
    );
}

#[test]
fn an_agent_of_the_first_release_is_never_sent_an_inspection_which_it_would_take_for_a_trace() {
    let _operator = Operator::shared(&[]);
    let team = Team::on_releases(&[Release::First]);
    let status = team.request(json!({"mode": "Inspect"})).finished();
    assert!(status.phase == Phase::Failed && status.message.contains("capability Inspection"), "{status:?}");
    assert_eq!((team.agents[0].calls::<TakeSurvey>().len(), team.times_traced()), (0, vec![0]));
}

#[test]
fn an_agent_gets_no_order_of_a_kind_that_it_does_not_list() {
    let _operator = Operator::shared(&[]);
    let team = Team::on_releases(&[Release::Current, Release::WithoutTraces]);
    let status = team.request(json!({})).finished();
    assert_eq!(
        (status.phase, missing_nodes(&status)),
        (Phase::PartiallySucceeded, vec![team.agents[1].name.as_str()])
    );
    assert_eq!(team.agents[1].calls::<PlaceOrder>(), []);
}
