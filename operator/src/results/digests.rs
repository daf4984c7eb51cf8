//! Fetches what the analysis needs of a request's traces: every digest of a small job, and of a large one its
//! nodes' outlines and the digests of its suspects.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use anyhow::{Context as _, ensure};
use futures::future::join_all;
use gputrace_analysis::{
    Context, Digested, MAX_DETAILED, Member, NodeClocks, fold_outline, needing_detail, outline_node,
};
use gputrace_api::GpuTraceRequestStatus as Status;
use gputrace_protocol::calls::OutlineTraces;
use gputrace_protocol::storage::{DIGEST, Place};
use gputrace_protocol::{FileSelection, Reason, RequestRef, TraceEntry, TraceState};

use super::files::Files;
use super::guarded::guarded;
use crate::agents::fan_out;

/// How long all the digests or outlines get. The request then finishes with those that have come.
pub(super) const DIGESTS_TIMEOUT: Duration = Duration::from_secs(15);
/// How long the digests of a large job's suspects get. An outline stands in for one that does not come.
pub(super) const DETAILS_TIMEOUT: Duration = Duration::from_secs(5);

/// One process's part in the analysis.
pub(super) struct Part<'a> {
    pub node: &'a str,
    pub trace: &'a TraceEntry,
    /// `None` if it did not come.
    pub digested: Option<Digested>,
}

impl Part<'_> {
    pub fn member(&self) -> Option<Member<'_>> {
        Some(self.digested.as_ref()?.member(self.trace.file_name()))
    }

    fn take(&mut self, mut digested: Digested) {
        let pod = Some(self.trace.pod.clone()).filter(|pod| !pod.is_empty());
        let (rank, node) = (self.trace.rank, Some(self.node.into()));
        let clock_ahead_us = self.digested.as_ref().and_then(|outline| outline.context.clock_ahead_us);
        digested.context = Context { rank, node, pod, clock_ahead_us, ..digested.context };
        self.digested = Some(digested);
    }
}

pub(super) struct Gathering<'a> {
    files: &'a Files,
    request: &'a RequestRef,
    /// Lowest ranks first.
    pub parts: Vec<Part<'a>>,
    /// Why the first digest that failed did not come.
    pub error: Option<String>,
}

impl<'a> Gathering<'a> {
    pub async fn of(files: &'a Files, request: &'a RequestRef, status: &'a Status) -> Self {
        let mut parts = Vec::new();
        for entry in status.current_entries() {
            for trace in &entry.traces {
                let mut part = Part { node: &entry.name, trace, digested: None };
                if trace.state == TraceState::Stored {
                    parts.push(part);
                } else if trace.reason == Some(Reason::NothingRecorded) {
                    // It has no digest, and takes part without.
                    part.take(Digested::default());
                    parts.push(part);
                }
            }
        }
        parts.sort_by_key(|part| (part.trace.rank, part.trace.file_name()));
        let mut gathering = Self { files, request, parts, error: None };
        let wanted: Vec<_> =
            (0..gathering.parts.len()).filter(|&place| gathering.parts[place].digested.is_none()).collect();
        if wanted.len() <= MAX_DETAILED {
            gathering.fetch_digests(wanted, DIGESTS_TIMEOUT).await;
        } else {
            gathering.fetch_outlines(wanted).await;
            let detailed = gathering.needing_detail();
            gathering.fetch_digests(detailed, DETAILS_TIMEOUT).await;
        }
        gathering
    }

    fn needing_detail(&self) -> Vec<usize> {
        let arrived = self.parts.iter().enumerate().filter_map(|(place, part)| Some((place, part.member()?)));
        let (places, members): (Vec<_>, Vec<_>) = arrived.unzip();
        let wanted = guarded(|| needing_detail(&members)).unwrap_or_default();
        wanted.into_iter().map(|member| places[member]).collect()
    }

    async fn fetch_digests(&mut self, places: Vec<usize>, limit: Duration) {
        let (files, request, mut tasks) = (self.files, self.request, Vec::new());
        for place in places {
            let Part { node, trace, .. } = self.parts[place];
            tasks.push(async move { (place, read_digest(files, request, node, trace).await) });
        }
        fan_out(tasks, limit, |(place, read)| self.note(place, read)).await;
    }

