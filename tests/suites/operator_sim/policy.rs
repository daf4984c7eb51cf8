//! The administrator's limits.

use gputrace_api::Phase;
use gputrace_protocol::{Reason, TraceState};
use gputrace_tests::{assert_failed, until};
use serde_json::json;

use crate::harness::operator::Operator;
use crate::harness::team::Team;

#[test]
fn requests_that_start_later_still_take_turns_under_the_namespaces_cap() {
    let _operator = Operator::shared(&["--max-active-per-namespace=1"]);
    let team = Team::on_nodes(3);
    let apply = |(rank, agent): (usize, _)| {
        (agent, team.request(json!({"target": {"pod": format!("trainer-{rank}")}, "startAfter": "1s"})))
    };
    team.agents.iter().for_each(|agent| agent.pause_at(TraceState::Recording));
    let mut left: Vec<_> = team.agents.iter().enumerate().map(apply).collect();
    while !left.is_empty() {
        let tracing = until("each request to trace or to queue", || {
            let states: Vec<_> = left.iter().map(|(_, request)| request.latest()).collect();
            let tracing: Vec<_> =
                (0..left.len()).filter(|&index| states[index].phase == Phase::Tracing).collect();
            let queued = states.iter().filter(|status| status.reason == Some(Reason::Queued)).count();
            (!tracing.is_empty() && tracing.len() + queued == left.len()).then_some(tracing)
        });
        assert_eq!(tracing.len(), 1, "more requests trace at once than the cap allows");
        let (agent, request) = left.remove(tracing[0]);
        agent.resume();
        request.succeeded();
    }
}

#[test]
fn a_pause_takes_back_the_orders_of_the_operator_before() {
    let mut operator = Operator::exclusive(&[]);
    let team = Team::on_nodes(1);
    let agent = &team.agents[0];
    agent.pause_at(TraceState::Waiting);
    let request = team.request(json!({}));
    request.until_tracing();
    agent.until_ordered();
    operator.restart_with(&["--paused"]);
    assert_failed(&request.finished(), Reason::Paused, "paused");
    assert_eq!(agent.node().open_orders(), []);
}
