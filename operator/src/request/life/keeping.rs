//! Which traces a request keeps, and whether its storage has room for them.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use gputrace_api::GpuTraceRequestStatus as Status;
use gputrace_protocol::headroom::{MIB, spoken};
use gputrace_protocol::limits::{DEFAULT_GPU_DURATION, MAX_LISTED_PROCESSES};
use gputrace_protocol::plan::{Length, watched_step};
use gputrace_protocol::{Candidate, Failure, FileSelection, Reason, RequestRef};

use super::moment::Moment;
use crate::request::plan::Findings;
use crate::request::status::{nodes_of_attempt, some_of, stored_traces};

/// The gzipped bytes in a second of trace, of a process that has not been sampled. Both are at the low end.
const RATE_ON_GPU: u128 = 1_500_000;
const RATE_ON_CPU: u128 = 100_000;
/// Traces shrink by a factor of 10 to 20.
const BEST_COMPRESSION: u128 = 20;

/// Refuses a large request whose traces would push everything else out of the bucket, and still not fit.
pub fn check_room(moment: &Moment<'_>, findings: &Findings, length: Length) -> Result<(), Failure> {
    let is_large = findings.picks.len() > MAX_LISTED_PROCESSES && moment.spec().keep_traces.is_all();
    let Some(room) = moment.facts.policy.bucket_bytes.filter(|_| is_large) else { return Ok(()) };
    let processes = || findings.picks.iter().map(|pick| &pick.process);
    let duration = match length {
        Length::Exactly(duration) | Length::AtMost(duration) => duration,
        Length::Steps(steps) => watched_step(processes()).map_or(DEFAULT_GPU_DURATION, |step| step * steps),
    };
    let needed = processes().map(|process| stored_bytes(process, duration)).sum::<u128>();
    if needed <= room.into() {
        return Ok(());
    }
    let cause = format!(
        "{} traces of {} would take about {} MiB, and the bucket keeps {} MiB",
        findings.picks.len(),
        spoken(duration),
        needed / u128::from(MIB),
        room / MIB
    );
    Err(Reason::OverLimit.with_remedy(
        cause,
        "Use --keep-traces suspects (keepTraces: Suspects), which still analyzes them all. Or trace fewer ranks or for \
         less time, or ask an administrator to raise the chart value storage.retention.bucketMiB.",
    ))
}

fn stored_bytes(process: &Candidate, duration: Duration) -> u128 {
    let rate = match process.samples.longest {
        Some(sample) => {
            u128::from(sample.file_bytes) * 1000 / sample.length.as_millis().max(1) / BEST_COMPRESSION
        }
        None if process.uses_gpu => RATE_ON_GPU,
        None => RATE_ON_CPU,
    };
    rate * duration.as_millis() / 1000
}

/// For each node, the traces that it is to delete: those that were analyzed and are not highlighted.
///
/// A node with none gets an empty list, since it uploads nothing before it has one. No list names a trace that the
/// operator has not seen, so one that comes late is kept.
pub fn discards(
    request: &RequestRef,
    status: &Status,
    unanalyzed: &[(String, String)],
) -> Vec<(String, FileSelection)> {
    let highlighted = status.highlights.iter().map(|one| (one.node.as_str(), one.file.as_str()));
    let kept: HashSet<_> =
        highlighted.chain(unanalyzed.iter().map(|(node, file)| (node.as_str(), file.as_str()))).collect();
    let mut by_node: BTreeMap<_, _> =
        nodes_of_attempt(status).into_iter().map(|node| (node, Vec::new())).collect();
    for (entry, trace) in stored_traces(status) {
        if !kept.contains(&(entry.name.as_str(), trace.file_name())) {
            by_node.entry(entry.name.clone()).or_default().push(trace.file_name().to_owned());
        }
    }
    let selection = |(node, files)| (node, FileSelection { request: request.clone(), files });
    by_node.into_iter().map(selection).collect()
}

/// The warning that nodes with traces were not told which to delete. `untold` has the cause for each node.
pub fn untold_warning(status: &Status, untold: &BTreeMap<String, Failure>) -> Option<String> {
    let with_traces: HashSet<_> = stored_traces(status).map(|(entry, _)| &entry.name).collect();
    let nodes: Vec<_> = untold.keys().filter(|node| with_traces.contains(node)).cloned().collect();
    let cause = untold.get(nodes.first()?)?;
    let has_suspect = status.highlights.iter().any(|one| one.suspect && nodes.contains(&one.node));
    Some(format!(
        "All traces of {} stay there{}, since the choice did not arrive. {}",
        some_of(&nodes),
        if has_suspect { ", among them a suspect's" } else { "" },
        cause.message
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The node `late` has stored nothing yet, and `silent` has not even answered.
    fn status() -> Status {
        let stored = |file: &str| json!({"state": "Stored", "path": format!("/data/{file}")});
        serde_json::from_value(json!({
            "attempt": 1,
            "batched": true,
            "targetNodes": ["silent"],
            "nodes": [
                {"name": "a", "attempt": 1, "traces": [stored("suspect"), stored("healthy"), stored("unread")]},
                {"name": "late", "attempt": 1, "traces": [{"state": "Recording"}]},
            ],
            "highlights": [{"node": "a", "file": "suspect", "suspect": true}],
        }))
        .unwrap()
    }

    #[test]
    fn every_node_hears_of_the_choice_and_deletes_only_what_was_analyzed_and_passed_over() {
        let all = discards(&RequestRef::default(), &status(), &[("a".into(), "unread".into())]);
        let files: Vec<_> = all.iter().map(|(node, list)| (node.as_str(), list.files.concat())).collect();
        assert_eq!(files, [("a", "healthy".into()), ("late", String::new()), ("silent", String::new())]);
    }

    #[test]
    fn only_a_node_with_traces_is_worth_a_warning() {
        let warning = |node: &str| {
            untold_warning(&status(), &[(node.into(), Reason::AgentUnreachable.because("It is down"))].into())
        };
        assert_eq!(warning("silent"), None);
        assert!(warning("a").unwrap().contains("stay there, among them a suspect's"));
    }
}
