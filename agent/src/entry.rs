//! An order's report, as a request's status holds it.

use gputrace_node::change::Report;
use gputrace_protocol::NodeEntry;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

pub fn node_entry(node: &str, report: Report) -> NodeEntry {
    NodeEntry {
        name: node.to_owned(),
        attempt: report.attempt,
        traces: report.traces,
        warnings: report.warnings,
        stored_time: report.stored.map(MicroTime),
        upload_error: report.upload_error,
        first_start: report.first_start.map(MicroTime),
        last_start: report.last_start.map(MicroTime),
        first_end: report.first_end.map(MicroTime),
    }
}
