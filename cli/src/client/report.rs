//! A request's report, from the agents' digests, so that no trace has to be downloaded.

use anyhow::Context;
use futures::{StreamExt, stream};
use gputrace_analysis::{Digested, Report};
use gputrace_api::{GpuTraceRequest, GpuTraceRequestStatus as Status};
use gputrace_protocol::Reason;

use super::gateway::Gateway;
use super::manifest::{Manifest, StoredTrace};
use super::refusal::Refusal;
use crate::output::explain;

const DIGESTS_AT_ONCE: usize = 8;

pub struct Fetched {
    /// Its errors name the digests that did not come.
    pub report: Report,
    /// Another try would give no more.
    pub is_final: bool,
}

/// `request` is `None` for a deleted one. Fails if no digest comes.
pub async fn fetch(
    gateway: &Gateway,
    request: Option<&GpuTraceRequest>,
    manifest: &Manifest,
) -> anyhow::Result<Fetched> {
    let no_traces = "it is an inspection, and only traces can be compared";
    if let Some(large) = &manifest.large {
        return Ok(Fetched {
            report: large.report(gateway).await?.traces.context(no_traces)?,
            is_final: true,
        });
    }
    let mut traces = [&manifest.traces[..], &manifest.discarded].concat();
    traces.sort_by_key(|trace| trace.entry.rank);
    anyhow::ensure!(!traces.iter().any(StoredTrace::is_inspection), no_traces);
    let fetch = |trace: StoredTrace| async move { (trace.digest::<Digested>(gateway).await, trace.key.file) };
    let (mut found, mut errors, mut is_final) = (Vec::new(), Vec::new(), true);
    for (digested, file) in
        stream::iter(traces).map(fetch).buffered(DIGESTS_AT_ONCE).collect::<Vec<_>>().await
    {
        match digested {
            Ok(digested) => found.extend(digested.digest.is_some().then_some((file, digested))),
            Err(error) => {
                is_final &= Refusal::code_of(&error) == Some(410);
                errors.push((file, error));
            }
        }
    }
    if found.is_empty() && !errors.is_empty() {
        return Err(errors.remove(0).1);
    }
    for entry in request.iter().flat_map(|request| &request.status).flat_map(Status::current_entries) {
        for trace in entry.traces.iter().filter(|trace| trace.reason == Some(Reason::NothingRecorded)) {
            let context = gputrace_analysis::Context {
                rank: trace.rank,
                node: Some(entry.name.clone()),
                pod: Some(trace.pod.clone()),
                ..Default::default()
            };
            found.push((String::new(), Digested { context, digest: None }));
        }
    }
    let members: Vec<_> = found.iter().map(|(file, found)| found.member(file)).collect();
    let errors = errors.iter().map(|(file, error)| format!("{file}: {}", explain(error))).collect();
    Ok(Fetched { report: Report { errors, ..gputrace_analysis::analyze(&members) }, is_final })
}
