//! Comparing the ranks of a job.

use gputrace_analysis::FindingKind::{
    CannotCompare, CommunicationNotOverlapped, NoWholeStep, NothingRecorded, PartialComparison,
    PeriodicStall, SeparateJobs, SingleStall, SlowTransfer, StartSkew,
};
use gputrace_analysis::{ActivityKind, Context, CpuThrottling, GpuHealth, Member, analyze, analyze_files};
use proptest::prelude::*;
use serde_json::json;

use crate::fixture::{ALL_REDUCE, Ddp, Trace, cases, has, named, report, report_with, seeded};
use crate::generated::score::score;

const NO_ONE: [&str; 0] = [];

#[test]
fn every_backend_gives_the_same_straggler_delay_and_cause() {
    for collective in
        [ALL_REDUCE, "ncclKernel_AllReduce_RING_LL_Sum_float", "rccl_main_kernel", "gloo:all_reduce"]
    {
        let report = report(&Ddp { collective, ..Ddp::default() }.slowing(2));
        assert_eq!(named(&report), ["rank 2"], "{collective}");
        let straggler = &report.stragglers[0];
        assert_eq!((straggler.delay_us, straggler.last_in, straggler.tentative), (50_000.0, 10, false));
        assert!(
            report.verdict.starts_with("Rank 2 is the straggler")
                && report.verdict.ends_with("in the data loader")
        );
        assert!(
            ![NoWholeStep, StartSkew, SeparateJobs, CannotCompare, PartialComparison, NothingRecorded]
                .iter()
                .any(|&kind| has(&report, kind))
        );
    }
}

#[test]
fn a_slow_gpu_is_named_with_its_node_its_kernel_and_its_health() {
    let traces = Ddp { delay_in: ("kernel", "attention"), ..Ddp::default() }.slowing(1);
    let member = |(index, trace): (i32, &Trace)| {
        let health = GpuHealth {
            throttle_reasons: vec!["hw_thermal".into()],
            throttled_percent: 80.0,
            ..GpuHealth::default()
        };
        let node = Some(format!("gpu-{index}"));
        let context = Context {
            rank: Some(index + 10),
            node,
            gpu_health: (index == 1).then_some(health),
            ..Context::default()
        };
        (Some(trace.digest()), context)
    };
    let report = report_with(&(0..).zip(&traces).map(member).collect::<Vec<_>>());
    let straggler = &report.stragglers[0];
    assert_eq!((straggler.rank, straggler.node.as_deref()), (Some(11), Some("gpu-1")));
    let activity = straggler.activity.as_ref().unwrap();
    assert_eq!(
        (activity.kind, activity.name.as_str(), activity.total_us),
        (ActivityKind::GpuCompute, "attention", 50_000.0)
    );
    assert_eq!(straggler.gpu.as_deref(), Some("Its GPU was throttled in 80% of samples (hw_thermal)."));
}

#[test]
fn a_wait_in_two_collectives_at_once_counts_once() {
    let mut traces = Ddp { collective: "gloo:all_reduce", ..Ddp::default() }.slowing(2);
    for trace in &mut traces {
        trace
            .events
            .extend(trace.events.clone().into_iter().filter(|event| event["name"] == "gloo:all_reduce"));
    }
    let report = report(&traces);
    assert_eq!((report.jobs[0].matched_collectives, report.stragglers[0].delay_us), (20, 50_000.0));
}

#[test]
fn both_ranks_of_a_slow_node_are_named() {
    let report = report(&Ddp::default().run(|rank, _| [0, 0, 5000, 5100][rank]));
    assert_eq!(named(&report), ["rank 3", "rank 2"]);
}

#[test]
fn a_rank_that_stalls_at_every_fourth_step_is_named() {
    let job = Ddp { steps: 16, ..Ddp::default() };
    assert_eq!(
        named(&report(&job.run(|rank, step| if (rank, step % 4) == (1, 2) { 30_000 } else { 0 }))),
        ["rank 1"]
    );
}

#[test]
fn one_stall_is_not_a_straggler() {
    let stalled = report(&Ddp::default().run(|rank, step| if (rank, step) == (1, 4) { 200_000 } else { 0 }));
    assert_eq!(named(&stalled), NO_ONE);
    assert!(has(&stalled, SingleStall));
    assert!(!has(&report(&Ddp::default().run(|_, _| 0)), SingleStall));
}

