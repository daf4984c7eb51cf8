//! Traces, as they lie on a node.

use serde_json::Value;

use super::node::on_node;
use crate::status::Status;

/// A trace from the node's disk, through a strict JSON parser.
pub fn read_trace(status: &Status, path: &str) -> Value {
    let node = status
        .nodes
        .iter()
        .find(|entry| entry.traces.iter().any(|trace| trace.path == path))
        .expect("a listed path");
    let gzip = on_node(&node.name, &format!("cat /proc/1/root{path}")).bytes().unwrap();
    let listed = node.traces.iter().find(|trace| trace.path == path).unwrap();
    assert_eq!(listed.size_bytes, gzip.len().try_into().ok());
    let trace: Value =
        serde_json::from_reader(std::io::BufReader::new(flate2::read::GzDecoder::new(&gzip[..]))).unwrap();
    assert!(trace["trace_id"].is_null() || trace["trace_id"] == listed.trace_id);
    trace
}

/// The names of a trace's complete events that begin with `prefix`.
pub fn events(trace: &Value, prefix: &str) -> Vec<String> {
    let complete = trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X");
    complete
        .filter_map(|event| event["name"].as_str())
        .filter(|name| name.starts_with(prefix))
        .map(Into::into)
        .collect()
}
