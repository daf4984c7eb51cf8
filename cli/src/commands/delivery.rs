//! What `run`, `why` and `get` share: the wait for a request, the download of its traces, and its verdict.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;
use gputrace_api::summary::{Finding, Summary};
use gputrace_api::{GpuTraceRequest, GpuTraceRequestStatus as Status, Mode, Phase};
use gputrace_inspect::Report;
use gputrace_protocol::storage::StorageState;
use serde::Serialize;

use crate::client::cluster::Cluster;
use crate::client::download::{self, DownloadResult, Progress};
use crate::client::gateway::Gateway;
use crate::client::manifest::{Manifest, StoredTrace};
use crate::client::progress::{self, Loss};
use crate::client::{inspection, report};
use crate::output::{Output, counted, exit_code, explain, note, or_dash, printable, quoted};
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
pub struct DeliveryReport {
    /// Absent when it was deleted.
    pub request: Option<GpuTraceRequest>,
    pub traces: Vec<DownloadResult>,
    /// Only for an inspection.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inspection: Option<Report>,
    /// As in the request's status. For the traces of a deleted one, it is worked out again from their digests.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<Summary>,
}

/// What came of a request.
pub struct Delivered {
    pub report: DeliveryReport,
    /// The same for a terminal.
    pub text: String,
    /// Every file that was asked for is there.
    pub is_complete: bool,
}

/// Waits for a request, downloads its traces, and prints the result. `request` is `None` for a deleted one.
pub async fn deliver(
    cluster: &Cluster,
    name: &str,
    request: Option<GpuTraceRequest>,
    delivery: &Delivery,
) -> anyhow::Result<ExitCode> {
    match gather(cluster, name, request, delivery).await? {
        ControlFlow::Continue(Delivered { report, text, is_complete }) => {
            delivery.output.show(&report, || text).map(|()| exit_code(is_complete))
        }
        ControlFlow::Break(status) => Ok(status),
    }
}

/// Does the same, but prints no result. It breaks with an exit status when the user interrupts it.
pub async fn gather(
    cluster: &Cluster,
    name: &str,
    request: Option<GpuTraceRequest>,
    delivery: &Delivery,
) -> anyhow::Result<ControlFlow<ExitCode, Delivered>> {
    let work = async {
        let request = match request {
            Some(request) => Some(progress::follow(cluster, request).await?),
            None => None,
        };
        Gateway::with(cluster, async |gateway| download(cluster, gateway, name, request, delivery).await)
            .await
    };
    tokio::select! {
        delivered = Box::pin(work) => delivered.map(ControlFlow::Continue),
        status = signals::catch_stop()? => {
            let folder = delivery.folder.as_ref().filter(|folder| folder.as_os_str() != name);
            let folder = folder.map(|folder| format!(" --output-dir {}", quoted(&folder.to_string_lossy()))).unwrap_or_default();
            note(format!(
                "\nThe request goes on.\n  To pick it up: kubectl gputrace get {name}{0}{folder}\n  To cancel it:  kubectl gputrace cancel {name}{0}",
                cluster.hint_flags
            ));
            Ok(ControlFlow::Break(ExitCode::from(status)))
        }
    }
}

async fn download(
    cluster: &Cluster,
    gateway: &Gateway,
    name: &str,
    mut request: Option<GpuTraceRequest>,
    delivery: &Delivery,
) -> anyhow::Result<Delivered> {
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
    let mode = request.as_ref().map(|request| request.spec.mode).unwrap_or_default();
    status.iter().flat_map(|status| remarks(status, mode)).for_each(|remark| note(&remark));
    gaps.iter().take(MAX_LOSSES).for_each(|gap| note(format!("error: {gap}")));
    let is_inspection = stored.iter().any(StoredTrace::is_inspection);
    let summary = match &status {
        Some(status) => status.summary.clone(),
        None if is_inspection => None,
        None => summary_of_deleted(gateway, &stored).await,
    };
    let inspection =
        if is_inspection { inspection_report(gateway, &stored, summary.as_ref()).await } else { None };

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
    let is_complete = all_traced && arrived == traces.len();
    let text = match &delivery.folder {
        _ if stored.is_empty() => String::new(),
        Some(_) if arrived == 0 => String::new(),
        Some(folder) if is_inspection => format!(
            "{} verified in {}. For speedscope: kubectl gputrace analyze {} --speedscope stacks.json\n\n",
            counted(arrived, "file"),
            folder.display(),
            quoted(&folder.to_string_lossy())
        ),
        None if is_inspection => String::new(),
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
    let verdict = inspection
        .as_ref()
        .map(gputrace_inspect::render::text)
        .or(summary.as_ref().map(verdict))
        .unwrap_or_default();
    Ok(Delivered {
        report: DeliveryReport { request, traces, inspection, summary },
        text: text + &verdict,
        is_complete,
    })
}

async fn summary_of_deleted(gateway: &Gateway, stored: &[StoredTrace]) -> Option<Summary> {
    let fetched = report::fetch(gateway, None, stored).await;
    let report =
        fetched.map_err(|error| note(format!("warning: no verdict: {}", explain(&error)))).ok()?.report;
    report
        .errors
        .iter()
        .take(MAX_LOSSES)
        .for_each(|error| note(format!("warning: the verdict leaves out {error}")));
    Some(Summary::of_traces(&report)).filter(|summary| summary.traces > 0)
}

/// None if the status's summary says more, because it was made from digests that are out of reach now.
async fn inspection_report(
    gateway: &Gateway,
    stored: &[StoredTrace],
    summary: Option<&Summary>,
) -> Option<Report> {
    let report = inspection::fetch(gateway, stored).await;
    report.errors.iter().take(MAX_LOSSES).for_each(|error| note(format!("warning: {error}")));
    Some(report).filter(|report| inspection::is_as_good_as(report, summary))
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
fn remarks(status: &Status, mode: Mode) -> Vec<String> {
    let mut remarks: Vec<_> = status.warnings.iter().map(|warning| format!("warning: {warning}")).collect();
    if !status.length_reason.is_empty() && mode.is_trace() {
        remarks.push(format!("The length was {}. {}", status.length, status.length_reason));
    }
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
