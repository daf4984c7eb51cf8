//! Whole lives, each with one mishap. Each runs with agents that write their own entries, and batched.

use std::time::Duration;

use gputrace_api::Phase::{self, Failed, PartiallySucceeded, Succeeded};
use gputrace_protocol::{Reason, TraceState};
use serde_json::json;

use super::world::{Fate, Operator, World};
use crate::request::life::Effect;
use crate::request::queue::Place;

const NODE_COUNTS: [usize; 2] = [2, 9];

fn run_until_orders(world: &mut World, operator: &mut Operator) {
    world.run_until(operator, |_, operator| matches!(operator.next_effect(), Some(Effect::Order(_))));
}

fn run_until_recording(world: &mut World, operator: &mut Operator) {
    world.run_until(operator, |world, _| !world.agents[0].recorded.is_empty());
}

fn order_first_node(world: &mut World, operator: &mut Operator, fate: Fate) {
    run_until_orders(world, operator);
    world.work(operator, &|index| if index == 0 { fate } else { Fate::Answered });
}

fn cancel(world: &mut World) {
    world.edit(|request| request.spec.cancel = true);
}

struct Row {
    name: &'static str,
    mishap: fn(&mut World, &mut Operator),
    phase: Phase,
    reason: Option<Reason>,
    attempt: i32,
    /// The attempts in which the first node's process records.
    first_records: &'static [i32],
}

const SUCCESS: Row = Row {
    name: "nothing",
    mishap: |_, _| {},
    phase: Succeeded,
    reason: None,
    attempt: 1,
    first_records: &[1],
};

const ROWS: [Row; 12] = [
    SUCCESS,
    Row {
        name: "an order's answer is lost",
        mishap: |world, operator| order_first_node(world, operator, Fate::AnswerLost),
        ..SUCCESS
    },
    Row {
        name: "an answer is lost, and all other processes drop their starts",
        mishap: |world, operator| {
            world.agents[1..].iter_mut().for_each(|agent| agent.drops = 1);
            order_first_node(world, operator, Fate::AnswerLost);
        },
        phase: PartiallySucceeded,
        reason: Some(Reason::RequestDropped),
        ..SUCCESS
    },
    Row {
        name: "an order arrives after its node was asked again",
        mishap: |world, operator| {
            order_first_node(world, operator, Fate::Delayed);
            world.run_for(operator, Duration::from_secs(2));
            world.deliver_delayed();
        },
        phase: PartiallySucceeded,
        reason: Some(Reason::AgentUnreachable),
        first_records: &[],
        ..SUCCESS
    },
    Row {
        name: "the operator dies right after its orders",
        mishap: |world, operator| {
            order_first_node(world, operator, Fate::Answered);
            *operator = Operator::default();
        },
        ..SUCCESS
    },
    Row {
        name: "the operator dies right before its orders",
        mishap: |world, operator| {
            run_until_orders(world, operator);
            *operator = Operator::default();
        },
        attempt: 2,
        first_records: &[2],
        ..SUCCESS
    },
    Row {
        name: "every process drops two starts",
        mishap: |world, _| world.agents.iter_mut().for_each(|agent| agent.drops = 2),
        attempt: 3,
        first_records: &[3],
        ..SUCCESS
    },
    Row {
        name: "every process drops every start",
        mishap: |world, _| world.agents.iter_mut().for_each(|agent| agent.drops = 9),
        phase: Failed,
        reason: Some(Reason::RequestDropped),
        attempt: 3,
        first_records: &[],
    },
    Row {
        name: "a node is cut off for good while it records",
        mishap: |world, operator| {
            run_until_recording(world, operator);
            (world.agents[0].cut_off, world.agents[0].is_mute) = (Some(world.now), true);
        },
        phase: PartiallySucceeded,
        reason: Some(Reason::AgentUnreachable),
        ..SUCCESS
    },
    Row {
        name: "a node is cut off from the start",
        mishap: |world, _| world.agents[0].cut_off = Some(world.now),
        phase: PartiallySucceeded,
        reason: Some(Reason::AgentUnreachable),
        first_records: &[],
        ..SUCCESS
    },
    Row {
        name: "a cancel comes before the handover",
        mishap: |world, operator| {
            order_first_node(world, operator, Fate::AnswerLost);
            cancel(world);
        },
        phase: Failed,
        reason: Some(Reason::Cancelled),
        first_records: &[],
        ..SUCCESS
    },
    Row {
        name: "tracing is paused before the request begins",
        mishap: |world, _| world.policy.paused = true,
        phase: Failed,
        reason: Some(Reason::Paused),
        attempt: 0,
        first_records: &[],
    },
];