    async fn fetch_outlines(&mut self, places: Vec<usize>) {
        let mut by_node = std::collections::BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
        for place in places {
            let (places, traces) = by_node.entry(self.parts[place].node).or_default();
            places.push(place);
            traces.push(self.parts[place].trace);
        }
        let (files, request, mut tasks) = (self.files, self.request, Vec::new());
        for (node, (places, traces)) in by_node {
            tasks.push(async move { (places, Box::pin(outline(files, request, node, traces)).await) });
        }
        let mut clocks = NodeClocks::default();
        let take = |(places, outlines): (Vec<usize>, Vec<_>)| {
            for (&place, outline) in places.iter().zip(outlines) {
                self.note(place, outline);
            }
            self.fold(&places, &mut clocks);
        };
        fan_out(tasks, DIGESTS_TIMEOUT, take).await;
        let clocks = clocks.finish();
        for part in &mut self.parts {
            if let Some(outline) = &mut part.digested {
                outline.context.clock_ahead_us = clocks.get(part.node).copied();
            }
        }
    }

    /// Keeps of one node's outlines only what the comparison of the ranks needs.
    fn fold(&mut self, places: &[usize], clocks: &mut NodeClocks) {
        // If it panics, the node keeps its own clock. It is too short to be worth the thread that `guarded` takes.
        let _ = catch_unwind(AssertUnwindSafe(|| {
            for &place in places {
                if let Some(outline) = &mut self.parts[place].digested {
                    fold_outline(outline, clocks);
                }
            }
        }));
    }

    fn note(&mut self, place: usize, read: anyhow::Result<Digested>) {
        let part = &mut self.parts[place];
        match read {
            Ok(digested) => part.take(digested),
            Err(error) if self.error.is_none() => {
                let (node, file, error) = (part.node, part.trace.file_name(), format!("{error:#}"));
                tracing::warn!(request = self.request.name, node, file, error, "no digest");
                self.error =
                    Some(format!("The digest of {file} on {node}: {}.", error.trim_end_matches('.')));
            }
            Err(_) => {}
        }
    }
}

async fn read_digest(
    files: &Files,
    request: &RequestRef,
    node: &str,
    trace: &TraceEntry,
) -> anyhow::Result<Digested> {
    let key = request.file(trace.file_name()).beside(DIGEST);
    let bytes = files.read(&Place::of(node, trace.storage), key).await?.context("It is not there")?;
    checked(serde_json::from_slice(&bytes).context("It is damaged")?)
}

fn checked(digested: Digested) -> anyhow::Result<Digested> {
    ensure!(digested.digest.is_some(), "The agent could not make it");
    Ok(digested)
}

/// Has the node reduce its traces. If it cannot, because it is gone or of an earlier release, the same is done here.
async fn outline(
    files: &Files,
    request: &RequestRef,
    node: &str,
    traces: Vec<&TraceEntry>,
) -> Vec<anyhow::Result<Digested>> {
    let names = traces.iter().map(|trace| trace.file_name().to_owned()).collect();
    let reply = files
        .agents
        .call::<OutlineTraces>(node, &FileSelection { request: request.clone(), files: names })
        .await;
    if let Some(outlines) =
        reply.ok().map(|reply| reply.answer).filter(|outlines| outlines.len() == traces.len())
    {
        // A copy has no spare room in its lists, and so takes half the memory of what was parsed.
        return outlines.iter().cloned().map(checked).collect();
    }
    let _turn = files.outlining.acquire().await;
    let mut reads = Vec::new();
    for trace in traces {
        reads.push(read_digest(files, request, node, trace));
    }
    let mut results = join_all(reads).await;
    let mut whole: Vec<_> = results.iter_mut().flatten().map(std::mem::take).collect();
    outline_node(&mut whole);
    results.iter_mut().flatten().zip(whole).for_each(|(result, outline)| *result = outline);
    results
}
