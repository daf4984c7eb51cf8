//! Which traces a request keeps, and whether its storage has room for them.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use gputrace_api::{GpuTraceRequestStatus as Status, Phase};
use gputrace_protocol::headroom::{MIB, spoken};
use gputrace_protocol::limits::{DEFAULT_GPU_DURATION, MAX_LISTED_PROCESSES};
use gputrace_protocol::plan::{Length, watched_step};
use gputrace_protocol::{Candidate, Failure, FileSelection, Reason, RequestRef};

use super::moment::Moment;
use crate::request::plan::Findings;
use crate::request::status::{count_processes, nodes_of_attempt, some_of, stored_traces, warn};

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

/// For each node, the traces that it is to delete: all that are stored and not in `to_keep`, which has nodes and files.
///
/// A node with none gets an empty list, since it uploads nothing before it has one. No list names a trace that the
/// operator has not seen, so one that comes late is kept.
pub fn discards(
    request: &RequestRef,
    status: &Status,
    to_keep: &[(String, String)],
) -> Vec<(String, FileSelection)> {
    let kept: HashSet<_> = to_keep.iter().map(|(node, file)| (node.as_str(), file.as_str())).collect();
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

/// The node of each trace that is kept although it is not highlighted.
pub fn nodes_with_other_traces(status: &Status) -> impl Iterator<Item = &String> {
    let highlighted: HashSet<_> = status.highlights.iter().map(|one| one.file.as_str()).collect();
    stored_traces(status)
        .filter(move |(_, trace)| trace.is_kept() && !highlighted.contains(trace.file_name()))
        .map(|(entry, _)| &entry.name)
}

/// Says in the status what became of the traces. `unconfirmed` has the nodes that did not answer, each with the cause.
pub fn note_outcome(status: &mut Status, unconfirmed: &BTreeMap<String, Failure>) {
    let with_traces: HashSet<_> = stored_traces(status).map(|(entry, _)| &entry.name).collect();
    let nodes: Vec<_> = unconfirmed.keys().filter(|node| with_traces.contains(node)).cloned().collect();
    if let Some(cause) = nodes.first().and_then(|node| unconfirmed.get(node)) {
        let has_suspect = status.highlights.iter().any(|one| one.suspect && nodes.contains(&one.node));
        let suspects = if has_suspect { ", among them a suspect's," } else { "" };
        let warning = format!(
            "All traces of {}{suspects} may stay there, since the choice was not confirmed. {}",
            some_of(&nodes),
            cause.message
        );
        warn(status, &warning);
    }
    forget_deleted_highlights(status);
    if status.phase == Phase::Succeeded {
        let traced = count_processes(stored_traces(status).count());
        let others = nodes_with_other_traces(status).count();
        status.message = match others {
            0 => format!("Traced {traced}; `highlights` lists the traces that are kept."),
            _ => format!(
                "Traced {traced}; beyond `highlights`, the traces of {} are kept.",
                count_processes(others)
            ),
        };
    }
}

/// An agent follows only the first choice. An operator that takes over analyzes again, and may highlight other traces.
fn forget_deleted_highlights(status: &mut Status) {
    let deleted = stored_traces(status).filter(|(_, trace)| trace.discarded);
    let deleted: HashSet<_> = deleted.map(|(_, trace)| trace.file_name()).collect();
    let (gone, kept): (Vec<_>, Vec<_>) =
        status.highlights.iter().cloned().partition(|one| deleted.contains(one.file.as_str()));
    status.highlights = kept;
    if !gone.is_empty() {
        let files: Vec<_> = gone.into_iter().map(|one| one.file).collect();
        let warning = format!(
            "The analysis was repeated, and now points to {}, which the first had deleted. Trace again to get it.",
            some_of(&files)
        );
        warn(status, &warning);
    }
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
        let all = discards(
            &RequestRef::default(),
            &status(),
            &["suspect", "unread"].map(|file| ("a".into(), file.into())),
        );
        let files: Vec<_> = all.iter().map(|(node, list)| (node.as_str(), list.files.concat())).collect();
        assert_eq!(files, [("a", "healthy".into()), ("late", String::new()), ("silent", String::new())]);
    }

    #[test]
    fn only_a_node_with_traces_is_worth_a_warning() {
        let warnings = |node: &str| {
            let mut status = status();
            note_outcome(
                &mut status,
                &[(node.into(), Reason::AgentUnreachable.because("It is down"))].into(),
            );
            status.warnings.concat()
        };
        assert_eq!(warnings("silent"), "");
        let warning = warnings("a");
        assert!(
            warning.contains("among them a suspect's") && warning.contains("not confirmed. It is down"),
            "{warning}"
        );
    }

    #[test]
    fn the_status_claims_only_the_traces_that_are_there() {
        let after_deleting = |places: &[usize]| {
            let mut status = Status { phase: Phase::Succeeded, ..status() };
            for &place in places {
                status.nodes[0].traces[place].discarded = true;
            }
            note_outcome(&mut status, &BTreeMap::new());
            status
        };
        let as_chosen = after_deleting(&[1, 2]);
        assert!(as_chosen.message.ends_with("lists the traces that are kept."), "{}", as_chosen.message);
        assert_eq!(nodes_with_other_traces(&as_chosen).count(), 0);

        let by_another_choice = after_deleting(&[0, 2]);
        assert!(
            by_another_choice.highlights.is_empty() && by_another_choice.warnings[0].contains("to suspect,")
        );
        assert!(by_another_choice.message.ends_with("the traces of 1 process are kept."));
    }
}