#[test]
fn a_rank_that_only_passes_a_wait_on_is_not_blamed() {
    // Rank 0 waits for rank 1 in their tensor group, so both come late to their data groups.
    let rank = |rank: usize| {
        let trace = Trace::of_steps(10, 20_000, |trace, at| {
            let (work, together) =
                (if rank == 1 { 15_000 } else { 10_000 }, if rank < 2 { 15_100 } else { 10_100 });
            trace.add("kernel", "gemm", at, work);
            trace.add("kernel", ALL_REDUCE, at + work, together - work)["args"] =
                json!({"Process Group Name": format!("t{}", rank / 2)});
            trace.add("kernel", ALL_REDUCE, at + together, 16_000 - together)["args"] =
                json!({"Process Group Name": format!("d{}", rank % 2)});
            trace.add("user_annotation", "Optimizer.step#SGD.step", at + 16_000, 100);
        });
        Trace { rank: Some(rank), ..trace }
    };
    let report = report(&[0, 1, 2, 3].map(rank));
    assert_eq!((named(&report), report.jobs[0].matched_collectives), (vec!["rank 1"], 40));
}

#[test]
fn process_groups_that_a_digest_has_no_room_for_are_still_compared() {
    let rank = |groups: i64, rank: usize| {
        let trace = Trace::of_steps(5, 20_000, |trace, at| {
            for group in 0..groups {
                trace.add("kernel", ALL_REDUCE, at + group * 500, 400)["args"] =
                    json!({"Process Group Name": format!("g{group}")});
            }
            trace.add("user_annotation", "Optimizer.step#SGD.step", at + 16_000, 100);
        });
        Trace { rank: Some(rank), ..trace }
    };
    for (groups, is_cut) in [(16, false), (17, true)] {
        assert_eq!(rank(groups, 0).digest().groups.iter().any(|group| group.truncated), is_cut);
        let report = report(&[rank(groups, 0), rank(groups, 1)]);
        assert_eq!(report.jobs[0].matched_collectives, 16 * 5);
        let exposed: u32 = rank(groups, 0).digest().exposure.slices.iter().sum();
        assert_eq!(i64::from(exposed), groups * 5 * 400);
    }
}

#[test]
fn a_rank_that_is_late_once_a_step_among_many_collectives_is_named() {
    for steps in [3, 5, 8] {
        let mut traces = Ddp { steps: steps * 100, ..Ddp::default() }
            .run(|rank, layer| if (rank, layer % 100) == (1, 0) { 300_000 } else { 0 });
        for trace in &mut traces {
            let mut marks = 0;
            trace.events.retain(|event| {
                let is_mark = event["name"] == "Optimizer.step#SGD.step";
                marks += i32::from(is_mark);
                !is_mark || marks % 100 == 0
            });
        }
        assert_eq!(named(&report(&traces)), ["rank 1"], "{steps}");
    }
}

#[test]
fn a_pipelines_sends_are_not_collectives() {
    let mut traces = Ddp { collective: "ncclDevKernel_SendRecv", ..Ddp::default() }.slowing(1);
    for event in traces.iter_mut().flat_map(|trace| &mut trace.events) {
        event["args"] = json!({"Collective name": "recv"});
    }
    let report = report(&traces);
    assert_eq!((report.jobs[0].matched_collectives, report.jobs[0].compared), (0, true));
}

#[test]
fn waiting_for_a_rank_that_began_to_record_later_is_left_out() {
    let mut traces = Ddp::default().run(|rank, step| if (rank, step) == (3, 0) { 17_000_000 } else { 0 });
    let end = traces[3].events.pop().unwrap()["dur"].as_i64().unwrap();
    traces[3] = traces[3].clone().recorded(17_009_000, end);
    let report = report(&traces);
    assert!(report.traces[0].summary.communication_percent.unwrap() > 96.0);
    assert_eq!((named(&report), report.jobs[0].start_skew_us), (vec![], Some(17_009_000.0)));
    assert!(
        has(&report, StartSkew) && !has(&report, CommunicationNotOverlapped) && !has(&report, SingleStall)
    );
}

#[test]
fn a_lost_record_does_not_shift_the_rest() {
    let mut traces = Ddp::default().slowing(3);
    traces[1].events.remove(4 * 4 + 2);
    let report = report(&traces);
    assert_eq!((named(&report), report.jobs[0].matched_collectives), (vec!["rank 3"], 9));
}

