//! Real traces from an H100. `tests/h100/README.md` describes their jobs.

use std::path::Path;

use gputrace_analysis::{FindingKind, Part, Phase, Report, analyze_files};

use crate::fixture::named;

fn report(name: &str) -> Report {
    analyze_files(&[Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/h100").join(name)], 10)
}

fn evidence(report: &Report, kind: FindingKind) -> &str {
    &report.findings.iter().find(|finding| finding.kind == kind).unwrap().evidence
}

#[test]
fn a_step_whose_collective_outlasts_the_trace_is_no_whole_step() {
    let report = report("slow-loader");
    assert_eq!(named(&report), ["rank 1"]);
    let means =
        report.traces.iter().map(|trace| (trace.summary.steps.as_ref().unwrap().mean_us / 1e3).round());
    assert_eq!(means.collect::<Vec<_>>(), [203.0; 3]);
}

#[test]
fn a_kernel_that_only_one_rank_runs_is_named_and_its_gpu_is_not_called_slower() {
    let report = report("slow-gpu");
    assert_eq!(named(&report), ["rank 1"]);
    let evidence = evidence(&report, FindingKind::Straggler);
    assert!(evidence.contains("spin_kernel") && !evidence.contains("slower"), "{evidence}");
}

#[test]
fn ranks_that_are_stuck_in_nccl_spend_no_time_in_their_own_code() {
    let report = report("stuck-loader");
    assert_eq!(report.verdict, "The job looks hung: ranks 0, 2 wait in a collective");
    assert_eq!(report.traces[0].accounts[0].parts.keys().copied().collect::<Vec<_>>(), [Part::Communication]);
}

#[test]
fn kernels_that_run_across_an_edge_are_not_blamed_on_the_profilers_buffers() {
    for name in ["iterations-without-warm-up.json.gz", "fsdp-waiting-rank.json.gz"] {
        let report = report(name);
        let evidence = evidence(&report, FindingKind::IncompleteRecord);
        assert!(evidence.starts_with("Some of the GPU's work is not in the trace."), "{evidence}");
    }
}

#[test]
fn a_training_step_in_a_cuda_graph_is_not_called_a_forward_pass() {
    let phases = report("graph.json.gz").traces.remove(0).compute.phases;
    assert_eq!(phases.into_keys().collect::<Vec<_>>(), [Phase::Graph, Phase::Unknown]);
}
