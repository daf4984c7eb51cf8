//! `status.summary` of an inspection, from the one digest that each node has made of its ranks.

use std::time::Duration;

use anyhow::Context;
use futures::{StreamExt, stream};
use gputrace_api::GpuTraceRequestStatus as Status;
use gputrace_api::shortening::{MAX_STRAGGLERS, findings, text};
use gputrace_api::summary::{Culprit, Hang, Straggler, Summary};
use gputrace_inspect::{Digest, Report};
use gputrace_protocol::storage::{DIGEST, Place};
use gputrace_protocol::{NodeEntry, RequestRef, TraceEntry, TraceState};
use tokio::time::{Instant, timeout_at};

use super::files::Files;
use super::summary::{DIGESTS_AT_ONCE, DIGESTS_TIMEOUT, Summarized};

/// Whatever goes wrong here costs only a warning.
pub async fn summarize_inspection(files: &Files, request: &RequestRef, status: &Status) -> Summarized {
    let first_stored = |entry: &NodeEntry| {
        Some((
            entry.name.clone(),
            entry.traces.iter().find(|trace| trace.state == TraceState::Stored)?.clone(),
        ))
    };
    let (nodes, deadline): (Vec<_>, _) =
        (status.current_entries().filter_map(first_stored).collect(), Instant::now() + DIGESTS_TIMEOUT);
    let wanted = nodes.len();
    let fetch = |(node, first): (String, TraceEntry)| async move {
        let read = async {
            let bytes = files
                .read(&Place::of(&node, first.storage), request.file(first.file_name()).beside(DIGEST))
                .await?;
            serde_json::from_slice::<Digest>(&bytes.context("It is not there")?).context("It is damaged")
        };
        let digest = timeout_at(deadline, read).await.context("It did not come in time").flatten();
        digest
            .map_err(|error| format!("The digest of {node}: {}.", format!("{error:#}").trim_end_matches('.')))
    };
    let (mut digests, mut errors) = (Vec::new(), Vec::new());
    for fetched in stream::iter(nodes).map(fetch).buffer_unordered(DIGESTS_AT_ONCE).collect::<Vec<_>>().await
    {
        match fetched {
            Ok(digest) => digests.push(digest),
            Err(error) => errors.push(error),
        }
    }
    let (mut left_out, mut summary) = (errors.len(), None);
    if !digests.is_empty() {
        match tokio::task::spawn_blocking(move || shorten(&gputrace_inspect::analyze(&digests))).await {
            Ok(analyzed) => summary = Some(analyzed),
            Err(error) => (left_out, errors) = (wanted, vec![format!("The analysis failed: {error}.")]),
        }
    }
    let warning = errors.first().map(|error| {
        format!("The summary leaves out {left_out} of {wanted} nodes: try `kubectl gputrace get` and `analyze`. {error}")
    });
    Summarized { summary, warning }
}

fn shorten(report: &Report) -> Summary {
    let culprit = |found: &gputrace_inspect::Culprit| Culprit {
        rank: found.rank,
        pod: found.pod.clone(),
        node: found.node.clone(),
        location: text(&found.location),
        cause: text(&found.cause),
    };
    let hang = |hang: &gputrace_inspect::Hang| Hang {
        seconds: Duration::try_from_secs_f64(hang.seconds.round())
            .unwrap_or_default()
            .as_secs()
            .try_into()
            .unwrap_or(i64::MAX),
        culprits: hang.culprits.iter().map(culprit).collect(),
    };
    let straggler = |found: &gputrace_inspect::Straggler| Straggler {
        rank: found.rank,
        pod: found.pod.clone(),
        node: found.node.clone(),
        delay_us: found.delay_us,
        delay_percent: found.delay_percent,
        delay_per_step_us: found.delay_per_step_us,
        cause: text(&found.cause),
        location: text(&found.location),
    };
    Summary {
        verdict: text(&report.verdict),
        traces: report.ranks.try_into().unwrap_or_default(),
        step_us: report.step_us,
        hang: report.hang.as_ref().map(hang),
        stragglers: report.stragglers.iter().take(MAX_STRAGGLERS).map(straggler).collect(),
        findings: findings(&report.findings),
        ..Summary::default()
    }
}
