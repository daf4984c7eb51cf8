//! `status.summary`: the job's analysis, from the digests that the agents made.

use std::time::Duration;

use anyhow::{Context as _, ensure};
use futures::{StreamExt, stream};
use gputrace_analysis::{Context, Diff, Digested, Member, Report};
use gputrace_api::summary::Summary;
use gputrace_api::{GpuTraceRequest, GpuTraceRequestStatus as Status};
use gputrace_protocol::storage::{DIGEST, Place};
use gputrace_protocol::{Reason, RequestRef, TraceEntry, TraceState};
use tokio::time::{Instant, timeout_at};

use super::files::Files;

/// How long all the digests get. The request then finishes with those that have come.
pub(super) const DIGESTS_TIMEOUT: Duration = Duration::from_secs(15);
pub(super) const DIGESTS_AT_ONCE: usize = 32;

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
    let (report, warning) = report(files, request, status).await;
    Summarized { summary: report.as_ref().map(Summary::of_traces), warning }
}

/// Compares the traces of two finished requests, if both are traces and all their digests can be read.
pub async fn compare_traces(
    files: &Files,
    before: &GpuTraceRequest,
    after: &GpuTraceRequest,
) -> Option<Diff> {
    let whole = async |request: &GpuTraceRequest| {
        let status = request.status.as_ref().filter(|_| request.spec.mode.is_trace())?;
        let (report, warning) = report(files, &RequestRef::of(&request.metadata), status).await;
        report.filter(|_| warning.is_none())
    };
    let (before, after) = tokio::join!(whole(before), whole(after));
    Some(gputrace_analysis::diff(&before?, &after?))
}

/// Also gives the warning that says which traces the report leaves out.
async fn report(files: &Files, request: &RequestRef, status: &Status) -> (Option<Report>, Option<String>) {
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

    let (mut left_out, mut report) = (wanted - parts.len(), None);
    if !parts.is_empty() {
        match tokio::task::spawn_blocking(move || analyze(parts)).await {
            Ok(analyzed) => report = Some(analyzed),
            Err(error) => (left_out, first_error) = (wanted, Some(format!("The analysis failed: {error}."))),
        }
    }
    let warning = first_error.map(|error| {
        format!("The summary leaves out {left_out} of {wanted} traces: try `kubectl gputrace analyze` on them. {error}")
    });
    (report, warning)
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

fn analyze(mut parts: Vec<Part>) -> Report {
    parts.sort_by(|a, b| (a.digested.context.rank, &a.file).cmp(&(b.digested.context.rank, &b.file)));
    let members: Vec<Member> = parts.iter().map(|part| part.digested.member(&part.file)).collect();
    gputrace_analysis::analyze(&members)
}
