//! The traces in `tests/cases`, each with its known answer.

use std::fs;
use std::path::Path;

use gputrace_analysis::{analyze_files, render};
use serde_json::{Map, Value, json};

use crate::fixture::cases;

/// Checks those cases of `expected.json` that are in the folder, and says how many those are.
pub fn check(folder: &Path) -> usize {
    let all: Map<String, Value> =
        serde_json::from_slice(&fs::read(cases().join("expected.json")).unwrap()).unwrap();
    let present: Vec<_> = all.iter().filter(|(name, _)| folder.join(name).exists()).collect();
    for (name, expected) in &present {
        let report = analyze_files(&[folder.join(name)], 10);
        let kinds: Vec<_> = report.findings.iter().map(|finding| json!(finding.kind)).collect();
        let lead = report.findings.first().filter(|finding| !finding.kind.is_caveat());
        let is_near = |found: Option<f64>, wanted: &Value| {
            (found.unwrap() / wanted.as_f64().unwrap() - 1.0).abs() < 0.03
        };
        for (key, wanted) in expected.as_object().unwrap() {
            let listed = || wanted.as_array().unwrap().iter();
            let holds = match key.as_str() {
                "leads" => json!(lead.map(|finding| finding.kind)) == *wanted,
                "stragglers" => {
                    json!(report.stragglers.iter().map(|late| late.rank).collect::<Vec<_>>()) == *wanted
                }
                "has" => listed().all(|kind| kinds.contains(kind)),
                "never" => !listed().any(|kind| kinds.contains(kind)),
                "says" => report.verdict.contains(wanted.as_str().unwrap()),
                "stepUs" => is_near(report.jobs[0].step_us, wanted),
                "delayPerStepUs" => is_near(report.stragglers[0].delay_per_step_us, wanted),
                _ => panic!("{name} expects an unknown thing: {key}"),
            };
            assert!(holds, "{name}: {key} is not {wanted}\n{}", render::text(&report));
        }
        for account in report.traces.iter().flat_map(|trace| &trace.accounts) {
            assert!((account.parts.values().sum::<f64>() - account.window.duration_us).abs() < 0.5, "{name}");
        }
    }
    present.len()
}

#[test]
fn each_small_case_gets_its_answer() {
    assert_eq!(check(&cases()), 28);
}
