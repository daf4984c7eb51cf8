//! Traces whose numbers another tool has spelled anew.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use gputrace_analysis::{
    MergeFilter, analyze_files, copy_verified, diff, find_traces, merge, render, sidecar_path,
};
use serde_json::{Value, json};

use crate::fixture::{ALL_REDUCE, Trace, cases};

/// Writes JSON with this ending on each whole number.
fn respelled(value: &Value, ending: &str) -> String {
    let join = |parts: Vec<String>| parts.join(", ");
    match value {
        Value::Number(number) if !number.is_f64() => format!("{number}{ending}"),
        Value::Array(items) => {
            format!("[{}]", join(items.iter().map(|item| respelled(item, ending)).collect()))
        }
        Value::Object(members) => {
            let member =
                |(key, value): (&String, &Value)| format!("{}: {}", json!(key), respelled(value, ending));
            format!("{{{}}}", join(members.iter().map(member).collect()))
        }
        other => other.to_string(),
    }
}

fn merged(folder: &Path) -> Vec<Value> {
    let mut text = Vec::new();
    merge(&find_traces(&[folder.into()]).0, &MergeFilter::default(), &mut text).unwrap();
    let events = serde_json::from_slice::<Value>(&text).unwrap()["traceEvents"].take();
    let place =
        |event: &Value| json!([event["pid"], event["tid"], event["ts"], event["id"], event["args"]["name"]]);
    events.as_array().unwrap().iter().map(place).collect()
}

#[test]
fn a_job_reads_the_same_however_each_rank_spells_its_whole_numbers() {
    for case in ["14-slow-link", "26-power-cap", "18-real-rotating-straggler"] {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join(".gputrace")).unwrap();
        let read_with = |endings: [&str; 4]| {
            for (input, ending) in find_traces(&[cases().join(case)]).0.iter().zip(endings) {
                let (mut text, copy) = (Vec::new(), folder.path().join(input.path.file_stem().unwrap()));
                flate2::read::GzDecoder::new(File::open(&input.path).unwrap())
                    .read_to_end(&mut text)
                    .unwrap();
                fs::write(&copy, respelled(&serde_json::from_slice(&text).unwrap(), ending)).unwrap();
                if let Ok(sidecar) = fs::read(sidecar_path(&input.path)) {
                    fs::write(
                        sidecar_path(&copy),
                        respelled(&serde_json::from_slice(&sidecar).unwrap(), ending),
                    )
                    .unwrap();
                }
            }
            (analyze_files(&[folder.path().into()], 10), merged(folder.path()))
        };
        let plain = read_with([""; 4]);
        assert!(plain.0.jobs[0].compared && plain.0.notes.is_empty() && plain.0.errors.is_empty(), "{case}");
        assert!(read_with([".0", "e0", ".000E+0", ""]) == plain, "{case}");
    }
}

#[test]
fn a_stored_copy_spells_its_rank_as_other_tools_need_it() {
    let mut copy = Vec::new();
    let trace = br#"{"distributedInfo": {"rank": 10e-1}, "traceEvents": []}"#;
    assert_eq!(copy_verified(&trace[..], &mut copy, Some(7)).unwrap().rank, Some(1));
    assert!(String::from_utf8(copy).unwrap().contains(r#"{"rank": 1}"#));
}

#[test]
fn a_value_that_cannot_be_used_is_named() {
    let mut trace = Trace::default();
    trace.add("kernel", ALL_REDUCE, 10, 5)["args"] =
        json!({"Group size": 2.5, "correlation": "x", "In msg nelems": -1});
    trace.add("cuda_runtime", "cudaLaunchKernel", 9, 1)["args"] = json!({"correlation": 5.5});
    trace.add("cpu_op", "aten::mm", 10, 5)["dur"] = json!("long");
    trace.add("cpu_op", "aten::mm", 10, 5)["ts"] = json!([1]);
    let (folder, info) = (tempfile::tempdir().unwrap(), json!({"rank": 0.5, "world_size": "\u{202e}two"}));
    let path = folder.path().join("a.json");
    fs::write(&path, json!({"traceEvents": trace.events, "distributedInfo": info}).to_string()).unwrap();
    fs::create_dir(folder.path().join(".gputrace")).unwrap();
    fs::write(sidecar_path(&path), r#"{"worldSize": 1.5}"#).unwrap();

    let report = analyze_files(&[folder.path().into()], 10);
    let [note] = &report.notes[..] else { panic!("{:?}", report.notes) };
    let named = [
        "a.json",
        r#""rank": 0.5"#,
        "\"world_size\": \"\u{fffd}two\"",
        r#""Group size": 2.5"#,
        r#""correlation": "x""#,
        r#""correlation": 5.5"#,
        r#""dur": "long""#,
        r#""ts": [1]"#,
    ];
    assert!(named.iter().all(|part| note.contains(part)) && !note.contains("nelems"), "{note}");
    assert!(render::text(&report).contains("0.5") && render::html_body(&report).contains("0.5"));
    assert!(report.errors[0].contains("worldSize: invalid type"), "{:?}", report.errors);
    let notes = merge(&find_traces(&[path]).0, &MergeFilter::default(), &mut Vec::new()).unwrap().notes;
    assert!(
        [r#""rank": 0.5"#, r#""ts": [1]"#, r#""dur": "long""#]
            .iter()
            .all(|part| notes.concat().contains(part)),
        "{notes:?}"
    );
    assert!(diff(&report, &report).notes.contains(note));
}
