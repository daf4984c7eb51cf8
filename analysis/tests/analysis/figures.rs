//! The figures of one trace.

use gputrace_analysis::{ActivityKind, Cause, Digest, Limits, digest_within};
use proptest::prelude::*;
use serde_json::json;

use crate::fixture::{ALL_REDUCE, LOADER, Trace, digest_of, file, seeded};

#[test]
fn epoch_times_keep_their_nanoseconds() {
    let digest = digest_of(
        br#"[{"ph": "X", "cat": "Kernel", "name": "b", "ts": "1712195495406752.003", "dur": 1e-3},
             {"dur": 0.0010, "ts": 1.712195495406752e15, "name": "a", "cat": "Kernel", "ph": "X"}]"#,
    );
    assert_eq!((digest.summary.span_us, digest.summary.idle_percent), (Some(0.004), Some(50.0)));
}

#[test]
fn only_kernels_copies_and_fills_are_gpu_work() {
    let mut trace = Trace::default();
    trace.add("gpu_memset", "Memset (Device)", 0, 10);
    trace.add("Memcpy", "Memcpy DtoH (Device -> Pinned)", 80, 20)["args"] = json!({"bytes": 64});
    trace.add("cuda_sync", "Stream Sync", 0, 500);
    trace.add("gpu_user_annotation", "nccl:all_reduce", 0, 500);
    trace.add("kernel", "not complete", 0, 500)["ph"] = "i".into();
    let summary = trace.digest().summary;
    assert_eq!((summary.kernel_count, summary.span_us, summary.idle_percent), (0, Some(100.0), Some(70.0)));
    assert_eq!((summary.communication_percent, summary.overlap_percent), (Some(0.0), None));
    assert_eq!(
        json!(summary.copies),
        json!([{"direction": "DtoH", "count": 1, "bytes": 64, "totalUs": 20.0}])
    );
}

#[test]
fn steps_come_from_the_profiler_or_else_from_one_optimizer() {
    let mut trace = Trace::of_steps(4, 1000, |trace, at| {
        trace.add("user_annotation", "Optimizer.step#Wrapper.step", at + 100, 50);
        trace.add("user_annotation", "Optimizer.step#Wrapper.step", at + 110, 30);
        trace.add("user_annotation", "Optimizer.step#SGD.step", at + 300, 10);
    });
    let steps = |trace: &Trace| {
        trace.digest().summary.steps.map(|steps| (steps.source, steps.count, steps.median_us))
    };
    assert_eq!(steps(&trace), Some(("Optimizer.step".into(), 3, 1000.0)));
    trace.add("Operator", "ProfilerStep#9", 0, 1800);
    trace.add("Operator", "ProfilerStep#10", 1800, 2200);
    trace.add("gpu_user_annotation", "ProfilerStep#10", 1900, 100);
    assert_eq!(steps(&trace), Some(("ProfilerStep".into(), 2, 2000.0)));
}

#[test]
fn a_gap_is_explained_by_the_innermost_call_even_among_very_many() {
    let mut events = vec![
        r#"{"ph": "X", "cat": "cpu_op", "name": "aten::t", "tid": 100, "ts": 0, "dur": 1}"#
            .to_owned();
        70_000
    ];
    let mut trace = Trace::default();
    trace.add("user_annotation", "step 1", 0, 10_000);
    trace.add("user_annotation", LOADER, 100, 3000);
    trace.add("cpu_op", "aten::stack", 200, 2800);
    trace.add("cpu_op", "aten::nonzero", 4100, 1500);
    trace.add("python_function", "threading.py(320): wait", 4200, 9000)["tid"] = 5.into();
    for start in [0, 3900, 5900, 9990, 10_900] {
        trace.add("kernel", "k", start, 100);
    }
    events.extend(trace.events.iter().map(ToString::to_string));
    let gaps = digest_of(format!("[{}]", events.join(",")).as_bytes()).summary.idle_gaps;
    let gaps: Vec<_> =
        gaps.iter().map(|gap| (gap.duration_us, gap.cpu.kind, gap.cpu.name.as_str())).collect();
    let expected = [
        (3990.0, ActivityKind::Code, "step N"),
        (3800.0, ActivityKind::DataLoader, LOADER),
        (1900.0, ActivityKind::Operator, "aten::nonzero"),
        (810.0, ActivityKind::Untraced, ""),
    ];
    assert_eq!(gaps, expected);
}

