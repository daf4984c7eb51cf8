//! Each finding, with a trace that must raise it and a like one that must not.

use gputrace_analysis::FindingKind::{
    self, CommunicationNotOverlapped, CpuThrottled, DataLoader, GarbageCollection, GpuThrottled, HostCode,
    HostSync, LaunchBound, MostlyIdle, NoGpuEvents, NoTensorCores, PageableCopies, WarmUp,
};
use gputrace_analysis::{Context, CpuThrottling, GpuHealth};

use crate::fixture::{ALL_REDUCE, LOADER, Trace, report_with};

fn found_with(context: Context, trace: &Trace) -> Vec<FindingKind> {
    let report = report_with(&[(Some(trace.digest()), context)]);
    report.traces[0].findings.iter().map(|finding| finding.kind).collect()
}

fn found(period: i64, step: impl Fn(&mut Trace, i64)) -> Vec<FindingKind> {
    found_with(Context::default(), &Trace::of_steps(100, period, step))
}

#[test]
fn the_data_loader_counts_only_while_the_gpu_is_idle() {
    let with_kernel = |start, length| {
        found(10_000, move |trace, at| {
            trace.add("user_annotation", LOADER, at, 4000);
            trace.add("kernel", "gemm", at + start, length);
        })
    };
    assert_eq!(with_kernel(4000, 6000), [DataLoader]);
    assert_eq!(with_kernel(100, 9900), []);
}

#[test]
fn a_cpu_job_gets_the_findings_that_apply_to_it() {
    let with = |loading, waiting| {
        found(10_000, move |trace, at| {
            trace.add("user_annotation", LOADER, at, loading);
            trace.add("cpu_op", "aten::mm", at + loading, 10_000 - loading - waiting);
            trace.add("cpu_op", "aten::item", at + 5000, 2000);
            trace.add("user_annotation", "gloo:all_reduce", at + 5000, 5000)["tid"] = 2.into();
        })
    };
    assert_eq!(with(3000, 100), [DataLoader]);
    assert_eq!(with(100, 3000), [CommunicationNotOverlapped]);
    assert_eq!(with(100, 100), []);
}

#[test]
fn tiny_kernels_with_gaps_between_them_are_launch_bound() {
    let with = |call, length| {
        found(30, move |trace, at| {
            trace.add("cuda_runtime", call, at, 8);
            trace.add("kernel", "add", at + 10, length);
        })
    };
    assert_eq!(with("cudaLaunchKernel", 3), [LaunchBound]);
    assert_eq!(with("hipExtModuleLaunchKernel", 3), [LaunchBound]);
    assert_eq!(with("cudaLaunchKernel", 28), []);
    assert_eq!(with("cudaGraphLaunch", 3), [LaunchBound]);
}

#[test]
fn a_sync_counts_only_if_the_gpu_runs_dry_in_it() {
    let with = |category, call, length| {
        found(2000, move |trace, at| {
            trace.add("kernel", "gemm", at, length);
            trace.add(category, call, at + 100, 1410);
        })
    };
    assert_eq!(with("cpu_op", "aten::item", 1500), [HostSync]);
    assert_eq!(with("cuda_runtime", "hipStreamSynchronize", 1500), [HostSync]);
    assert_eq!(with("cuda_runtime", "cudaEventSynchronize", 1995), []);
    assert_eq!(with("cpu_op", "aten::mm", 1500), []);
}

#[test]
fn idle_time_with_no_other_cause_is_still_reported() {
    let with_kernel = |length| found(10_000, move |trace, at| _ = trace.add("kernel", "gemm", at, length));
    assert_eq!(with_kernel(2000), [MostlyIdle]);
    assert_eq!(with_kernel(8000), []);
}

#[test]
fn communication_counts_only_where_no_compute_covers_it() {
    let with_compute = |length| {
        found(10_000, move |trace, at| {
            trace.add("kernel", "gemm", at, length);
            trace.add("kernel", ALL_REDUCE, at + 6000, 4000);
        })
    };
    assert_eq!(with_compute(6000), [CommunicationNotOverlapped]);
    assert_eq!(with_compute(9800), []);
}

#[test]
fn copies_count_only_if_they_are_pageable_and_take_time() {
    let with = |name, length| {
        found(10_000, move |trace, at| {
            trace.add("gpu_memcpy", name, at, length);
            trace.add("kernel", "gemm", at + length, 10_000 - length);
        })
    };
    assert_eq!(with("Memcpy HtoD (Pageable -> Device)", 1000), [PageableCopies]);
    assert_eq!(with("Memcpy HtoD (Pinned -> Device)", 1000), []);
    assert_eq!(with("Memcpy HtoD (Pageable -> Device)", 2), []);
}

