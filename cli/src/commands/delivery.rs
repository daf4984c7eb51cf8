//! What `run` and `get` share: the wait for a request, the download of its traces, and its verdict.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;
use gputrace_api::summary::{Finding, Summary};
use gputrace_api::{GpuTraceRequest, GpuTraceRequestStatus as Status, Phase};
use gputrace_protocol::storage::StorageState;
use serde::Serialize;

use crate::client::cluster::Cluster;
use crate::client::download::{self, DownloadResult, Progress};
use crate::client::gateway::Gateway;
use crate::client::manifest::{Manifest, StoredTrace};
use crate::client::progress::{self, Loss};
use crate::output::{Output, counted, exit_code, note, or_dash, printable, quoted};
use crate::signals;

const MAX_FINDINGS: usize = 3;
const MAX_LOSSES: usize = 10;

/// What to download of a request, and how to report it.
pub struct Delivery {
    /// Where the traces go. `None` downloads nothing.
    pub folder: Option<PathBuf>,
    /// The ranks to download. Empty means all.
    pub ranks: Vec<i32>,
    pub output: Output,
}

/// What `-o json` prints.
#[derive(Serialize)]
struct DeliveryReport {
    /// Absent when it was deleted.
    request: Option<GpuTraceRequest>,
    traces: Vec<DownloadResult>,
}

/// Waits for a request, downloads its traces, and prints the result. `request` is `None` for a deleted one.
pub async fn deliver(
    cluster: &Cluster,
    name: &str,
    request: Option<GpuTraceRequest>,
    delivery: &Delivery,
) -> anyhow::Result<ExitCode> {
    let work = async {
        let request = match request {
            Some(request) => Some(progress::follow(cluster, request).await?),
            None => None,
        };
        Gateway::with(cluster, async |gateway| {
            download_and_report(cluster, gateway, name, request, delivery).await
        })
        .await
    };
    tokio::select! {
        complete = work => complete.map(exit_code),
        status = signals::catch_stop()? => {
            let folder = delivery.folder.as_ref().filter(|folder| folder.as_os_str() != name);
            let folder = folder.map(|folder| format!(" --output-dir {}", quoted(&folder.to_string_lossy()))).unwrap_or_default();
            note(format!(
                "\nThe request goes on.\n  To pick it up: kubectl gputrace get {name}{0}{folder}\n  To cancel it:  kubectl gputrace cancel {name}{0}",
                cluster.hint_flags
            ));
            Ok(ExitCode::from(status))
        }
    }
}

/// Downloads the traces and prints the result. Gives true when every trace that was asked for arrived.
async fn download_and_report(
    cluster: &Cluster,
    gateway: &Gateway,
    name: &str,
    mut request: Option<GpuTraceRequest>,
    delivery: &Delivery,
) -> anyhow::Result<bool> {
    let status = request.as_ref().and_then(|request| request.status.clone());
    let Manifest { traces: mut stored, gaps } = if let Some(request) = &mut request {
        request.metadata.managed_fields = None;
        Manifest::of_request(request)
    } else {
        let manifest = Manifest::of_deleted(gateway, &cluster.namespace, name).await?;
        ensure!(
            !manifest.traces.is_empty(),
            "the namespace {} has no request {name}, and no traces of one; see `kubectl gputrace list`{}",
            cluster.namespace,
            manifest.gaps.first().map(|gap| format!("\n{gap}")).unwrap_or_default()
        );
        note("The request is deleted. These traces of it are left:");
        manifest
    };
    status.iter().flat_map(remarks).for_each(|remark| note(&remark));
    gaps.iter().take(MAX_LOSSES).for_each(|gap| note(format!("error: {gap}")));

    let absent: Vec<_> = delivery
        .ranks
        .iter()
        .filter(|&&rank| !stored.iter().any(|trace| trace.entry.rank == Some(rank)))
        .collect();
    if !absent.is_empty() {
        note(format!("error: the request has no trace of the ranks {absent:?}"));
    }
    stored.retain(|trace| {
        delivery.ranks.is_empty() || trace.entry.rank.is_some_and(|rank| delivery.ranks.contains(&rank))
    });
    let is_whole = gaps.is_empty() && status.as_ref().is_none_or(|status| status.phase == Phase::Succeeded);
    let all_traced = absent.is_empty() && (is_whole || !delivery.ranks.is_empty());

    let traces = match &delivery.folder {
        Some(folder) if !stored.is_empty() => {
            download::fetch_all(gateway, &stored, folder, Progress::Shown).await?
        }
        _ => Vec::new(),
    };
    let arrived = traces.iter().filter(|result| result.file.is_some()).count();
    let complete = all_traced && arrived == traces.len();
    let text = match &delivery.folder {
        _ if stored.is_empty() => String::new(),
        Some(_) if arrived == 0 => String::new(),
        Some(folder) => format!(
            "{} verified in {}. Open one at https://ui.perfetto.dev, which reads it in your browser.\n",
            counted(arrived, "trace"),
            folder.display()
        ),
        None => {
            let row = |trace: &StoredTrace| {
                vec![
                    or_dash(trace.entry.rank),
                    trace.node.clone(),
                    trace.entry.path.clone(),
                    trace.entry.sha256.clone(),
                ]
            };
            note(format!("To download them: kubectl gputrace get {name}{}", cluster.hint_flags));
            delivery.output.table("RANK,NODE,PATH,+SHA256", stored.iter().map(row))
        }
    };
    let verdict = status.and_then(|status| status.summary).as_ref().map(verdict).unwrap_or_default();
    delivery.output.show(&DeliveryReport { request, traces }, || text + &verdict)?;
    Ok(complete)
}

/// Lays out the weightiest findings, and last the answer in one line.
fn verdict(summary: &Summary) -> String {
    let mut lines = Vec::new();
    for Finding { title, concerns, evidence, next_step, .. } in summary.findings.iter().take(MAX_FINDINGS) {
        let concerns = if concerns.is_empty() || title.to_lowercase().contains(concerns) {
            String::new()
        } else {
            format!(" ({concerns})")
        };
        lines.extend([
            String::new(),
            format!("* {title}{concerns}"),
            format!("  {evidence}"),
            format!("  Next: {next_step}"),
        ]);
    }
    lines.extend([String::new(), format!("Verdict: {}", summary.verdict)]);
    lines.iter().map(|line| printable(line) + "\n").collect()
}

/// The warnings and errors of a finished request.
fn remarks(status: &Status) -> Vec<String> {
    let mut remarks: Vec<_> = status.warnings.iter().map(|warning| format!("warning: {warning}")).collect();
    if let Some(storage) =
        status.storage.as_ref().filter(|storage| storage.state >= StorageState::UploadFailing)
    {
        remarks.push(format!("warning: {}: {}", storage.state, storage.message));
    }
    let Some(reason) = status.reason.filter(|_| status.phase != Phase::Succeeded) else { return remarks };
    remarks.push(format!("error: {reason}: {}", status.message));
    let others = progress::losses(status)
        .filter(|loss| loss.reason != reason && !loss.message.is_empty())
        .take(MAX_LOSSES);
    remarks.extend(
        others.map(|Loss { subject, reason, message }| format!("error: {reason}: {subject}: {message}")),
    );
    remarks
}
