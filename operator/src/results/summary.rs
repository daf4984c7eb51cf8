//! `status.summary`: the job's analysis, from the digests that the agents made.

use std::time::Duration;

use futures::{StreamExt, stream};
use gputrace_analysis::{Context, Digested, Member, Report};
use gputrace_api::agent::RequestRef;
use gputrace_api::storage::{DIGEST, StorageState};
use gputrace_api::summary::{Finding, Straggler, Summary};
use gputrace_api::{GpuTraceRequestStatus as Status, Reason, TraceEntry, TraceState, clip};
use tokio::time::{Instant, timeout_at};

use super::files::Files;

/// The request finishes after this with what has come.
const PATIENCE: Duration = Duration::from_secs(15);
const AT_ONCE: usize = 32;
const MAX_STRAGGLERS: usize = 8;
const MAX_FINDINGS: usize = 12;
const MAX_TEXT: usize = 500;

#[derive(Clone, Debug, Default)]
pub struct Summarized {
    pub summary: Option<Summary>,
    /// Says which traces the summary leaves out.
    pub warning: Option<String>,
}

/// Analyzes a request's stored traces. Whatever goes wrong here costs only a warning.
pub async fn summarize(files: &Files, request: &RequestRef, status: &Status) -> Summarized {
    let counts = |trace: &&TraceEntry| {
        trace.state == TraceState::Stored || trace.reason == Some(Reason::NothingRecorded)
    };
    let mut traces = Vec::new();
    for entry in status.current_entries() {
        traces.extend(entry.traces.iter().filter(counts).map(|trace| (entry.name.clone(), trace.clone())));
    }
    let (wanted, deadline) = (traces.len(), Instant::now() + PATIENCE);
    let fetch = |(node, trace): (String, TraceEntry)| async move {
        let mut found = Digested::default();
        if trace.state == TraceState::Stored {
            let place = if trace.storage == StorageState::Uploaded { "" } else { &node };
            let read = files.read(place, request.file(trace.file_name()).beside(DIGEST));
            found = timeout_at(deadline, read)
                .await
                .ok()?
                .ok()
                .filter(|found: &Digested| found.digest.is_some())?;
        }
        let pod = Some(trace.pod.clone()).filter(|pod| !pod.is_empty());
        found.context = Context { rank: trace.rank, node: Some(node), pod, ..found.context };
        Some((trace.file_name().to_owned(), found))
    };
    let mut found: Vec<_> = stream::iter(traces)
        .map(fetch)
        .buffer_unordered(AT_ONCE)
        .filter_map(std::future::ready)
        .collect()
        .await;
    found.sort_by(|(a, first), (b, second)| (first.context.rank, a).cmp(&(second.context.rank, b)));

    let (mut analyzed, mut summary) = (found.len(), None);
    if analyzed > 0 {
        let analyze = move || {
            shorten(&gputrace_analysis::analyze(
                &found.iter().map(|(file, found)| found.member(file)).collect::<Vec<Member>>(),
            ))
        };
        summary = tokio::task::spawn_blocking(analyze).await.ok();
        analyzed *= usize::from(summary.is_some());
    }
    let warning = (analyzed < wanted).then(|| {
        let left_out = wanted - analyzed;
        format!("The summary leaves out {left_out} of {wanted} traces. They are whole: try `kubectl gputrace analyze` on them.")
    });
    Summarized { summary, warning }
}

fn shorten(report: &Report) -> Summary {
    let text = |text: &str| clip(text, MAX_TEXT);
    // Figures of separate jobs do not add up.
    let job = if let [job] = &report.jobs[..] { job.clone() } else { gputrace_analysis::Job::default() };
    let straggler = |found: &gputrace_analysis::Straggler| Straggler {
        rank: found.rank,
        pod: found.pod.clone().unwrap_or_default(),
        node: found.node.clone().unwrap_or_default(),
        delay_us: found.delay_us,
        delay_percent: found.delay_percent,
        cause: text(&found.gpu.iter().fold(found.cause.clone(), |cause, gpu| format!("{cause} {gpu}"))),
    };
    let finding = |found: &gputrace_analysis::Finding| Finding {
        kind: format!("{:?}", found.kind),
        title: text(&found.title),
        concerns: text(&found.subjects()),
        evidence: text(&found.evidence),
        next_step: text(&found.next_step),
    };
    Summary {
        verdict: text(&report.verdict),
        traces: report.jobs.iter().map(|job| job.traces).sum::<usize>().try_into().unwrap_or_default(),
        idle_percent: job.idle_percent,
        compute_percent: job.compute_percent,
        communication_percent: job.communication_percent,
        overlap_percent: job.overlap_percent,
        step_us: job.step_us,
        stragglers: report.stragglers.iter().take(MAX_STRAGGLERS).map(straggler).collect(),
        findings: report.findings.iter().take(MAX_FINDINGS).map(finding).collect(),
    }
}
