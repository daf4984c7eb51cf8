//! What `run`, `why` and `get` share: the wait for a request, the download of its traces, and its verdict.

use std::collections::BTreeSet;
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
use crate::client::large_request::Wanted;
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
    pub wanted: Wanted,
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
    let mut manifest = find(cluster, gateway, name, request.as_mut()).await?;
    let of_deleted = || Some(manifest.large.as_ref()?.status.clone());
    let status = request.as_ref().and_then(|request| request.status.clone()).or_else(of_deleted);
    let mode = request.as_ref().map(|request| request.spec.mode).unwrap_or_default();
    status.iter().flat_map(|status| remarks(status, mode)).for_each(|remark| note(&remark));
    // The verdict is worth printing without the files.
    if let Err(error) = manifest.read_pages(gateway, &delivery.wanted).await {
        manifest.gaps.push(explain(&error));
    }
    manifest.gaps.iter().take(MAX_LOSSES).for_each(|gap| note(format!("error: {gap}")));
    let is_inspection =
        manifest.traces.iter().any(StoredTrace::is_inspection) || !mode.is_trace() && !manifest.is_empty();
    let summary = match &status {
        Some(status) => status.summary.clone(),
        None if is_inspection => None,
        None => summary_of_deleted(gateway, &manifest).await,
    };
    let inspection =
        if is_inspection { inspection_report(gateway, &manifest, summary.as_ref()).await } else { None };
    let all_traced = match &delivery.wanted {
        Wanted::Ranks(ranks) => keep_ranks(&mut manifest, ranks),
        // Without a verdict, nothing says which of a large request's files to download.
        Wanted::Usual if manifest.large.is_some() && delivery.folder.is_some() && summary.is_none() => false,
        _ => {
            manifest.gaps.is_empty() && status.as_ref().is_none_or(|status| status.phase == Phase::Succeeded)
        }
    };
    if let (Some(large), Wanted::Usual, Some(_)) = (&manifest.large, &delivery.wanted, &delivery.folder)
        && usize::try_from(large.manifest.stored - large.manifest.discarded)
            .is_ok_and(|kept| kept > manifest.traces.len())
    {
        let these = if manifest.traces.is_empty() {
            "the analysis picked none"
        } else {
            "these are the suspects' and a healthy peer's for each"
        };
        note(format!(
            "Of {} files, {these}. For others: kubectl gputrace get {name}{} --ranks 0,4-7, or --all",
            large.manifest.stored, cluster.hint_flags
        ));
    }
    let stored = manifest.traces;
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

/// Lists what the request has stored, also if it is deleted.
async fn find(
    cluster: &Cluster,
    gateway: &Gateway,
    name: &str,
    request: Option<&mut GpuTraceRequest>,
) -> anyhow::Result<Manifest> {
    if let Some(request) = request {
        request.metadata.managed_fields = None;
        return Ok(Manifest::of_request(request));
    }
    let manifest = Manifest::of_deleted(gateway, &cluster.namespace, name).await?;
    ensure!(
        !manifest.is_empty(),
        "the namespace {} has no request {name}, and no traces of one; see `kubectl gputrace list`{}",
        cluster.namespace,
        manifest.gaps.first().map(|gap| format!("\n{gap}")).unwrap_or_default()
    );
    note("The request is deleted. These traces of it are left:");
    Ok(manifest)
}

/// Leaves only the traces of these ranks, and says which have none. Gives whether all have one.
fn keep_ranks(manifest: &mut Manifest, ranks: &BTreeSet<i32>) -> bool {
    let has = |traces: &[StoredTrace], rank| traces.iter().any(|trace| trace.entry.rank == Some(rank));
    let lacking = ranks.iter().copied().filter(|&rank| !has(&manifest.traces, rank));
    let (discarded, absent): (Vec<_>, Vec<_>) = lacking.partition(|&rank| has(&manifest.discarded, rank));
    if !absent.is_empty() {
        note(format!("error: the request has no trace of the ranks {absent:?}"));
    }
    if !discarded.is_empty() {
        note(format!(
            "error: the traces of the ranks {discarded:?} were analyzed and then deleted, as keepTraces: Suspects \
             asks. Trace them again with --ranks."
        ));
    }
    manifest.traces.retain(|trace| trace.entry.rank.is_some_and(|rank| ranks.contains(&rank)));
    absent.is_empty() && discarded.is_empty()
}

async fn summary_of_deleted(gateway: &Gateway, stored: &Manifest) -> Option<Summary> {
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
    stored: &Manifest,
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
        others.map(|Loss { subject, reason, message, .. }| format!("error: {reason}: {subject}: {message}")),
    );
    remarks
}
