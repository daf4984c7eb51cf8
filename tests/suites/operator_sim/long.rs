//! Cases that wait for one of the operator's own long limits, or need many agents. `make test-long` runs them.

use gputrace_protocol::{Reason, TraceState};
use serde_json::json;

use crate::harness::operator::Operator;
use crate::harness::request::stored;
use crate::harness::team::{Team, on_both_paths};

on_both_paths!(an_agent_that_stays_dead_during_a_trace_is_given_up_before_the_timeout);
fn an_agent_that_stays_dead_during_a_trace_is_given_up_before_the_timeout(nodes: usize) {
    let _operator = Operator::shared(&[]);
    let team = Team::on_nodes(nodes);
    team.agents[0].pause_at(TraceState::Recording);
    let request = team.request(json!({}));
    team.agents[0].until_recording();
    team.agents[0].kill();
    let status = request.finished();
    assert_eq!((status.reason, stored(&status).len()), (Some(Reason::AgentUnreachable), nodes - 1));
}

#[test]
fn a_job_of_1024_ranks_on_128_nodes_is_traced_whole() {
    let _operator = Operator::shared(&[]);
    let team = Team::on_nodes(128);
    for (index, agent) in (0..).zip(&team.agents) {
        let first = 128 + index * 7;
        team.add_pod(agent, &format!("more-{index}"), first..first + 7);
    }
    for agent in &team.agents {
        agent.until("the operator to know its pods", |node| {
            node.roster.pods.values().all(|pod| pod.log.is_some())
        });
    }
    let status = team.request(json!({})).succeeded();
    assert_eq!((stored(&status).len(), team.times_traced()), (1024, vec![8; 128]));
    // The operator waits for the digests only so long, and must then say how many it left out.
    let left_out = 1024 - status.summary.unwrap().traces;
    let admission = format!("leaves out {left_out} of 1024 traces");
    let admits_it = status.warnings.iter().any(|warning| warning.contains(&admission));
    assert_eq!(admits_it, left_out > 0, "{:?}", status.warnings);
}