#[test]
fn each_mishap_has_the_same_outcome_whoever_writes_the_entries() {
    for (row, nodes) in ROWS.iter().flat_map(|row| NODE_COUNTS.map(|nodes| (row, nodes))) {
        let (mut world, mut operator) = (World::new(nodes, &json!({})), Operator::default());
        (row.mishap)(&mut world, &mut operator);
        let status = world.run_to_end(&mut operator);
        world.run_for(&mut operator, Duration::from_secs(10));
        assert_eq!(
            (status.phase, status.reason, status.attempt, &world.agents[0].recorded[..]),
            (row.phase, row.reason, row.attempt, row.first_records),
            "{}, on {nodes} nodes",
            row.name
        );
    }
}

#[test]
fn the_operator_writes_the_entries_only_past_eight_nodes() {
    for (nodes, batched) in [(8, false), (9, true)] {
        let status = World::new(nodes, &json!({})).run_to_end(&mut Operator::default());
        assert_eq!((status.batched, status.nodes.len()), (batched, nodes));
        assert_eq!(status.target_nodes.len(), if batched { 0 } else { nodes });
    }
}

#[test]
fn a_trace_that_its_agent_cannot_list_is_no_success_and_is_listed_later() {
    let (mut world, mut operator) = (World::new(1, &json!({"timeout": "20s"})), Operator::default());
    world.agents[0].is_mute = true;
    let status = world.run_to_end(&mut operator);
    assert_eq!((status.phase, status.reason, status.nodes.len()), (Failed, Some(Reason::Timeout), 0));
    assert!(status.message.contains("before the agent could write its entry"), "{}", status.message);

    world.agents[0].is_mute = false;
    world.run_for(&mut operator, Duration::from_secs(1));
    assert_eq!((world.status().phase, world.status().trace_path.as_str()), (Failed, "/traces/node0"));
}

#[test]
fn a_trace_that_is_listed_just_after_the_timeout_is_a_success() {
    let (mut world, mut operator) = (World::new(1, &json!({"timeout": "20s"})), Operator::default());
    world.agents[0].is_mute = true;
    world.run_for(&mut operator, Duration::from_secs(23));
    world.agents[0].is_mute = false;
    assert_eq!(world.run_to_end(&mut operator).phase, Succeeded);
}

#[test]
fn a_node_that_follows_the_choice_of_traces_without_confirming_it_is_heard_later() {
    let (mut world, mut operator) = (World::new(1, &json!({"keepTraces": "Suspects"})), Operator::default());
    world.run_until(&mut operator, |_, operator| matches!(operator.next_effect(), Some(Effect::Discard(_))));
    world.work(&mut operator, &|_| Fate::AnswerLost);
    let status = world.run_to_end(&mut operator);
    assert!(status.warnings.concat().contains("the choice was not confirmed"), "{:?}", status.warnings);
    assert!(operator.listens_to("node0"));
}

