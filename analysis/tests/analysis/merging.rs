//! `merge`

use std::time::Duration;

use gputrace_analysis::{MergeFilter, find_traces, merge};
use serde_json::{Value, json};

use crate::fixture::{Trace, cases, file};

/// Two ranks whose base times are 2 ms apart, and a file that is cut off.
fn merged(filter: &MergeFilter) -> Vec<Value> {
    let rank = |rank: u8| {
        let mut trace = Trace {
            rank: Some(rank.into()),
            base_ns: 1_790_000_000_000_000_001 + i64::from(rank) * 2_000_000,
            ..Trace::default()
        };
        trace.add("cpu_op", "aten::mm", 7000, 5);
        trace.add("kernel", "gemm", 8000, 500)["tid"] = "stream 7".into();
        trace.events.push(json!({"ph": "s", "cat": "ac2g", "id": 1, "pid": 100, "tid": 100, "ts": 7000}));
        trace
            .events
            .push(json!({"ph": "M", "name": "process_labels", "pid": 0, "args": {"labels": "GPU 0"}}));
        trace.json()
    };
    let files = [file(&rank(1)), file(&rank(0)), file(&rank(2)[..200])];
    let (inputs, _) = find_traces(&files.each_ref().map(|file| file.path().to_owned()));
    let mut output = Vec::new();
    assert_eq!(merge(&inputs, filter, &mut output).unwrap().errors[0].path, files[2].path());
    serde_json::from_slice::<Value>(&output).unwrap()["traceEvents"].as_array().unwrap().clone()
}

fn starts(filter: &MergeFilter) -> Vec<f64> {
    merged(filter)
        .iter()
        .filter(|event| event["ph"] == "X")
        .map(|event| event["ts"].as_f64().unwrap())
        .collect()
}

#[test]
fn ranks_share_a_clock_and_nothing_else() {
    assert_eq!(starts(&MergeFilter::default()), [0.0, 1000.0, 2000.0, 3000.0]);
    let events = merged(&MergeFilter::default());
    let all = |key: &'static str, value: &'static str| events.iter().filter(move |event| event[key] == value);
    let processes: Vec<_> =
        all("name", "process_name").map(|event| json!([event["pid"], event["args"]["name"]])).collect();
    assert_eq!(
        json!(processes),
        json!([[1000, "rank 0 100"], [1001, "rank 0 GPU 0"], [2000, "rank 1 100"], [2001, "rank 1 GPU 0"]])
    );
    let arrows: Vec<_> = all("ph", "s").map(|event| event["id"].as_u64().unwrap()).collect();
    assert_ne!(arrows[0], arrows[1]);
    assert!(all("name", "gemm").all(|event| event["tid"].is_u64()));
}

#[test]
fn filters_cut_by_rank_time_category_and_length() {
    let (all, micros) = (MergeFilter::default, |count| Some(Duration::from_micros(count)));
    assert_eq!(starts(&MergeFilter { ranks: vec![1..=2], ..all() }), [0.0, 1000.0]);
    assert_eq!(starts(&MergeFilter { from: micros(1200), to: micros(2500), ..all() }), [1000.0, 2000.0]);
    assert_eq!(starts(&MergeFilter { categories: vec!["kernel".into()], ..all() }), [1000.0, 3000.0]);
    assert_eq!(starts(&MergeFilter { without_categories: vec!["kernel".into()], ..all() }), [0.0, 2000.0]);
    assert_eq!(starts(&MergeFilter { min_duration: micros(10), ..all() }), [1000.0, 3000.0]);
}

/// The starts of a case's kernels, and the notes.
fn merged_case(name: &str) -> (Vec<f64>, Vec<String>) {
    let mut output = Vec::new();
    let notes =
        merge(&find_traces(&[cases().join(name)]).0, &MergeFilter::default(), &mut output).unwrap().notes;
    let trace: Value = serde_json::from_slice(&output).unwrap();
    let kernels = trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["cat"] == "kernel");
    (kernels.map(|event| event["ts"].as_f64().unwrap()).collect(), notes)
}

#[test]
fn damaged_events_are_left_out_and_early_ones_are_kept() {
    let (starts, notes) = merged_case("07-zero-timestamps.json.gz");
    assert!(starts.len() == 60 && starts.iter().all(|&start| start < 150_000.0));
    assert_eq!(notes, ["Left out for a damaged time: 60 events."]);
    let (starts, notes) = merged_case("22-merge-drops-early-events.json.gz");
    assert_eq!((starts.len(), notes.len()), (20, 0));
}

#[test]
fn hosts_whose_clocks_are_an_hour_apart_are_brought_together() {
    let (starts, notes) = merged_case("13-clock-origins-differ");
    assert!(starts.iter().all(|&start| start < 600_000.0));
    assert!(
        notes.len() == 1 && notes[0].starts_with("The hosts' clocks differ by up to 3600 s"),
        "{notes:?}"
    );
}