#[test]
fn too_little_to_compare_is_said() {
    let mut apart = Ddp { ranks: 2, ..Ddp::default() }.slowing(1);
    apart[1].base_ns = 60_000_000_000;
    let cases = [
        (Ddp { ranks: 1, ..Ddp::default() }.slowing(0), "Too few ranks"),
        (Ddp { steps: 2, ..Ddp::default() }.slowing(1), "Ranks are compared by the collectives"),
        (apart, "No two traces"),
    ];
    for (traces, evidence) in cases {
        let report = report(&traces);
        assert_eq!(named(&report), NO_ONE);
        assert!(
            report
                .findings
                .iter()
                .any(|finding| finding.kind == CannotCompare && finding.evidence.starts_with(evidence))
        );
        assert!(report.verdict.contains("oo little to tell"), "{}", report.verdict);
    }
}

#[test]
fn without_steps_or_ranks_the_verdict_is_qualified_and_names_a_file() {
    let mut traces = Ddp::default().slowing(1);
    for trace in &mut traces {
        trace.rank = None;
        // One call of the optimizer is no whole step, and says that what repeats is a layer.
        trace.events.retain(|event| {
            event["name"] != "Optimizer.step#SGD.step" || event["ts"].as_i64() < Some(20_000)
        });
    }
    let report = report(&traces);
    assert!(
        report.verdict.starts_with("1.json is the likely straggler")
            && report.verdict.contains("no whole step")
    );
    assert!(report.stragglers[0].tentative && has(&report, NoWholeStep));
}

#[test]
fn traces_that_share_a_rank_are_separate_jobs() {
    let later = Ddp::default().slowing(2).into_iter().map(|trace| Trace { base_ns: 60_000_000_000, ..trace });
    let two = report(&Ddp::default().run(|_, _| 0).into_iter().chain(later).collect::<Vec<_>>());
    assert_eq!((two.jobs.len(), named(&two)), (2, vec!["6.json (rank 2)"]));
    // At the same time and in one folder, nothing says which belong together.
    let mixed = report(&[Ddp::default().slowing(1), Ddp::default().slowing(2)].concat());
    assert!(mixed.stragglers.is_empty() && has(&mixed, SeparateJobs));
}

#[test]
fn a_rank_that_recorded_nothing_is_named_but_a_launcher_is_not() {
    let with = |digest, rank| {
        let working =
            Ddp::default().run(|_, _| 0).into_iter().map(|trace| (Some(trace.digest()), Context::default()));
        report_with(&working.chain([(digest, Context { rank, ..Context::default() })]).collect::<Vec<_>>())
    };
    let empty = Trace::default().digest();
    for report in [with(None, Some(4)), with(Some(empty.clone()), Some(4))] {
        assert_eq!(report.verdict, "Rank 4 recorded nothing: idle, between steps or stuck");
        assert!(report.findings[0].next_step.contains("kubectl gputrace why"));
    }
    assert!(!has(&with(Some(empty), None), NothingRecorded));
}

#[test]
fn of_very_many_collectives_the_last_are_matched_and_all_are_compared() {
    let report = report(&Ddp { ranks: 2, steps: 2000, ..Ddp::default() }.run(|rank, _| [800, 0][rank]));
    assert_eq!((named(&report), report.jobs[0].matched_collectives), (vec!["rank 0"], 900));
    assert!(!has(&report, PartialComparison));
    assert_eq!(report.stragglers[0].delay_per_step_us, Some(800.0));
}

#[test]
fn no_straggler_is_claimed_only_of_all_ranks() {
    let traces = Ddp::default().slowing(1);
    let verdict = |traces: &[Trace], world_size| {
        let context = Context { world_size, ..Context::default() };
        report_with(&traces.iter().map(|trace| (Some(trace.digest()), context.clone())).collect::<Vec<_>>())
            .verdict
    };
    assert!(verdict(&traces[2..], None).contains("2 of at least 4 ranks were compared"));
    let even = Ddp::default().run(|_, _| 0);
    assert!(verdict(&even, Some(8)).starts_with("4 of 8 ranks were compared"));
    assert!(verdict(&even, Some(4)).starts_with("No straggler"));
    // Three of four are late, so none stands out, and yet one waits.
    let most = Ddp { delay_in: ("kernel", "gemm"), ..Ddp::default() }
        .run(|rank, _| if rank == 0 { 0 } else { 5000 });
    assert!(verdict(&most, Some(4)).contains("All other ranks are slower than rank 0"));
}