#[test]
fn a_lack_of_gpu_events_counts_only_for_a_process_that_holds_a_gpu() {
    let with = |category, holds_gpu| {
        let mut trace = Trace::default();
        trace.add(category, if category == "cuda_runtime" { "cudaLaunchKernel" } else { "mm" }, 0, 100);
        found_with(Context { holds_gpu, ..Context::default() }, &trace)
    };
    assert_eq!(with("cpu_op", true), [NoGpuEvents]);
    assert_eq!(with("cpu_op", false), []);
    assert_eq!(with("cuda_runtime", false), [NoGpuEvents]);
    assert_eq!(with("kernel", true), []);
}

#[test]
fn a_gpu_is_reported_when_it_is_throttled_or_hot() {
    let with = |throttled_percent, heat| {
        let mut trace = Trace::default();
        trace.add("kernel", "mm", 0, 100);
        let health =
            GpuHealth { throttled_percent, max_temperature_celsius: Some(heat), ..GpuHealth::default() };
        found_with(Context { gpu_health: Some(health), ..Context::default() }, &trace)
    };
    assert_eq!(with(60.0, 70), [GpuThrottled]);
    assert_eq!(with(0.0, 91), [GpuThrottled]);
    assert_eq!(with(2.0, 70), []);
}

#[test]
fn idle_time_goes_to_what_the_host_was_in() {
    let with = |category, name| {
        found(100_000, move |trace, at| {
            trace.add("cpu_op", "aten::mm", at, 10);
            trace.add("kernel", "gemm", at, 60_000);
            trace.add(category, name, at + 60_000, 39_000);
        })
    };
    assert_eq!(with("python_function", "<built-in function collect>"), [GarbageCollection]);
    assert_eq!(with("user_annotation", "Python GC"), [GarbageCollection]);
    assert_eq!(with("user_annotation", "upload_to_gcs"), [HostCode]);
    assert_eq!(with("user_annotation", "_compile.compile_inner (dynamo_timed)"), [WarmUp]);
}

#[test]
fn a_cpu_limit_counts_only_if_the_gpu_runs_dry() {
    let with = |length, periods_percent| {
        let trace = Trace::of_steps(10, 10_000, |trace, at| _ = trace.add("kernel", "gemm", at, length));
        let cpu = CpuThrottling { periods_percent, time_percent: 40.0, limit_cores: Some(1.0) };
        found_with(Context { cpu_throttling: Some(cpu), ..Context::default() }, &trace)
    };
    assert_eq!((with(6000, 88.0), with(6000, 5.0), with(9900, 88.0)), (vec![CpuThrottled], vec![], vec![]));
}

#[test]
fn fp32_products_count_only_on_a_gpu_that_has_tensor_cores() {
    let with = |kernel, device: &str| {
        let mut digest =
            Trace::of_steps(10, 1000, |trace, at| _ = trace.add("kernel", kernel, at, 1000)).digest();
        digest.summary.device = Some(device.into());
        report_with(&[(Some(digest), Context::default())])
            .findings
            .iter()
            .any(|found| found.kind == NoTensorCores)
    };
    assert!(with("ampere_sgemm_128x64_tn", "NVIDIA A100-SXM4-80GB"));
    assert!(!with("maxwell_sgemm_128x64_tn", "Tesla P100-PCIE-16GB"));
    assert!(!with("sm80_xmma_gemm_f32f32_tf32f32_f32_tn_n", "NVIDIA A100-SXM4-80GB"));
}

#[test]
fn advice_fits_the_job() {
    let advice = |mark: (&'static str, &'static str), gap: (&'static str, &'static str)| {
        let trace = Trace::of_steps(10, 10_000, |trace, at| {
            trace.add("cpu_op", "aten::mm", at, 10);
            trace.add(mark.0, mark.1, at, 20);
            trace.add("kernel", "gemm", at, 6000);
            trace.add(gap.0, gap.1, at + 6000, 4000);
        });
        report_with(&[(Some(trace.digest()), Context::default())]).findings.remove(0).next_step
    };
    let (all_reduce, code) = (("kernel", ALL_REDUCE), ("cpu_op", "aten::sort"));
    assert!(
        advice(("user_annotation", "DistributedDataParallel.forward"), all_reduce).contains("bucket_cap_mb")
    );
    assert!(!advice(("user_annotation", "FSDP::pre_forward"), all_reduce).contains("DDP"));
    assert!(advice(("cpu_op", "aten::t"), code).contains("--record stacks"));
    assert!(!advice(("python_function", "torch/x.py(1): f"), code).contains("stacks"));
}
