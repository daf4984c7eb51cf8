//! An operator that is killed or frozen, and the one that takes its place.

use std::collections::BTreeSet;

use gputrace_protocol::calls::{self, Call, PlaceOrder, TakeSurvey};
use gputrace_protocol::{Reason, TraceState};
use gputrace_tests::{Status, assert_failed};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::agent::Agent;
use crate::harness::delays::{Hold, Point, allow_time_for};
use crate::harness::operator::Operator;
use crate::harness::request::{Request, stored};
use crate::harness::team::{MAX_DIRECT_NODES, Team};

#[test]
fn an_operator_that_is_killed_amid_its_orders_is_followed_by_one_that_traces_no_process_twice() {
    let mut operator = Operator::exclusive(&[]);
    let teams = [3, MAX_DIRECT_NODES + 1].map(Team::on_nodes);
    // The first node's order is taken and not answered, and the second's arrives only after the request's end.
    let holds = teams.each_ref().map(|Team { agents, .. }| {
        [
            agents[0].hold_next(PlaceOrder::NAME, Point::Answer),
            agents[1].hold_next(PlaceOrder::NAME, Point::Arrival),
        ]
    });
    let requests = teams.each_ref().map(|team| team.request(json!({})));
    holds.iter().flatten().for_each(Hold::until_reached);
    teams.iter().flat_map(|team| &team.agents[2..]).for_each(Agent::until_ordered);
    operator.kill();
    for team in &teams {
        team.agents[0].until_stored();
    }

    operator.start();
    let finished = requests.each_ref().map(Request::finished);
    let late_orders = teams.each_ref().map(|team| team.agents[1].hold_next(PlaceOrder::NAME, Point::Answer));
    drop(holds);
    late_orders.iter().for_each(Hold::until_reached);
    for (team, status) in teams.iter().zip(finished) {
        // The second node may be ordered again, or left out: its start may have passed.
        let (mut expected, late_node) = (vec![1; team.agents.len()], &team.agents[1]);
        expected[1] = usize::from(status.missing.iter().all(|missing| missing.node != late_node.name));
        assert_eq!((status.attempt, stored(&status).len()), (1, expected.iter().sum()));
        assert_eq!((team.times_traced(), late_node.node().open_orders()), (expected, vec![]));
        assert_eq!(status.start_skew_microseconds, Some(0), "all share the first operator's start");
    }
}

#[test]
fn traces_that_end_while_no_operator_runs_are_listed() {
    let mut operator = Operator::exclusive(&[]);
    let [direct, batched] = [2, MAX_DIRECT_NODES + 1].map(Team::on_nodes);
    let agents = || direct.agents.iter().chain(&batched.agents);
    agents().for_each(|agent| agent.pause_at(TraceState::Recording));
    let [small, large] = [&direct, &batched].map(|team| team.request(json!({})));
    small.until_tracing();
    large.until_tracing();
    agents().for_each(Agent::until_ordered);
    operator.stop();
    agents().for_each(Agent::resume);
    small.when("the agents' own entries", |status| stored(status).len() == 2);

    operator.start();
    assert_eq!([small, large].map(|request| stored(&request.succeeded()).len()), [2, MAX_DIRECT_NODES + 1]);
}

#[test]
fn a_frozen_leader_that_wakes_changes_no_finished_request_and_traces_nothing() {
    let mut operator = Operator::exclusive(&[]);
    let teams = [1, 1, 1].map(Team::on_nodes);
    // It is frozen at another point of each request: before its order, after it, and before its summary.
    let calls = [TakeSurvey::NAME, PlaceOrder::NAME, calls::FILE];
    let holds: Vec<_> =
        teams.iter().zip(calls).map(|(team, call)| team.agents[0].hold_next(call, Point::Answer)).collect();
    let requests = teams.each_ref().map(|team| team.request(json!({})));
    holds.iter().for_each(Hold::until_reached);
    let mut old_leader = operator.freeze();
    drop(holds);
    requests[0].cancel();

    operator.start();
    let finished = [requests[0].finished(), requests[1].succeeded(), requests[2].succeeded()];
    assert_failed(&finished[0], Reason::Cancelled, "cancelled");
    old_leader.signal(Signal::SIGCONT);
    allow_time_for(|| old_leader.has_exited());
    let changed_fields = |(request, finished): (&Request, Status)| {
        let (now, then) = (json!(request.latest()), json!(finished));
        let fields = [&now, &then].into_iter().flat_map(|status| status.as_object().unwrap().keys());
        fields.filter(|field| now[field] != then[field]).cloned().collect::<BTreeSet<_>>()
    };
    let changed: Vec<_> = requests.iter().zip(finished).map(changed_fields).collect();
    assert!(changed.iter().all(BTreeSet::is_empty), "{changed:?} changed: {}", old_leader.log());
    assert_eq!(teams.each_ref().map(Team::times_traced), [[0], [1], [1]]);
}