#[test]
fn a_throttled_cpu_and_the_users_line_are_named() {
    let mut traces =
        Ddp { delay_in: ("python_function", "app/train.py(88): log_metrics"), ..Ddp::default() }.slowing(1);
    for event in traces[1].events.clone().into_iter().filter(|event| event["cat"] == "python_function") {
        let at = event["ts"].as_i64().unwrap();
        traces[1].add("python_function", "wandb/sdk.py(7): log", at + 10, 4900);
        traces[1].add("python_function", "<built-in function sleep>", at + 20, 4800);
    }
    let cpu = |rank| CpuThrottling {
        periods_percent: [2.0, 88.0][rank],
        time_percent: [1.0, 40.0][rank],
        limit_cores: Some(0.5),
    };
    let context = |trace: &Trace| Context {
        cpu_throttling: Some(cpu(usize::from(trace.rank == Some(1)))),
        ..Context::default()
    };
    let report =
        report_with(&traces.iter().map(|trace| (Some(trace.digest()), context(trace))).collect::<Vec<_>>());
    assert_eq!(report.stragglers[0].location.as_deref(), Some("app/train.py:88 in log_metrics"));
    assert!(
        report.verdict.ends_with("log_metrics > log > sleep); its CPU is throttled"),
        "{}",
        report.verdict
    );
    assert!(report.findings[0].next_step.contains("CPU limit"));
}

#[test]
fn a_rank_whose_collectives_were_dropped_is_not_blamed() {
    let mut traces = Ddp { ranks: 2, ..Ddp::default() }.run(|_, _| 0);
    for (rank, trace) in traces.iter_mut().enumerate() {
        *trace = Trace { rank: Some(rank), ..Trace::default() };
        for step in 0..12 {
            let (at, id) = (step * 10_000, step * 2 + 1);
            trace.add("user_annotation", "ProfilerStep#1", at, 10_000);
            for (id, name, start) in [(id, "gemm", at + 10), (id + 1, ALL_REDUCE, at + 5005)] {
                trace.add("cuda_runtime", "cudaLaunchKernel", at + id % 2, 1)["args"] =
                    json!({"correlation": id});
                if rank == 0 || name == "gemm" || step % 4 == 0 {
                    trace.add("kernel", name, start, 4990)["args"] = json!({"correlation": id});
                }
            }
        }
    }
    let report = report(&traces);
    assert!(named(&report).is_empty() && has(&report, CannotCompare), "{}", report.verdict);
}

#[test]
fn digests_of_version_1_give_the_same_straggler() {
    let old = |trace: &Trace| {
        let mut digest = json!(trace.digest());
        digest.as_object_mut().unwrap().retain(|key, _| !key.contains('.'));
        serde_json::from_value(digest).unwrap()
    };
    let (digests, context): (Vec<_>, _) =
        (Ddp::default().slowing(2).iter().map(old).collect(), Context::default());
    let members = digests.iter().map(|digest| Member { file: "", digest: Some(digest), context: &context });
    let report = analyze(&members.collect::<Vec<_>>());
    assert!(
        report.verdict.starts_with("Rank 2 is the straggler")
            && report.verdict.ends_with("in the data loader")
    );
    assert!((report.stragglers[0].delay_us - 50_000.0).abs() < 1000.0);
}

/// `make bench` scores a thousand, and larger ones.
#[test]
fn made_up_jobs_get_their_planted_cause() {
    let scores: Vec<_> = (5000..5060).map(|seed| score(seed, 8)).collect();
    let wrong: Vec<_> = scores
        .iter()
        .filter(|score| !score.is_right)
        .map(|score| (&score.plan, &score.report.verdict))
        .collect();
    assert!(wrong.len() <= 3, "{wrong:#?}");
    assert!(scores.iter().all(|score| !score.names_a_wrong_rank && !score.is_false_alarm), "{wrong:#?}");
}

