//! The search for steps, on made-up streams of collectives.

use crate::steps::Operation::{self, Barrier, OptimizerStep, Other, ParameterGather, Reduction};
use crate::steps::{Collective, Heartbeat, Tracker};

/// The milliseconds before a call, and the call's group, operation and elements.
type Call = (i64, u64, Operation, u64);

/// Gives the heartbeat after each second of the calls.
fn follow(calls: impl IntoIterator<Item = Call>) -> Vec<Heartbeat> {
    let (mut now, mut tracker) = (1_000_000_i64, Tracker::default());
    let timed = calls.into_iter().map(|(millis, group, operation, elements)| {
        now += millis * 1000;
        Collective { group, operation, elements, issued_us: now }
    });
    let calls: Vec<_> = timed.collect();
    let look = |second: &[Collective]| {
        tracker.add(second, false);
        tracker.heartbeat(second[second.len() - 1].issued_us).unwrap()
    };
    calls.chunk_by(|a, b| a.issued_us / 1_000_000 == b.issued_us / 1_000_000).map(look).collect()
}

/// Asserts that the job's step is all that is ever reported for certain.
#[track_caller]
fn assert_step(what: &str, step: &[Call], extras: &[(usize, &[Call])]) {
    let extra = |number: usize| {
        extras.iter().filter(move |(every, _)| number.is_multiple_of(*every)).flat_map(|(_, calls)| *calls)
    };
    let beats = follow((1..=200).flat_map(|number| step.iter().chain(extra(number)).copied()));
    let reported = beats.iter().filter_map(|beat| beat.step).filter(|step| step.is_certain);
    let mut reported: Vec<_> = reported.map(|step| format!("{:.0}", step.seconds * 1000.0)).collect();
    reported.dedup();
    assert_eq!(reported, [step.iter().map(|call| call.0).sum::<i64>().to_string()], "{what}");
}

/// FSDP over identical layers, with no parameters outside them.
fn sharded(layers: usize, reduces: bool) -> Vec<Call> {
    let (gather, reduce) = ((10, 0, ParameterGather, 1000), (10, 0, Reduction, 8000));
    let backward = [gather, reduce].into_iter().filter(|call| reduces || call.2 == ParameterGather);
    let mut calls = vec![gather; layers + 1];
    (1..layers).for_each(|_| calls.extend(backward.clone()));
    calls.extend(reduces.then_some(reduce));
    calls
}

#[test]
fn the_step_is_found_in_each_shape_of_job_whatever_else_it_does() {
    let bucket = |millis, elements| (millis, 0, Reduction, elements);
    let buckets = [vec![bucket(300, 300_000)], vec![bucket(20, 6_000_000); 30]].concat();
    let activations = vec![(2, 1, Reduction, 4_000_000); 64];
    let norm = [(5, 0, OptimizerStep { place: 7 }, 291)];
    let jobs = [
        ("one bucket", vec![bucket(200, 9000)]),
        ("a tiny model", vec![bucket(200, 40)]),
        ("many buckets", buckets.clone()),
        ("equal buckets", [vec![bucket(150, 9000)], vec![bucket(30, 9000); 5]].concat()),
        (
            "a call for each parameter",
            [vec![bucket(200, 9000), bucket(1, 512)], [bucket(1, 9000), bucket(1, 512)].repeat(11)].concat(),
        ),
        ("FSDP", sharded(32, true)),
        ("accumulation", [sharded(8, false).repeat(3), sharded(8, true)].concat()),
        ("accumulation that reduces each time", [sharded(8, true).repeat(4), norm.into()].concat()),
        ("a second group", [activations.repeat(4), buckets].concat()),
    ];
    for (what, step) in jobs {
        let forward = step.iter().copied().filter(|call| call.2 == ParameterGather);
        let batch: Vec<_> = forward.chain([(50, 0, Other, 512)]).collect();
        let evaluation = [batch.repeat(40), vec![bucket(0, 2)]].concat();
        assert_step(what, &step, &[]);
        assert_step(
            what,
            &step,
            &[(10, &[bucket(0, 1)]), (50, &evaluation), (70, &[(20_000, 0, Barrier, 1)])],
        );
    }
}

#[test]
fn an_evaluations_own_reductions_are_not_the_step_of_training() {
    let (step, counts) = ([(500, 0, Reduction, 6_000_000)], [(0, 1, Reduction, 1000)]);
    assert_step("counts for each class", &step, &[(20, &counts)]);
    let validation = vec![(30, 0, Reduction, 1); 600];
    let beats = follow([validation, vec![(40_000, 0, Other, 1)], step.repeat(60)].concat());
    let (step, pause) = beats.last().map(|last| (last.step.unwrap(), last.longest_pause)).unwrap();
    assert_eq!((Some(step.seconds), step.phase, pause), (Some(0.5), 1, None));
}

#[test]
fn frequent_checkpoints_are_not_taken_for_steps() {
    let step = [(100, 0, Reduction, 9000)];
    assert_step("with a barrier", &step, &[(8, &[(500, 0, Barrier, 1)])]);
    assert_step("with another call", &step, &[(20, &[(3000, 0, Other, 1)])]);
}

#[test]
fn shapes_that_change_with_each_batch_do_not_hide_the_step() {
    let mut random = fastrand::Rng::with_seed(3);
    let step = |_| {
        [vec![(5, 0, Reduction, 4096 * random.u64(100..900)); 40], vec![(100, 0, Reduction, 5_000_001)]]
            .concat()
    };
    let step = follow((0..2000).flat_map(step)).last().unwrap().step.unwrap();
    assert_eq!((format!("{:.3}", step.seconds), step.is_certain), ("0.300".to_owned(), true));
}

#[test]
fn a_slowdown_shows_within_ten_seconds_and_only_pauses_in_the_loop_are_remembered() {
    let steps = |millis, count| vec![(millis, 0, Reduction, 9000); count];
    let start_up = vec![(0, 0, Other, 5), (90_000, 0, Other, 5)];
    let beats = follow([start_up, steps(200, 100), steps(7000, 1), steps(200, 100), steps(250, 40)].concat());
    let last = beats.last().unwrap();
    assert_eq!(
        (last.step.map(|step| step.seconds), last.longest_pause.map(|pause| pause.seconds)),
        (Some(0.25), Some(7.0))
    );
}

#[test]
fn a_job_that_reduces_no_gradients_has_no_step() {
    assert_eq!(follow([(100, 0, Other, 9000); 100]).last().unwrap().step, None);
}
