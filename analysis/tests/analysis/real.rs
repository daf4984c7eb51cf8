//! Real traces, in the folder that `GPUTRACE_TEST_TRACES` names.

use std::fs::{self, File};
use std::io::Read;

use gputrace_analysis::{FindingKind, Part, analyze_files, copy_verified, diff};
use serde_json::{Map, Value, json};

use crate::fixture::{folder, has, named};

#[test]
fn figures_are_the_expected_ones_and_copies_are_unchanged() {
    let Some(root) = folder("GPUTRACE_TEST_TRACES") else { return };
    let expected: Map<String, Value> =
        serde_json::from_slice(&fs::read(root.join("expected.json")).unwrap()).unwrap();
    assert!(expected.len() > 10);
    for (name, expected) in expected {
        let trace = json!(analyze_files(&[root.join(&name)], 10).traces[0]);
        for key in [
            "rank",
            "kernelCount",
            "spanUs",
            "idlePercent",
            "computePercent",
            "communicationPercent",
            "overlapPercent",
        ] {
            assert_eq!(trace.get(key), expected.get(key), "{key} of {name}");
        }
        let (mut original, mut copy) = (Vec::new(), Vec::new());
        flate2::read::GzDecoder::new(File::open(root.join(&name)).unwrap())
            .read_to_end(&mut original)
            .unwrap();
        let contents = copy_verified(&original[..], &mut copy, None).unwrap();
        assert!(contents.repairs == 0 && copy.trim_ascii() == original.trim_ascii(), "{name}");
        assert_eq!(contents.events == 0, name.ends_with("launcher-empty.json.gz"), "{name}");
        assert_eq!(contents.gpu_events > 0, expected.get("spanUs").is_some(), "{name}");
    }
}

#[test]
fn rank_7_holds_dlrm_back_and_no_rank_the_other_jobs() {
    let Some(root) = folder("GPUTRACE_TEST_TRACES") else { return };
    let report = |name: &str| analyze_files(&[root.join(name)], 10);
    assert_eq!(named(&report("dlrm-8-ranks")), ["rank 7"]);
    let (partial, gloo) = (report("two-ranks"), report("gloo-on-demand"));
    assert!(partial.stragglers.is_empty() && has(&partial, FindingKind::PartialComparison));
    assert!(gloo.verdict.ends_with("no straggler") && gloo.jobs[0].matched_collectives == 3);
}

#[test]
fn the_larger_cases_get_their_answers() {
    let Some(root) = folder("GPUTRACE_TEST_TRACES") else { return };
    let folder = root.join("../cases/verdicts");
    assert_eq!(crate::cases::check(&folder), 33);
    let report = |name: &str| analyze_files(&[folder.join(name)], 10);
    let healthy = report("ok-real-trainer");
    let saving = diff(&healthy, &report("29-real-checkpoints")).step.unwrap();
    assert!(saving.is_clear() && (15.0..20.0).contains(&saving.percent));
    assert_eq!(diff(&healthy, &report("30-real-slow-loaders")).parts[0].part, Part::DataLoader);
}

/// The answers are model-labelled.
#[test]
fn jobs_from_the_field_get_their_causes() {
    use FindingKind::{AllocatorStalls, DataLoader, HostCode, IncompleteRecord, LaunchBound, WarmUp};
    let Some(root) = folder("GPUTRACE_TEST_TRACES") else { return };
    let report = |name: &str| analyze_files(&[root.join(format!("field/{name}.json.gz"))], 10);
    let answers: [(&str, &[FindingKind], &str); 9] = [
        ("h100-timesformer", &[HostCode], "preprocess"),
        ("mi300-ddp-resnet18", &[AllocatorStalls], "hipFree"),
        ("mi300-owlv2", &[DataLoader], "64%"),
        ("sd35-compiled", &[LaunchBound], "short gaps"),
        ("vllm-graphs", &[], "Nothing stands out"),
        ("sglang-prefill-decode", &[IncompleteRecord], "missing"),
        ("resnet50-four-workers", &[LaunchBound], "short gaps"),
        ("resnet50-start-up", &[WarmUp], "warm-up"),
        ("mtia-inference", &[IncompleteRecord], "mtia_ccp_events"),
    ];
    for (name, kinds, words) in answers {
        let report = report(name);
        assert_eq!(report.findings.iter().map(|finding| finding.kind).collect::<Vec<_>>(), kinds, "{name}");
        assert!(report.verdict.contains(words), "{name}: {}", report.verdict);
    }
    let step_ms = |name| (report(name).jobs[0].step_us.unwrap() / 1e3).round();
    assert_eq!((step_ms("mi300-ddp-resnet-checkpointed"), step_ms("vllm-graphs")), (19.0, 77.0));
    assert_eq!(report("h100-timesformer").traces[0].compute.products[0].tflops.round(), 64.0);
    let unfused = diff(&report("attention-fused"), &report("attention-unfused")).verdict;
    assert!(unfused.contains("compute rose from 350 µs to 780 µs"), "{unfused}");
}
