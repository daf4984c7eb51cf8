//! A request that is deleted must not trace its job.

use gputrace_protocol::calls::{Call, PlaceOrder, Withdraw};
use gputrace_protocol::{TraceState, WithdrawalCause};
use serde_json::json;

use crate::harness::agent::Agent;
use crate::harness::delays::{Point, allow_time_for};
use crate::harness::node::Release;
use crate::harness::operator::Operator;
use crate::harness::request::Request;
use crate::harness::team::{MAX_DIRECT_NODES, Team, on_both_paths};

/// Applies a request whose orders every agent takes, and no process gets.
fn request_that_waits(team: &Team) -> Request {
    team.agents.iter().for_each(|agent| agent.pause_at(TraceState::Waiting));
    let request = team.request(json!({}));
    request.until_tracing();
    team.agents.iter().for_each(Agent::until_ordered);
    request
}

#[track_caller]
fn until_withdrawn(agent: &Agent) {
    agent.until("the withdrawal", |node| node.open_orders().is_empty());
    let causes: Vec<_> = agent.node().captures.values().map(|capture| capture.withdrawn).collect();
    assert_eq!((causes, agent.times_traced()), (vec![Some(WithdrawalCause::Deleted)], 0));
}

on_both_paths!(a_deletion_takes_the_open_orders_back);
fn a_deletion_takes_the_open_orders_back(nodes: usize) {
    let _operator = Operator::shared(&[]);
    let team = Team::on_nodes(nodes);
    request_that_waits(&team).delete();
    team.agents.iter().for_each(until_withdrawn);
}

#[test]
fn a_deletion_while_no_operator_runs_is_caught_up_on_and_other_orders_stay() {
    let mut operator = Operator::exclusive(&[]);
    let [direct, batched, other] = [1, MAX_DIRECT_NODES + 1, 1].map(Team::on_nodes);
    let [first, second, kept] = [&direct, &batched, &other].map(request_that_waits);
    operator.stop();
    first.delete();
    second.delete();
    operator.start();
    direct.agents.iter().chain(&batched.agents).for_each(until_withdrawn);
    other.agents[0].resume();
    kept.succeeded();
}

#[test]
fn an_order_that_its_withdrawal_overtakes_traces_nothing() {
    let _operator = Operator::shared(&[]);
    let team = Team::on_nodes(1);
    let agent = &team.agents[0];
    let [arrival, answer] = [Point::Arrival, Point::Answer].map(|point| agent.hold(PlaceOrder::NAME, point));
    let withdrawal = agent.hold(Withdraw::NAME, Point::Answer);
    let request = team.request(json!({}));
    arrival.until_reached();
    request.delete();
    withdrawal.until_reached();
    arrival.release();
    answer.until_reached();
    assert!(agent.node().captures.is_empty());
}

#[test]
fn an_old_agent_which_forgets_an_early_withdrawal_gets_another_once_it_has_answered_the_order() {
    let _operator = Operator::shared(&[]);
    let team = Team::on_releases(&[Release::First]);
    let agent = &team.agents[0];
    agent.pause_at(TraceState::Waiting);
    let order = agent.hold(PlaceOrder::NAME, Point::Arrival);
    let request = team.request(json!({}));
    order.until_reached();
    request.delete();
    allow_time_for(|| !agent.calls::<Withdraw>().is_empty());
    order.release();
    agent.until_ordered();
    until_withdrawn(agent);
}
