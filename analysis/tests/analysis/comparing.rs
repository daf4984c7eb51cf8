//! `diff`

use gputrace_analysis::{Basis, Change, FindingKind, Part, Report, diff, render};

use crate::fixture::{Ddp, Trace, case, report};

fn run(steps: i64, attention: i64, is_marked: bool) -> Report {
    report(&[Trace::of_steps(steps, 1000 + attention, |trace, at| {
        trace.add("kernel", "gemm", at, 1000);
        trace.add("kernel", "attention", at + 1000, attention);
        trace.add(
            "user_annotation",
            if is_marked { "ProfilerStep#1" } else { "serve" },
            at,
            1000 + attention,
        );
    })])
}

#[test]
fn the_kernel_that_got_slower_is_found_in_traces_of_different_lengths() {
    for (is_marked, basis) in [(true, Basis::PerStep), (false, Basis::PerCall)] {
        let diff = diff(&run(3, 1000, is_marked), &run(7, 1500, is_marked));
        assert_eq!(diff.basis, basis);
        assert_eq!(diff.kernels, [Change { name: "attention".into(), before: 1000.0, after: 1500.0 }]);
        assert_eq!(diff.verdict.starts_with("A step takes 25% longer"), is_marked, "{}", diff.verdict);
        assert!(render::diff_text(&diff).contains("+50%  attention"));
    }
}

#[test]
fn a_longer_trace_of_the_same_job_is_no_slower() {
    let diff = diff(&run(3, 1000, true), &run(9, 1000, true));
    assert!(diff.kernels.is_empty() && diff.verdict.starts_with("No clear change"), "{diff:?}");
}

#[test]
fn a_kernel_that_only_some_ranks_list_is_not_taken_for_a_change() {
    let mut after = run(3, 1000, true);
    after.traces.push(after.traces[0].clone());
    let mut before = after.clone();
    before.traces[1].summary.top_kernels.pop();
    assert_eq!(diff(&before, &after).kernels, []);
}

#[test]
fn a_straggler_is_a_new_or_a_resolved_finding() {
    let (even, slowed) = (report(&Ddp::default().run(|_, _| 0)), report(&Ddp::default().slowing(1)));
    assert_eq!(diff(&even, &slowed).new_findings[0].kind, FindingKind::Straggler);
    let back = diff(&slowed, &even);
    assert!(back.new_findings.is_empty() && back.resolved_findings[0].kind == FindingKind::Straggler);
}

#[test]
fn the_step_is_the_gpus_when_the_cpu_runs_ahead() {
    let diff = diff(&case("09-cpu-runs-ahead/before.json.gz"), &case("09-cpu-runs-ahead/after.json.gz"));
    assert_eq!((diff.step.unwrap().percent.round(), diff.parts[0].part), (100.0, Part::Compute));
    assert!(diff.verdict.contains("most of all in sm90_xmma_gemm"), "{}", diff.verdict);
}

#[test]
fn more_waiting_is_traced_to_the_rank_that_changed_and_a_moved_straggler_is_named() {
    let job = |slow| report(&Ddp::default().slowing(slow));
    let slowed = diff(&job(9), &job(1)).verdict;
    assert!(slowed.ends_with("Time in the data loader on rank 1 rose from 0 µs to 5.00 ms"), "{slowed}");
    let moved = diff(&job(2), &job(1)).verdict;
    assert!(
        moved.starts_with("No clear change") && moved.ends_with("moved from rank 2 to rank 1"),
        "{moved}"
    );
}

#[test]
fn a_change_within_the_spread_of_the_steps_is_not_clear() {
    let job = |spread: i64, more| report(&Ddp::default().run(|_, step| more + spread * (step % 2)));
    let step = |spread| diff(&job(spread, 0), &job(spread, 1500)).step.unwrap();
    assert!(step(0).is_clear() && step(8000).percent > 9.0 && !step(8000).is_clear());
}

#[test]
fn other_ranks_are_said_to_differ_and_give_no_change_of_their_own() {
    let traces = Ddp::default().slowing(1);
    let diff = diff(&report(&traces), &report(&traces[..1]));
    assert!(diff.verdict.starts_with("No clear change") && diff.notes[0].starts_with("The ranks differ"));
    assert!(diff.resolved_findings.is_empty() && diff.kernels.is_empty());
    assert!(diff.parts.iter().all(|part| (part.after_us - part.before_us).abs() < 1.0), "{:?}", diff.parts);
    let nothing = gputrace_analysis::diff(&report(&traces), &Report::default());
    assert!(nothing.verdict.contains("nothing to compare") && nothing.kernels.is_empty());
}

#[test]
fn a_hang_is_new_though_its_stuck_rank_recorded_nothing() {
    let diff = diff(&case("ok-straggler"), &case("27-nccl-hang"));
    assert!(diff.verdict.starts_with("The job now looks hung"), "{}", diff.verdict);
    assert_eq!(diff.new_findings.iter().map(|finding| finding.kind).collect::<Vec<_>>(), [FindingKind::Hang]);
    assert!(diff.resolved_findings.is_empty());
}

#[test]
fn a_mean_counts_the_ranks_on_which_a_name_is_minor() {
    let rank = |index_us| {
        let mut trace = Trace::default();
        (0..12).for_each(|place| _ = trace.add("cpu_op", &format!("op{place}x"), place * 1000, 500));
        trace.add("cpu_op", "aten::index", 20_000, index_us);
        trace
    };
    let top = &report(&[rank(8000), rank(100), rank(100), rank(200)]).top_operators[0];
    assert_eq!((top.name.as_str(), top.total_us), ("aten::index", 2100.0));
}

#[test]
fn a_new_stall_on_all_ranks_at_some_steps_is_no_noise() {
    let job = |stall| {
        report(&Ddp { steps: 21, ..Ddp::default() }.run(|_, step| if step % 5 == 2 { stall } else { 0 }))
    };
    assert!(diff(&job(0), &job(30_000)).step.unwrap().is_clear());
}
