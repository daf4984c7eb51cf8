//! `status.summary`: the job's analysis, from the digests that the agents made.

use std::time::Duration;

use anyhow::{Context as _, ensure};
use futures::{StreamExt, stream};
use gputrace_analysis::{Context, Digested, Member, Report};
use gputrace_api::GpuTraceRequestStatus as Status;
use gputrace_api::summary::{Finding, Straggler, Summary};
use gputrace_protocol::storage::{DIGEST, Place};
use gputrace_protocol::{Reason, RequestRef, TraceEntry, TraceState, clip};
use tokio::time::{Instant, timeout_at};

use super::files::Files;

/// How long all the digests get. The request then finishes with those that have come.
pub(super) const DIGESTS_TIMEOUT: Duration = Duration::from_secs(15);
pub(super) const DIGESTS_AT_ONCE: usize = 32;
pub(super) const MAX_STRAGGLERS: usize = 8;
const MAX_FINDINGS: usize = 12;
const MAX_TEXT_BYTES: usize = 500;

#[derive(Clone, Debug, Default)]
pub struct Summarized {
    pub summary: Option<Summary>,
    /// Says how many traces the summary leaves out, and why.
    pub warning: Option<String>,
}

/// One process's part in the analysis.
struct Part {
    file: String,
    digested: Digested,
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
    let (wanted, deadline) = (traces.len(), Instant::now() + DIGESTS_TIMEOUT);
    let fetch = |(node, trace): (String, TraceEntry)| async move {
        let part = timeout_at(deadline, fetch_part(files, request, &node, &trace)).await;
        part.context("It did not come in time").flatten().map_err(|error| {
            let error = format!("{error:#}");
            tracing::warn!(request = request.name, node, file = trace.file_name(), error, "no digest");
            format!("The digest of {} on {node}: {}.", trace.file_name(), error.trim_end_matches('.'))
        })
    };
    let (mut parts, mut first_error) = (Vec::new(), None);
    for fetched in stream::iter(traces).map(fetch).buffer_unordered(DIGESTS_AT_ONCE).collect::<Vec<_>>().await
    {
        match fetched {
            Ok(part) => parts.push(part),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }

    let (mut left_out, mut summary) = (wanted - parts.len(), None);
    if !parts.is_empty() {
        match tokio::task::spawn_blocking(move || analyze(parts)).await {
            Ok(analyzed) => summary = Some(analyzed),
            Err(error) => (left_out, first_error) = (wanted, Some(format!("The analysis failed: {error}."))),
        }
    }
    let warning = first_error.map(|error| {
        format!("The summary leaves out {left_out} of {wanted} traces: try `kubectl gputrace analyze` on them. {error}")
    });
    Summarized { summary, warning }
}

/// Fetches a trace's digest. A process that recorded nothing has none, and takes part without.
async fn fetch_part(
    files: &Files,
    request: &RequestRef,
    node: &str,
    trace: &TraceEntry,
) -> anyhow::Result<Part> {
    let mut digested = Digested::default();
    if trace.state == TraceState::Stored {
        let key = request.file(trace.file_name()).beside(DIGEST);
        let bytes = files.read(&Place::of(node, trace.storage), key).await?.context("It is not there")?;
        digested = serde_json::from_slice(&bytes).context("It is damaged")?;
        ensure!(digested.digest.is_some(), "The agent could not make it");
    }
    let pod = Some(trace.pod.clone()).filter(|pod| !pod.is_empty());
    digested.context = Context { rank: trace.rank, node: Some(node.into()), pod, ..digested.context };
    Ok(Part { file: trace.file_name().to_owned(), digested })
}

fn analyze(mut parts: Vec<Part>) -> Summary {
    parts.sort_by(|a, b| (a.digested.context.rank, &a.file).cmp(&(b.digested.context.rank, &b.file)));
    let members: Vec<Member> = parts.iter().map(|part| part.digested.member(&part.file)).collect();
    shorten(&gputrace_analysis::analyze(&members))
}

pub(super) fn text(text: &str) -> String {
    clip(text, MAX_TEXT_BYTES)
}

pub(super) fn findings(all: &[gputrace_analysis::Finding]) -> Vec<Finding> {
    let finding = |found: &gputrace_analysis::Finding| Finding {
        kind: found.kind.name(),
        title: text(&found.title),
        concerns: text(&found.subjects()),
        evidence: text(&gputrace_analysis::render::evidence(found)),
        next_step: text(&found.next_step),
        location: text(found.location.as_deref().unwrap_or_default()),
    };
    all.iter().take(MAX_FINDINGS).map(finding).collect()
}

/// Cuts a report down to what a status has room for.
fn shorten(report: &Report) -> Summary {
    // Figures of separate jobs do not add up.
    let job = if let [job] = &report.jobs[..] { job.clone() } else { gputrace_analysis::Job::default() };
    let straggler = |found: &gputrace_analysis::Straggler| Straggler {
        rank: found.rank,
        pod: found.pod.clone().unwrap_or_default(),
        node: found.node.clone().unwrap_or_default(),
        delay_us: found.delay_us,
        delay_percent: found.delay_percent,
        delay_per_step_us: found.delay_per_step_us,
        cause: text(&found.gpu.iter().fold(found.cause.clone(), |cause, gpu| format!("{cause} {gpu}"))),
        location: text(found.location.as_deref().unwrap_or_default()),
    };
    Summary {
        verdict: text(&report.verdict),
        traces: report.jobs.iter().map(|job| job.traces).sum::<usize>().try_into().unwrap_or_default(),
        idle_percent: job.idle_percent,
        compute_percent: job.compute_percent,
        communication_percent: job.communication_percent,
        overlap_percent: job.overlap_percent,
        step_us: job.step_us,
        hang: None,
        stragglers: report.stragglers.iter().take(MAX_STRAGGLERS).map(straggler).collect(),
        findings: findings(&report.findings),
    }
}
