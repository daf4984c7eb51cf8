//! Follows a request until it has finished, and shows each node's part on stderr.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures::StreamExt;
use gputrace_api::manifest::Manifest;
use gputrace_api::{GpuTraceRequest, GpuTraceRequestStatus as Status};
use gputrace_protocol::storage::StorageState;
use gputrace_protocol::{Reason, TraceEntry};
use indicatif::ProgressBar;
use kube::ResourceExt;
use kube::runtime::watcher::{self, watch_object};
use tokio::time::{sleep, timeout};

use super::cluster::Cluster;
use crate::output::{note, printable};

/// With more nodes, one line sums them all up.
const MAX_LISTED_NODES: usize = 8;
/// How long an operator gets to take a request up. A new leader is elected within this.
const OPERATOR_TIMEOUT: Duration = Duration::from_secs(20);
const WATCH_RETRY_PAUSE: Duration = Duration::from_secs(2);

/// Watches a request until it has finished, and gives it as it is then.
pub async fn follow(cluster: &Cluster, mut request: GpuTraceRequest) -> anyhow::Result<GpuTraceRequest> {
    let (name, uid) = (request.name_any(), request.uid());
    let mut changes = watch_object(cluster.api::<GpuTraceRequest>(), &name).boxed();
    let mut display = ProgressDisplay { bar: ProgressBar::new_spinner(), shown: Vec::new() };
    display.bar.enable_steady_tick(Duration::from_millis(120));
    loop {
        let status = request.status.clone().unwrap_or_default();
        if status.phase.is_finished() {
            return Ok(request);
        }
        display.show(lines(&status));
        match timeout(OPERATOR_TIMEOUT, changes.next()).await {
            Ok(Some(Err(
                watcher::Error::InitialListFailed(kube::Error::Api(refusal))
                | watcher::Error::WatchStartFailed(kube::Error::Api(refusal))
                | watcher::Error::WatchError(refusal),
            ))) if matches!(refusal.code, 401 | 403) => bail!(
                "cannot follow the request {name}, which goes on: {}. Log in again or ask for the right, and use `get`.",
                refusal.message
            ),
            Ok(Some(Err(error))) => {
                display.show(vec![format!("Waiting for the API server: {error}")]);
                sleep(WATCH_RETRY_PAUSE).await;
            }
            Ok(change) => {
                let same = change.and_then(Result::ok).flatten().filter(|request| request.uid() == uid);
                request = same.with_context(|| format!("the request {name} was deleted"))?;
            }
            Err(_) => ensure!(
                Some(status.observed_generation) >= request.metadata.generation,
                "no operator has taken up the request {name}. It stays, and runs when one does. See why with: \
                 kubectl gputrace doctor{}",
                cluster.hint_flags
            ),
        }
    }
}

struct ProgressDisplay {
    /// Hidden when stderr is no terminal.
    bar: ProgressBar,
    shown: Vec<String>,
}

impl ProgressDisplay {
    fn show(&mut self, lines: Vec<String>) {
        if self.bar.is_hidden() {
            lines.iter().filter(|line| !self.shown.contains(line)).for_each(note);
        } else {
            self.bar.set_message(lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n"));
        }
        self.shown = lines;
    }
}

impl Drop for ProgressDisplay {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

/// The lines that show a running request's progress.
fn lines(status: &Status) -> Vec<String> {
    let nodes: Vec<_> = status.current_entries().collect();
    let mut lines: Vec<_> =
        Some(status.message.clone()).filter(|message| !message.is_empty()).into_iter().collect();
    if let Some(manifest) = &status.manifest {
        lines.push(format!("  {} nodes: {}", manifest.nodes, counts(manifest)));
    } else if nodes.len() > MAX_LISTED_NODES {
        lines.push(format!(
            "  {} nodes: {}",
            nodes.len(),
            tally(nodes.iter().flat_map(|entry| &entry.traces))
        ));
    } else {
        lines.extend(nodes.iter().map(|entry| format!("  {}: {}", entry.name, tally(entry.traces.iter()))));
    }
    lines
}

/// A process, or a part of the target, that gave no trace.
pub struct Loss<'a> {
    /// The process, pod or node, in words.
    pub subject: String,
    pub pod: &'a str,
    pub reason: Reason,
    /// Empty if an earlier loss has the same one.
    pub message: &'a str,
}

/// Lists what gave no trace.
pub fn losses(status: &Status) -> impl Iterator<Item = Loss<'_>> {
    let failed = status.current_entries().flat_map(|entry| &entry.traces).filter_map(|trace| {
        let subject = format!("{} pid {}", trace.pod, trace.pid);
        Some(Loss { subject, pod: &trace.pod, reason: trace.reason?, message: &trace.message })
    });
    let missed = status.missing.iter().map(|missing| Loss {
        subject: format!("{} {}", missing.pod, missing.node).trim().into(),
        pod: &missing.pod,
        reason: missing.reason,
        message: &missing.message,
    });
    let grouped = status.manifest.iter().flat_map(|manifest| &manifest.failures).map(|group| Loss {
        subject: group.concerns.clone(),
        pod: "",
        reason: group.reason,
        message: &group.message,
    });
    failed.chain(missed).chain(grouped)
}

/// How far a large request had come when its status was written.
pub fn counts(Manifest { processes, stored, failed, .. }: &Manifest) -> String {
    format!("at least {stored} of {processes} stored, {failed} failed")
}

/// Counts traces by their state, as in "2 recording, 6 stored".
pub fn tally<'a>(traces: impl Iterator<Item = &'a TraceEntry>) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    for trace in traces {
        let state = match (trace.reason, trace.storage) {
            (Some(reason), _) => reason.to_string(),
            (_, StorageState::Uploading) => "uploading".to_owned(),
            _ => format!("{:?}", trace.state).to_lowercase(),
        };
        *counts.entry(state).or_default() += 1;
    }
    counts.iter().map(|(state, count)| format!("{count} {state}")).collect::<Vec<_>>().join(", ")
}