#[test]
fn many_kernels_out_of_order_stay_exact_up_to_the_limit() {
    let event = |index: u64| {
        format!(r#"{{"ph":"X","cat":"kernel","name":"k","ts":{},"dur":1}}"#, index * 7919 % 100_000 * 4)
    };
    let trace = file(format!("[{}]", (0..100_000).map(event).collect::<Vec<_>>().join(",")).as_bytes());
    let within = |gpu_events| digest_within(trace.path(), Limits { gpu_events, ..Limits::default() });
    let digest = within(100_000).unwrap();
    assert_eq!((digest.summary.span_us, digest.signals.compute_us), (Some(399_997.0), 100_000.0));
    assert!(matches!(within(99_999).unwrap_err().cause, Cause::TooManyGpuEvents(99_999)));
}

#[test]
fn a_digest_stays_within_36_kb_and_survives_other_releases() {
    let trace = Trace::of_steps(3000, 123_456, |trace, at| {
        let name = format!("{}{at}x", "long".repeat(100));
        trace.add("kernel", &name, at, 1000);
        trace.add("cpu_op", &name, at + 1000, 2000);
        trace.add("kernel", ALL_REDUCE, at + 5000, 100_000)["args"] =
            json!({"Process Group Name": format!("{}{}", "g".repeat(99), at % 23)});
    });
    let digest = trace.digest();
    assert_eq!(digest.summary.kernel_names, 3001);
    assert_ne!(digest.summary.top_kernels[1].name, digest.summary.top_kernels[2].name);
    let text = serde_json::to_string(&digest).unwrap();
    assert!(text.len() <= 36_000, "{}", text.len());
    let newer = r#"{"later": 1, "activities": [{"kind": "Later"}], "summary": {"kernelCount": 2}}"#;
    let newer: Digest = serde_json::from_str(newer).unwrap();
    assert_eq!((newer.summary.kernel_count, newer.activities[0].kind), (2, ActivityKind::Unknown));
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn shares_equal_a_count_of_each_microsecond(events in prop::collection::vec((0..5usize, 0..200i64, 1..40i64), 1..30)) {
        let kinds = [("kernel", "gemm_nccl"), ("gpu_memcpy", "nccl"), ("kernel", ALL_REDUCE), ("Kernel", "ncclKernel_X"), ("kernel", "rccl_main")];
        let mut trace = Trace::default();
        for &(kind, start, length) in &events {
            trace.add(kinds[kind].0, kinds[kind].1, start, length);
        }
        let runs = |time: i64, kinds: std::ops::Range<usize>| events.iter().any(|e| kinds.contains(&e.0) && (e.1..e.1 + e.2).contains(&time));
        let span = events.iter().map(|e| e.1).min().unwrap()..events.iter().map(|e| e.1 + e.2).max().unwrap();
        let count = |test: &dyn Fn(i64) -> bool| span.clone().filter(|&time| test(time)).count() as f64;
        let percent = |part: f64, whole: f64| (whole > 0.0).then(|| (part * 10_000.0 / whole).round_ties_even() / 100.0);
        let (whole, communication) = (count(&|_| true), count(&|time| runs(time, 2..5)));
        let summary = trace.digest().summary;
        prop_assert_eq!(summary.span_us, Some(whole));
        prop_assert_eq!(summary.idle_percent, percent(count(&|time| !runs(time, 0..5)), whole));
        prop_assert_eq!(summary.compute_percent, percent(count(&|time| runs(time, 0..1)), whole));
        prop_assert_eq!(summary.communication_percent, percent(communication, whole));
        prop_assert_eq!(summary.overlap_percent, percent(count(&|time| runs(time, 0..1) && runs(time, 2..5)), communication));
    }
}
