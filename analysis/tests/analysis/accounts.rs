//! The account of a step, and what else is derived from a kernel's launch.

use gputrace_analysis::{Class, Part, Phase};
use proptest::prelude::*;
use serde_json::json;

use crate::fixture::{ALL_REDUCE, LOADER, Trace, case, report, seeded};

#[test]
fn each_gpu_of_a_process_has_its_own_account() {
    let report = case("12-four-gpus-one-process.json.gz");
    let computing: Vec<_> =
        report.traces[0].accounts.iter().map(|account| account.percent(Part::Compute).round()).collect();
    assert_eq!(computing, [25.0; 4]);
    assert!(report.verdict.contains("4 GPUs is idle for about 75%"), "{}", report.verdict);
}

#[test]
fn an_operator_inside_one_of_its_name_counts_once() {
    assert_eq!(case("21-nested-operator.json.gz").top_operators[0].percent, 100.0);
    let mut inner_first = Trace::default();
    inner_first.add("cpu_op", "aten::conv1d", 5, 90);
    inner_first.add("cpu_op", "aten::conv1d", 0, 100);
    assert_eq!(inner_first.digest().summary.top_operators[0].total_us, 100.0);
}

#[test]
fn damaged_kernels_are_left_out_of_the_figures() {
    assert!(case("07-zero-timestamps.json.gz").jobs[0].idle_percent.unwrap() < 0.3);
    assert!(case("08-duration-overflow.json.gz").jobs[0].idle_percent.unwrap() > 50.0);
    // No later kernel contradicts the last one, but the profiler's window does.
    let mut trace = Trace::of_steps(10, 10_000, |trace, at| _ = trace.add("kernel", "gemm", at, 9000))
        .recorded(0, 100_000);
    trace.add("kernel", "gemm", 99_500, 4_294_967);
    let digest = trace.digest();
    assert_eq!((digest.record.damaged, digest.summary.span_us), (1, Some(99_000.0)));
}

#[test]
fn a_collective_has_its_bytes_and_bandwidth_with_the_wait_set_apart() {
    let slow = &case("14-slow-link").jobs[0].collectives[0];
    assert_eq!(
        (slow.bytes, slow.ranks, slow.bus_gigabytes_per_second),
        (Some(32 << 20), Some(4), Some(2.52))
    );
    let report = case("ok-straggler");
    assert_eq!(report.jobs[0].collectives[0].transfer_us, 500.0);
    let of_rank = |rank: usize, part| report.traces[rank].accounts[0].percent(part).round();
    assert_eq!(
        [of_rank(0, Part::Waiting), of_rank(0, Part::Transfer), of_rank(3, Part::DataLoader)],
        [33.0, 3.0, 32.0]
    );
}

#[test]
fn a_kernel_belongs_to_the_operators_around_its_launch() {
    let mut trace = Trace::default();
    let mut run = |id: i64, category, around, kernel, length| {
        let shapes =
            json!({"Input Dims": [[1000, 500], [500, 2000]], "Input type": ["c10::Half", "c10::Half"]});
        trace.add(category, around, id * 100, 50)["args"] = shapes;
        trace.add("cuda_runtime", "cudaLaunchKernel", id * 100 + 10, 5)["args"] = json!({"correlation": id});
        trace.add("kernel", kernel, id * 1000, length)["args"] = json!({"correlation": id});
    };
    run(1, "cpu_op", "aten::mm", "a_name_that_says_nothing", 10);
    run(2, "cpu_op", "aten::cudnn_convolution", "sm90_xmma_gemm", 20);
    run(3, "cpu_op", "autograd::engine::evaluate_function: Attention", "flash_bwd_kernel", 30);
    run(4, "user_annotation", "Optimizer.step#Adam.step", "multi_tensor_apply_kernel", 40);
    let compute = trace.digest().compute;
    assert_eq!(
        compute.phases,
        [(Phase::Forward, 30.0), (Phase::Backward, 30.0), (Phase::Optimizer, 40.0)].into()
    );
    let classes = [
        (Class::MatrixProduct, 10.0),
        (Class::Convolution, 20.0),
        (Class::Attention, 30.0),
        (Class::ElementWise, 40.0),
    ];
    assert_eq!(compute.classes, classes.into());
    assert_eq!((compute.products[0].shape, compute.products[0].tflops), ([1, 1000, 2000, 500], 200.0));
}

#[test]
fn unmarked_steps_are_the_longest_period_that_repeats() {
    let trace = Trace::of_steps(6, 10_000, |trace, at| {
        trace.add("kernel", "embedding", at, 500);
        (1..10).for_each(|layer| _ = trace.add("kernel", "gemm", at + layer * 1000, 900));
    });
    let steps = trace.digest().summary.steps.unwrap();
    assert_eq!((steps.source.as_str(), steps.count, steps.median_us), ("Repetition", 5, 10_000.0));
    assert_eq!(case("02-server-late-rank").traces[0].summary.steps.as_ref().unwrap().count, 10);
}

#[test]
fn a_step_whose_kernels_had_not_run_when_the_trace_ended_is_not_whole() {
    let trace = Trace::of_steps(10, 1000, |trace, at| {
        let step = at / 1000;
        trace.add("user_annotation", "ProfilerStep#1", at, 1000);
        for id in [2 * step + 1, 2 * step + 2] {
            trace.add("cuda_runtime", "cudaLaunchKernel", at + 2 - id % 2, 1)["args"] =
                json!({"correlation": id});
            trace.add("kernel", "gemm", (id - 1) * 2000, 2000)["args"] = json!({"correlation": id});
        }
    });
    let report = report(&[trace.recorded(0, 14_000)]);
    let steps = report.traces[0].summary.steps.as_ref().unwrap();
    assert_eq!((steps.count, steps.mean_us, report.findings.len()), (3, 4000.0, 0));
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn the_parts_add_up_whatever_overlaps(events in prop::collection::vec((0..12usize, 1..20_000i64, 1..6000i64), 1..40)) {
        let kinds = [
            ("kernel", "gemm"), ("kernel", ALL_REDUCE), ("gpu_memcpy", "Memcpy HtoD"), ("user_annotation", LOADER),
            ("cuda_runtime", "cudaFree"), ("cuda_runtime", "cudaStreamSynchronize"), ("cuda_runtime", "cudaLaunchKernel"),
            ("overhead", "Buffer Flush"), ("user_annotation", "gloo:recv"), ("user_annotation", "ProfilerStep#1"),
            ("cpu_op", "aten::mm"), ("python_function", "train.py(1): main"),
        ];
        let mut trace = Trace::default();
        for &(kind, start, length) in &events {
            trace.add(kinds[kind].0, kinds[kind].1, start, length);
        }
        let account = &trace.digest().accounts[0];
        prop_assert_eq!(account.parts.values().sum::<f64>(), account.window.duration_us);
        if account.gpu.is_some() {
            let (start, end) = (account.window.start_us, account.window.end_us());
            let computes = |time: &i64| events.iter().any(|event| event.0 == 0 && (event.1..event.1 + event.2).contains(time));
            let computing = (0..26_000).filter(|&time| (start..end).contains(&(time as f64))).filter(computes).count();
            prop_assert_eq!(account.time_us(Part::Compute), computing as f64);
        }
    }
}
