//! `status.summary` of an inspection, from the one digest that each node has made of its ranks.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use anyhow::Context;
use gputrace_analysis::Role;
use gputrace_api::GpuTraceRequestStatus as Status;
use gputrace_api::manifest::{Highlight, StoredReport};
use gputrace_api::shortening::{MAX_STRAGGLERS, findings, text};
use gputrace_api::summary::{Culprit, Hang, Straggler, Summary};
use gputrace_inspect::{Digest, MAX_DETAILED_NODES, Outlines, Report, nodes_needing_detail};
use gputrace_protocol::calls::OutlineInspections;
use gputrace_protocol::storage::{DIGEST, Place};
use gputrace_protocol::{FileSelection, NodeEntry, RequestRef, TraceEntry};

use super::digests::{DETAILS_TIMEOUT, DIGESTS_TIMEOUT};
use super::files::Files;
use super::guarded::guarded;
use super::summary::Summarized;
use crate::agents::fan_out;

/// The commonest stacks, which a stored report keeps for its flame graph.
const STORED_STACKS: usize = 1000;

/// A node that has stored inspections.
#[derive(Clone, Copy)]
struct Node<'a> {
    files: &'a Files,
    request: &'a RequestRef,
    name: &'a str,
    /// The digest lies beside it.
    first: &'a TraceEntry,
}

/// Whatever goes wrong here costs only a warning.
pub async fn summarize_inspection(
    files: &Files,
    request: &RequestRef,
    status: &Status,
) -> (Summarized, StoredReport) {
    let mut nodes = BTreeMap::new();
    for NodeEntry { name, traces, .. } in status.current_entries() {
        let first = traces.iter().find(|trace| trace.is_kept());
        nodes.extend(first.map(|first| (name.as_str(), Node { files, request, name, first })));
    }
    let (digests, arrived, mut error) = gather(&nodes).await;
    let analyzed = (!arrived.is_empty()).then(|| guarded(|| gputrace_inspect::analyze(&digests)));
    let mut report = analyzed.and_then(|result| result.map_err(|cause| error = Some(cause)).ok());
    let left_out: Vec<_> = nodes.keys().filter(|node| report.is_none() || !arrived.contains(*node)).collect();
    let warning = left_out.first().map(|node| {
        format!(
            "The summary leaves out {} of {} nodes: try `kubectl gputrace get` and `analyze`. {}",
            left_out.len(),
            nodes.len(),
            error.unwrap_or_else(|| format!("The digest of {node} did not come in time."))
        )
    });
    let mut profile = report.as_mut().map(|report| std::mem::take(&mut report.profile)).unwrap_or_default();
    profile.sort_by_key(|stack| std::cmp::Reverse(stack.samples));
    profile.truncate(STORED_STACKS);
    let summarized = Summarized {
        summary: report.as_ref().map(shorten),
        highlights: report
            .iter()
            .flat_map(|report| &report.highlights)
            .map(|one| highlight(one, status))
            .collect(),
        warning,
        to_keep: Vec::new(),
    };
    (summarized, StoredReport { traces: None, inspection: report, profile })
}

/// Gives the digests to analyze, the nodes that they cover, and the first error. Of many nodes, most are outlines.
async fn gather<'a>(nodes: &BTreeMap<&'a str, Node<'a>>) -> (Vec<Digest>, HashSet<&'a str>, Option<String>) {
    let (mut arrived, mut error) = (HashSet::new(), None);
    let mut note = |(node, result): (&'a str, anyhow::Result<Digest>)| {
        if let Err(cause) = &result {
            let cause = format!("{cause:#}");
            error.get_or_insert_with(|| format!("The digest of {node}: {}.", cause.trim_end_matches('.')));
        }
        result.ok().inspect(|_| _ = arrived.insert(node))
    };
    let (mut detailed, mut limit, mut outlines) =
        (nodes.values().copied().collect::<Vec<_>>(), DIGESTS_TIMEOUT, None);
    if nodes.len() > MAX_DETAILED_NODES {
        let mut folded = Outlines::default();
        let tasks = detailed.into_iter().map(Node::outline).collect();
        fan_out(tasks, limit, |result| note(result).into_iter().for_each(|outline| folded.add(outline)))
            .await;
        let folded = outlines.insert(folded.into_digest());
        let wanted = guarded(|| nodes_needing_detail(folded)).unwrap_or_default();
        detailed = wanted.iter().filter_map(|node| nodes.get(node.as_str()).copied()).collect();
        limit = DETAILS_TIMEOUT;
    }
    let mut digests = Vec::new();
    let tasks = detailed.into_iter().map(Node::digest).collect();
    fan_out(tasks, limit, |result| digests.extend(note(result))).await;
    if let Some(mut outlines) = outlines {
        outlines.remove_nodes_of(&digests);
        digests.push(outlines);
    }
    (digests, arrived, error)
}

impl<'a> Node<'a> {
    async fn digest(self) -> (&'a str, anyhow::Result<Digest>) {
        let key = self.request.file(self.first.file_name()).beside(DIGEST);
        let bytes = self.files.read(&Place::of(self.name, self.first.storage), key).await;
        let parse = |bytes: Option<Vec<u8>>| {
            serde_json::from_slice(&bytes.context("It is not there")?).context("It is damaged")
        };
        (self.name, bytes.and_then(parse))
    }

    /// Has the node reduce its digest. If it cannot, because it is gone or of an earlier release, the same is done here.
    async fn outline(self) -> (&'a str, anyhow::Result<Digest>) {
        let selection =
            FileSelection { request: self.request.clone(), files: vec![self.first.file_name().to_owned()] };
        if let Ok(reply) = Box::pin(self.files.agents.call::<OutlineInspections>(self.name, &selection)).await
        {
            return (self.name, Ok(reply.answer));
        }
        let _turn = self.files.outlining.acquire().await;
        (self.name, Box::pin(self.digest()).await.1.map(Digest::outline))
    }
}

fn highlight(one: &gputrace_inspect::Highlight, status: &Status) -> Highlight {
    let mut on_its_node =
        status.current_entries().filter(|entry| entry.name == one.node).flat_map(|entry| &entry.traces);
    let own = on_its_node.find(|trace| (&trace.pod, trace.pid) == (&one.pod, one.pid));
    Highlight {
        suspect: one.role == Role::Suspect,
        rank: one.rank,
        pod: one.pod.clone(),
        node: one.node.clone(),
        file: own.map(TraceEntry::file_name).unwrap_or_default().to_owned(),
    }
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
