//! A seeded property test: whatever happens between any two effects, a request keeps its promises.

use std::collections::BTreeSet;
use std::time::Duration;

use gputrace_api::{GpuTraceRequestStatus as Status, Phase};
use gputrace_protocol::TraceState;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use super::world::{Fate, Operator, World};
use crate::cached_request::CachedStatus;
use crate::policy::OnDelete;
use crate::request::life::withdrawal_of_deleted;

const MAX_NODES: usize = 10;

#[derive(Clone, Debug)]
enum Happening {
    /// The leader does this many things, and its calls to each node meet this fate.
    Work(usize, Vec<Fate>),
    /// The leader dies, and a new one starts.
    Restart,
    /// The leader freezes in the middle of its step, and the other replica goes on from where it froze.
    Handover,
    Wait(Duration),
    DelayedOrdersArrive,
    ToggleCutOff(usize),
    ToggleMute(usize),
    Cancel,
    Delete,
}

fn happening() -> impl Strategy<Value = Happening> {
    let fate = prop_oneof![2 => Just(Fate::Answered), 1 => Just(Fate::AnswerLost), 1 => Just(Fate::Delayed)];
    let all_alike = fate.clone().prop_map(|fate| vec![fate; MAX_NODES]);
    let fates = prop_oneof![prop::collection::vec(fate, MAX_NODES), all_alike];
    prop_oneof![
        40 => (1..12usize).prop_map(|count| Happening::Work(count, vec![Fate::Answered; MAX_NODES])),
        20 => (1..4usize, fates).prop_map(|(count, fates)| Happening::Work(count, fates)),
        3 => Just(Happening::Restart),
        5 => Just(Happening::Handover),
        15 => (0..2500u64).prop_map(|millis| Happening::Wait(Duration::from_millis(millis))),
        1 => (20..70u64).prop_map(|seconds| Happening::Wait(Duration::from_secs(seconds))),
        4 => Just(Happening::DelayedOrdersArrive),
        3 => (0..MAX_NODES).prop_map(Happening::ToggleCutOff),
        3 => (0..MAX_NODES).prop_map(Happening::ToggleMute),
        1 => prop_oneof![Just(Happening::Cancel), Just(Happening::Delete)],
    ]
}

fn happen(world: &mut World, [leader, other]: &mut [Operator; 2], happening: &Happening) {
    let (now, nodes) = (world.now, world.agents.len());
    match happening {
        Happening::Work(count, fates) => (0..*count).for_each(|_| world.work(leader, &|index| fates[index])),
        Happening::Restart => *leader = Operator::default(),
        Happening::Handover => std::mem::swap(leader, other),
        Happening::Wait(time) => world.advance(*time),
        Happening::DelayedOrdersArrive => world.deliver_delayed(),
        Happening::ToggleCutOff(index) => {
            let agent = &mut world.agents[index % nodes];
            agent.cut_off = agent.cut_off.xor(Some(now));
        }
        Happening::ToggleMute(index) => world.agents[index % nodes].is_mute ^= true,
        Happening::Cancel => world.edit(|request| request.spec.cancel = true),
        Happening::Delete => delete(world),
    }
}

/// Deletes the request, and checks that its status names every node that could still trace for it.
fn delete(world: &mut World) {
    if world.request.is_some() && !world.status().phase.is_finished() {
        let cached: CachedStatus = serde_json::from_value(json!(world.status())).unwrap();
        let (nodes, cause) = withdrawal_of_deleted(&cached, OnDelete::KeepTraces);
        let recorded = recordings(world);
        for agent in world.agents.iter_mut().filter(|agent| nodes.contains(&agent.name)) {
            agent.withdraw(cause);
        }
        world.deliver_delayed();
        world.advance(Duration::from_secs(10));
        assert_eq!(recordings(world), recorded, "a deleted request traced");
    }
    world.request = None;
}

fn recordings(world: &World) -> Vec<Vec<i32>> {
    world.agents.iter().map(|agent| agent.recorded.clone()).collect()
}

fn assert_phase_agrees_with_the_listed_traces(status: &Status, nodes: usize) {
    let traces = status.current_entries().flat_map(|entry| &entry.traces);
    let expected = match traces.filter(|trace| trace.state == TraceState::Stored).count() {
        0 => Phase::Failed,
        stored if stored == nodes => Phase::Succeeded,
        _ => Phase::PartiallySucceeded,
    };
    assert_eq!(status.phase, expected, "{status:#?}");
    assert_eq!(status.reason.is_none(), expected == Phase::Succeeded, "{status:#?}");
}

proptest! {
    #![proptest_config(Config { cases: 600, rng_seed: RngSeed::Fixed(11), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_request_ends_once_says_what_it_lists_and_traces_again_only_after_a_missed_start(
        nodes in prop_oneof![1..4usize, 9..=MAX_NODES],
        drops in prop_oneof![prop::collection::vec(0..3u32, MAX_NODES), (0..3u32).prop_map(|drops| vec![drops; MAX_NODES])],
        timeout in prop_oneof![Just("8s"), Just("90s")],
        is_current in any::<bool>(),
        happenings in prop::collection::vec(happening(), 0..80),
    ) {
        let mut world = World::new(nodes, &json!({"timeout": timeout}));
        let may_trace_again = is_current && drops[..nodes].iter().any(|&drops| drops > 0);
        world.agents.iter_mut().zip(drops).for_each(|(agent, drops)| (agent.drops, agent.is_current) = (drops, is_current));
        let mut operators = [Operator::default(), Operator::default()];
        for happening in &happenings {
            happen(&mut world, &mut operators, happening);
        }
        // The request must end even if the nodes that are cut off or mute stay so.
        let [leader, frozen] = &mut operators;
        world.run_to_end(leader);
        world.deliver_delayed();
        world.run_for(frozen, Duration::from_secs(6));

        let finished: Vec<_> = world.written.iter().skip_while(|status| !status.phase.is_finished()).collect();
        assert!(!finished.is_empty() || world.request.is_none());
        if let Some((first, later)) = finished.split_first() {
            assert_phase_agrees_with_the_listed_traces(first, nodes);
            let fixed = |status: &Status| json!([status.phase, status.reason, status.conditions, status.attempt, status.missing, status.completion_time]);
            assert!(later.iter().all(|status| fixed(status) == fixed(first)), "{finished:#?}");
        }
        let recorded = recordings(&world);
        assert!(recorded.iter().all(|attempts| attempts.is_sorted_by(|one, next| one < next)), "twice in one attempt: {recorded:?}");
        if may_trace_again {
            return Ok(());
        }
        assert!(recorded.iter().all(|attempts| attempts.len() <= 1), "traced twice: {recorded:?}");
        assert!(recorded.concat().into_iter().collect::<BTreeSet<_>>().len() <= 1, "tried again after a recording: {recorded:?}");
    }
}