#[test]
fn the_message_stops_saying_that_a_process_records_once_it_has_stopped() {
    for nodes in NODE_COUNTS {
        let (mut world, mut operator) = (World::new(nodes, &json!({})), Operator::default());
        run_until_recording(&mut world, &mut operator);
        cancel(&mut world);
        let first = world.run_to_end(&mut operator);
        assert!(first.message.contains("still recording"), "{}", first.message);

        world.run_for(&mut operator, Duration::from_secs(10));
        let last = world.status();
        let expected = format!(
            "The request was cancelled. Every process has stopped since, and `nodes` lists the traces of {nodes} processes."
        );
        assert_eq!(
            (last.message.as_str(), last.phase, &last.conditions),
            (expected.as_str(), Failed, &first.conditions)
        );
        assert!(last.nodes.iter().all(|entry| entry.traces[0].state == TraceState::Stored));
    }
}

#[test]
fn after_its_wait_to_start_a_request_queues_again_and_its_timeout_does_not_run_meanwhile() {
    let (mut world, mut operator) =
        (World::new(1, &json!({"startAfter": "30s", "timeout": "20s"})), Operator::default());
    world.run_for(&mut operator, Duration::from_secs(29));
    assert_eq!(world.status().reason, Some(Reason::WaitingToStart));
    world.place = Place::Refused;
    world.run_for(&mut operator, Duration::from_mins(5));
    assert_eq!((world.status().reason, world.agents[0].recorded.len()), (Some(Reason::Queued), 0));
    world.place = Place::Granted;
    assert_eq!(world.run_to_end(&mut operator).phase, Succeeded);
}

#[test]
fn a_request_with_no_time_to_live_is_deleted_only_after_its_outcome_was_written() {
    let (mut world, mut operator) =
        (World::new(1, &json!({"ttlSecondsAfterFinished": 0})), Operator::default());
    world.run_until(&mut operator, |world, _| world.request.is_none());
    assert_eq!(world.written.last().unwrap().phase, Succeeded);
}

/// A world of agents of this release, whose last process drops this many starts.
fn with_drops(nodes: usize, drops: u32, spec: &serde_json::Value) -> (World, Operator) {
    let mut world = World::new(nodes, spec);
    world.agents.iter_mut().for_each(|agent| agent.is_current = true);
    world.agents[nodes - 1].drops = drops;
    (world, Operator::default())
}

#[test]
fn when_one_rank_drops_its_start_all_are_traced_again_together() {
    for nodes in NODE_COUNTS {
        for (drops, phase, attempt) in [(1, Succeeded, 2), (9, PartiallySucceeded, 3)] {
            let (mut world, mut operator) = with_drops(nodes, drops, &json!({}));
            let status = world.run_to_end(&mut operator);
            assert_eq!((status.phase, status.attempt), (phase, attempt));
            assert_eq!(world.agents[0].recorded.last(), Some(&attempt));
        }
    }
}

#[test]
fn the_traces_of_the_first_attempt_stay_when_no_second_can_follow() {
    type Mishap = fn(&mut World);
    let mishaps: [Mishap; 3] = [
        cancel,
        |world| world.agents[0].cut_off = Some(world.now),
        |world| world.agents[0].is_current = false,
    ];
    for (nodes, mishap) in NODE_COUNTS.into_iter().flat_map(|nodes| mishaps.map(|mishap| (nodes, mishap))) {
        let (mut world, mut operator) = with_drops(nodes, 1, &json!({}));
        world.run_until(&mut operator, |world, _| {
            !world.agents[0].recorded.is_empty() && !world.agents[0].is_open()
        });
        world.run_until(&mut operator, |_, operator| {
            matches!(operator.next_effect(), Some(Effect::Resolve { .. }))
        });
        mishap(&mut world);
        let status = world.run_to_end(&mut operator);
        assert_eq!((status.phase, status.attempt), (PartiallySucceeded, 1), "{status:#?}");
    }
    let (mut world, mut operator) = with_drops(2, 1, &json!({"timeout": "15s"}));
    assert_eq!(world.run_to_end(&mut operator).attempt, 1, "too little time is left");
}
