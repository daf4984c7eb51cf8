//! Which traces a request keeps, and whether its storage has room for them.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use gputrace_api::GpuTraceRequestStatus as Status;
use gputrace_protocol::headroom::{MIB, spoken};
use gputrace_protocol::limits::{DEFAULT_GPU_DURATION, MAX_LISTED_PROCESSES};
use gputrace_protocol::plan::{Length, watched_step};
use gputrace_protocol::{Candidate, Failure, FileSelection, Reason};

use super::moment::Moment;
use crate::request::plan::Findings;
use crate::request::status::stored_traces;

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

/// For each node that has traces, those that it keeps: the highlighted ones, and those that were not analyzed.
pub fn choices(moment: &Moment<'_>, unanalyzed: &[(String, String)]) -> Vec<(String, FileSelection)> {
    let highlighted = moment.status.highlights.iter().map(|one| (one.node.as_str(), one.file.as_str()));
    let kept: HashSet<_> =
        highlighted.chain(unanalyzed.iter().map(|(node, file)| (node.as_str(), file.as_str()))).collect();
    let mut by_node = BTreeMap::<_, Vec<_>>::new();
    for (entry, trace) in stored_traces(&moment.status) {
        let is_kept = kept.contains(&(entry.name.as_str(), trace.file_name()));
        by_node.entry(&entry.name).or_default().extend(is_kept.then(|| trace.file_name().to_owned()));
    }
    let selection =
        |(node, files): (&String, _)| (node.clone(), FileSelection { request: moment.reference(), files });
    by_node.into_iter().map(selection).collect()
}

/// The warning that some nodes were not told which traces to keep.
pub fn untold_warning(status: &Status, nodes: &[String], cause: &Failure) -> String {
    let has_suspect = status.highlights.iter().any(|one| one.suspect && nodes.contains(&one.node));
    format!(
        "All traces of {} stay{}, since the choice did not reach there. {}",
        crate::request::status::some_of(nodes),
        if has_suspect { ", among them a suspect's" } else { "" },
        cause.message
    )
}