#[test]
fn a_hang_that_begins_during_the_trace_is_found() {
    let mut traces = Ddp::default().run(|_, _| 0);
    for (rank, trace) in traces.iter_mut().enumerate() {
        trace.events.pop();
        for poll in (2..50).filter(|_| rank != 2) {
            trace.add("cuda_runtime", "cudaEventQuery", poll * 100_000, 3)["tid"] = 9.into();
        }
        *trace = trace.clone().recorded(0, 5_000_000);
    }
    assert_eq!(
        report(&traces).verdict,
        "The job looks hung: ranks 0, 1, 3 wait in a collective, and rank 2 has not joined it"
    );
}

#[test]
fn two_ranks_with_stalls_of_their_own_are_both_named_and_a_run_of_late_steps_is_not_periodic() {
    let job = Ddp { ranks: 8, steps: 20, ..Ddp::default() };
    let two =
        report(&job.run(|rank, step| if [(0, 1), (5, 3)].contains(&(rank, step % 5)) { 20_000 } else { 0 }));
    assert_eq!((two.findings[0].kind, two.findings[0].subjects()), (PeriodicStall, "ranks 0, 5".into()));
    let onset = report(&job.run(|rank, step| if rank == 2 && step >= 10 { 6000 } else { 0 })).verdict;
    assert!(onset.starts_with("Rank 2 was the straggler for 10 steps in a row"), "{onset}");
}

#[test]
fn a_rotating_straggler_gets_the_cause_that_fits_its_size() {
    let report = report(
        &Ddp { steps: 12, ..Ddp::default() }
            .run(|rank, step| [0, 0, 0, 8000][(rank + usize::try_from(step).unwrap()) % 4]),
    );
    assert!(
        report.verdict.ends_with("probably because of the data loader") && report.stragglers.is_empty(),
        "{}",
        report.verdict
    );
}

#[test]
fn one_slow_group_among_several_is_named() {
    let rank = |rank: usize| {
        let trace = Trace::of_steps(8, 20_000, |trace, at| {
            let end = if rank < 2 { 19_000 } else { 10_300 };
            let group = |name: String, size| json!({"Process Group Name": name, "Group size": size, "In msg nelems": 1 << 22, "dtype": "Float"});
            trace.add("user_annotation", "ProfilerStep#1", at, 20_000);
            trace.add("kernel", "gemm", at, 10_000);
            trace.add("kernel", ALL_REDUCE, at + 10_000, end - 10_000)["args"] =
                group(format!("t{}", rank / 2), 2);
            trace.add("kernel", ALL_REDUCE, at + end, 19_400 - end)["args"] =
                group(format!("d{}", rank % 2), 4);
        });
        Trace { rank: Some(rank), ..trace }
    };
    let report = report(&(0..8).map(rank).collect::<Vec<_>>());
    assert_eq!((report.findings[0].kind, report.findings[0].subjects()), (SlowTransfer, "ranks 0, 1".into()));
}

#[test]
fn a_pipeline_is_not_called_even_unless_all_of_it_was_seen() {
    let stages =
        [0, 1, 2].map(|rank| cases().join(format!("03-pipeline-heavy-last-stage/rank{rank}.json.gz")));
    let verdict = analyze_files(&stages, 10).verdict;
    assert!(verdict.contains("3 of 4 ranks were compared") && !verdict.contains("even"), "{verdict}");
}

proptest! {
    #![proptest_config(seeded(60))]

    /// The clocks differ by up to two steps, and each trace begins and ends somewhere in a step.
    #[test]
    fn the_slowed_rank_and_no_other_is_named_despite_jitter_and_clocks(
        ranks in 2..7usize,
        slow in prop::option::of(0..2usize),
        jitter in prop::collection::vec(0..1500i64, 6 * 24),
        edges in prop::collection::vec((0..15_000i64, 230_000..245_000i64, -15_000..15_000i64), 6),
    ) {
        let delay = |rank, step: i64| jitter[rank * 24 + usize::try_from(step).unwrap()] + if Some(rank) == slow { 4000 } else { 0 };
        let record = |(mut trace, &(from, to, clock)): (Trace, &(i64, i64, i64))| {
            trace.events.pop();
            Trace { base_ns: 1_000_000_000 + clock * 1000, ..trace.recorded(from, to) }
        };
        let traces = Ddp { ranks, steps: 24, ..Ddp::default() }.run(delay);
        let report = report(&traces.into_iter().zip(&edges).map(record).collect::<Vec<_>>());
        prop_assert!(report.jobs[0].compared);
        prop_assert_eq!(named(&report), Vec::from_iter(slow.map(|rank| format!("rank {rank}"))));
    }
}
