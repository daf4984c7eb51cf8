//! Verdicts on stored inspections of real jobs with NCCL, from an H100.

use std::path::Path;

use super::fixture::culprits;
use crate::*;

fn report(name: &str) -> Report {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/tests/h100").join(name);
    analyze_files(&find_inspections(&[folder])).0
}

/// The only straggler's rank and line, and its delay in a step to the nearest 10 ms.
fn straggler(report: &Report) -> (Option<i32>, &str, f64) {
    let [straggler] = &report.stragglers[..] else { panic!("{report:#?}") };
    (straggler.rank, &straggler.location, (straggler.delay_per_step_us.unwrap() / 1e4).round() * 10.0)
}

#[test]
fn a_healthy_job_has_the_step_that_it_logged_and_no_finding() {
    let report = report("healthy");
    assert_eq!((report.motion, report.findings), (Motion::Moving, Vec::new()));
    assert_eq!(report.step_us.map(|step| (step / 1e3).round()), Some(118.0));
}

#[test]
fn a_loader_that_sleeps_for_80_ms_is_named() {
    assert_eq!(straggler(&report("slow-loader")), (Some(1), "rank.py:38 in decode_slowly", 80.0));
}

/// The others' waiting kernels keep the shared GPU busy, and their hosts run ahead of it.
#[test]
fn a_sleep_of_150_ms_under_fsdp_is_named_with_its_own_length() {
    let report = report("fsdp-slow");
    let (rank, line, delay) = straggler(&report);
    assert_eq!((rank, line), (Some(1), "more.py:37 in slow_part"));
    assert!((140.0..=160.0).contains(&delay), "{delay}");
}

/// Every rank's host waits at the same `.item()`.
#[test]
fn a_rank_that_made_another_call_is_named_at_the_line_of_that_call() {
    let report = report("other-call");
    assert_eq!(culprits(&report), [(1, "rank.py:51 in share_loss")]);
    assert!(report.verdict.ends_with("all_reduce #543 at rank.py:53 in share_loss."), "{}", report.verdict);
}

/// Rank 2 skipped a call, so its next one is that of DDP, whose thread has no Python stack.
#[test]
fn a_call_with_no_line_is_not_placed_at_the_line_where_its_host_waits() {
    let report = report("skip");
    let cause = &report.hang.as_ref().unwrap().culprits[0].cause;
    assert_eq!(culprits(&report), [(2, "hangs.py:175 in train")]);
    assert!(
        cause.contains("[1089], with Python waiting at hangs.py:175") && cause.contains("[] at hangs.py:182"),
        "{cause}"
    );
}

#[test]
fn a_regular_expression_that_holds_the_gil_is_no_wait_for_a_busy_gpu() {
    let verdict = report("gil").verdict;
    assert!(verdict.ends_with("Rank 2 holds it up: it is running at hangs.py:119 in block."), "{verdict}");
}

#[test]
fn the_stages_of_a_pipeline_are_not_all_given_the_first_ones_receive() {
    let report = report("pipeline");
    assert_eq!(culprits(&report), [(2, "hangs.py:66 in read_shard")]);
    assert_eq!(report.details[1], "The other 3 ranks wait in a send or a receive at hangs.py:175 in train.");
}

/// Only the launcher's descendants were asked for, so the rank might run elsewhere.
#[test]
fn a_rank_that_was_killed_is_mentioned_first_and_not_blamed() {
    let report = report("dead");
    assert_eq!(culprits(&report), []);
    assert_eq!(report.details[0], "Rank 2 was not inspected. It may have ended, or run elsewhere.");
}
