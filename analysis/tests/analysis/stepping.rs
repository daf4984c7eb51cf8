//! Training steps, however often each calls an optimizer.

use gputrace_analysis::{copy_verified, read_stepping};
use serde_json::json;

use crate::fixture::Trace;

const STEP: i64 = 700_000;

/// A job whose step has these parts in turn: so many backward nodes, and then a call of that optimizer.
/// It is recorded from after `skipped` calls, for `calls` of them.
fn job(parts: &[(i64, &str)], skipped: usize, calls: usize) -> Trace {
    let (mut trace, nodes) = (Trace::default(), parts.iter().map(|part| part.0).sum::<i64>());
    let mut now = 0;
    for (index, &(backward, optimizer)) in parts.iter().cycle().take(skipped + calls).enumerate() {
        let start = now;
        now += (STEP - 1000 * i64::try_from(parts.len()).unwrap()) / nodes * backward + 1000;
        if index >= skipped {
            for node in 0..backward {
                trace.add("cpu_op", "autograd::engine::evaluate_function: MmBackward0", start + node * 10, 5);
            }
            trace.add("cpu_op", "aten::copy_", now - 900, 50);
            trace.add("user_annotation", &format!("Optimizer.step#{optimizer}.step"), now - 800, 800);
        }
    }
    trace
}

const JOBS: [&[(i64, &str)]; 6] = [
    &[(4, "AdamW")],
    &[(4, "Muon"), (0, "AdamW")],
    &[(4, "FusedAdam"), (0, "FusedAdam")],
    &[(4, "FusedAdam"), (0, "FusedAdam"), (0, "FusedAdam"), (0, "FusedAdam")],
    &[(3, "Adam"), (5, "Adam")],
    &[(3, "Adam"), (5, "SGD")],
];

#[test]
fn one_call_more_than_six_steps_have_gives_six_whole_steps_wherever_it_begins() {
    for parts in JOBS {
        for skipped in 0..parts.len() {
            let trace = job(parts, skipped, 6 * parts.len() + 1);
            let steps = trace.digest().summary.steps.unwrap();
            assert_eq!((steps.count, steps.median_us), (6, 700_000.0), "{parts:?} from call {skipped}");
            let pattern = read_stepping(&trace.json()[..]).unwrap().1.pattern.unwrap();
            assert_eq!((pattern.calls, pattern.length.as_millis()), (parts.len(), 700));
        }
    }
}

#[test]
fn a_trace_that_is_too_short_gives_no_pattern_rather_than_a_wrong_one() {
    for parts in JOBS {
        for (skipped, calls) in
            (0..parts.len()).flat_map(|skipped| (1..12).map(move |calls| (skipped, calls)))
        {
            let pattern = read_stepping(&job(parts, skipped, calls).json()[..]).unwrap().1.pattern;
            assert!(
                pattern.is_none_or(|pattern| pattern.calls == parts.len()),
                "{parts:?} {skipped} {calls}: {pattern:?}"
            );
        }
    }
}

#[test]
fn a_closure_has_its_backward_pass_inside_the_call() {
    let trace = Trace::of_steps(4, 1000, |trace, at| {
        trace.add("user_annotation", "Optimizer.step#SGD.step", at, 990);
        trace.add("cpu_op", "autograd::engine::evaluate_function: MmBackward0", at + 500, 5);
    });
    assert_eq!(trace.digest().summary.steps.map(|steps| (steps.count, steps.median_us)), Some((3, 1000.0)));
}

#[test]
fn without_a_backward_pass_calls_with_no_work_between_them_are_one_step() {
    let mut trace = Trace::of_steps(6, 200_000, |trace, at| {
        trace.add("kernel", "gemm", at, 190_000);
        trace.add("user_annotation", "Optimizer.step#FusedAdam.step", at + 190_100, 2000);
        trace.add("user_annotation", "Optimizer.step#FusedAdam.step", at + 193_000, 1000);
    });
    let steps = |trace: &Trace| trace.digest().summary.steps.map(|steps| (steps.count, steps.median_us));
    assert_eq!(steps(&trace), Some((5, 200_000.0)));
    trace.add("user_annotation", "Optimizer.step#FusedAdam.step", 60_000_000, 1000);
    assert_eq!(steps(&trace), Some((6, 200_000.0)), "a long stall joins no steps");
}

#[test]
fn a_collective_of_any_group_tells_the_global_rank() {
    let rank = |operation, in_group, members| {
        let mut trace = Trace::default();
        trace.add("cpu_op", "record_param_comms", 0, 1)["args"] =
            json!({"Collective name": operation, "Rank": in_group, "Process Group Ranks": members});
        let mut copy = Vec::new();
        let rank = copy_verified(&trace.json()[..], &mut copy, None).unwrap().rank;
        assert_eq!(
            serde_json::from_slice::<serde_json::Value>(&copy).unwrap()["distributedInfo"]["rank"],
            json!(rank)
        );
        rank
    };
    assert_eq!(
        [rank("allreduce", 1, "[8, 12]"), rank("allreduce", 1, "[0, 2, ..., 62]")],
        [Some(12), Some(2)]
    );
    assert_eq!(
        [rank("allreduce", 3, "[0, 2, ..., 62]"), rank("send", 1, "[8, 12]"), rank("wait", 0, "[]")],
        [None; 3]
    );
}
