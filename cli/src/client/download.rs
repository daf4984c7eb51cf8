//! Brings stored traces into a folder.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;
use futures::{StreamExt, stream};
use gputrace_analysis::Digested;
use gputrace_protocol::TraceEntry;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use serde::Serialize;

use super::gateway::Gateway;
use super::manifest::StoredTrace;
use super::transfer;
use crate::output::{explain, note};

const DOWNLOADS_AT_ONCE: usize = 4;

/// Whether downloads show a bar, and a line for each file, on stderr.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Shown,
    Hidden,
}

/// What became of one trace's download: its `file`, or an `error`.
#[derive(Debug, Serialize)]
pub struct DownloadResult {
    pub node: String,
    pub pod: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<i32>,
    pub sha256: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// Downloads traces into a folder, a few at a time. One that fails does not stop the others.
pub async fn fetch_all(
    gateway: &Gateway,
    traces: &[StoredTrace],
    folder: &Path,
    progress: Progress,
) -> anyhow::Result<Vec<DownloadResult>> {
    gateway.ticket().await?;
    prepare_folder(folder)?;
    let style = ProgressStyle::with_template("Downloading {bar:30} {bytes} of {total_bytes}, {eta} left")?;
    let bar = &if progress == Progress::Shown {
        ProgressBar::new(traces.iter().map(StoredTrace::size_bytes).sum()).with_style(style)
    } else {
        ProgressBar::hidden()
    };
    let fetch = |index: usize| async move {
        let trace = &traces[index];
        let result = transfer::fetch(gateway, trace, folder, bar).await.map_err(|error| explain(&error));
        if let (Ok(file), false) = (&result, trace.is_inspection()) {
            save_context(gateway, trace, file).await;
        }
        bar.suspend(|| match &result {
            _ if progress == Progress::Hidden => {}
            Ok(file) => note(format!("  {} ({})", file.display(), HumanBytes(trace.size_bytes()))),
            Err(error) => note(format!("error: {}: {error}", trace.key.file)),
        });
        let TraceEntry { pod, rank, sha256, .. } = trace.entry.clone();
        DownloadResult {
            node: trace.node.clone(),
            pod,
            rank,
            sha256,
            error: result.clone().err(),
            file: result.ok(),
        }
    };
    let mut results: Vec<_> =
        stream::iter(0..traces.len()).map(fetch).buffer_unordered(DOWNLOADS_AT_ONCE).collect().await;
    bar.finish_and_clear();
    results.sort_by(|a, b| (a.rank, &a.file).cmp(&(b.rank, &b.file)));
    Ok(results)
}

/// Saves what the trace does not say, for `analyze`: its pod, its node and its GPU's health. A failure is
/// ignored, since `analyze` can do without.
async fn save_context(gateway: &Gateway, trace: &StoredTrace, file: &Path) {
    let save = async {
        let path = gputrace_analysis::sidecar_path(file);
        let context = serde_json::to_vec(&trace.digest::<Digested>(gateway).await?.context)?;
        std::fs::create_dir_all(path.parent().unwrap_or(file))?;
        anyhow::Ok(std::fs::File::create_new(path)?.write_all(&context)?)
    };
    let _ = save.await;
}

/// Makes the folder, and checks that it takes a file.
pub fn prepare_folder(folder: &Path) -> anyhow::Result<()> {
    let writable = std::fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
    writable
        .map(drop)
        .with_context(|| format!("cannot write to {}; choose another --output-dir", folder.display()))
}
