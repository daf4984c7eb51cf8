//! Downloads: one trace, all as an archive, all on one timeline, or an inspection's stacks.

use std::fs::File;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::bail;
use flate2::Compression;
use flate2::write::GzEncoder;
use gputrace_analysis::{MergeFilter, find_traces, merge, sidecar_path};
use http::header::{CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_TYPE};
use tempfile::TempDir;
use tokio_util::io::ReaderStream;
use warp::Reply;
use warp::reply::{self, Response};

use crate::client::refusal::Refusal;

pub const ALL: &str = "all.tar";
pub const MERGED: &str = "merged.json.gz";
pub const SPEEDSCOPE: &str = "speedscope.json";

/// What the last part of a download route asks for.
#[derive(Clone)]
pub enum FileChoice {
    One(String),
    All,
    Merged,
    Speedscope,
}

impl FileChoice {
    pub fn of(name: &str) -> Self {
        match name {
            ALL => Self::All,
            MERGED => Self::Merged,
            SPEEDSCOPE => Self::Speedscope,
            name => Self::One(name.to_owned()),
        }
    }

    /// Whether the trace with this name goes into the download.
    pub fn includes(&self, name: &str) -> bool {
        !matches!(self, Self::One(wanted) if wanted != name)
    }
}

/// Sends a body as a file that the browser saves under this name.
pub fn attach(body: impl Reply, name: &str) -> Response {
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && !"-._".contains(c), "_");
    let body = reply::with_header(body, CONTENT_DISPOSITION, format!("attachment; filename=\"{name}\""));
    reply::with_header(body, CONTENT_TYPE, "application/octet-stream").into_response()
}

/// Builds the download from these traces, and streams it. `folder` is deleted before the first byte is
/// sent, and the open file lives on.
pub async fn serve(
    capture: &str,
    wanted: FileChoice,
    traces: Vec<PathBuf>,
    folder: Option<TempDir>,
) -> anyhow::Result<Response> {
    let Some(first) = traces.first().cloned() else { bail!(Refusal::new(404, "There is no such trace.")) };
    let name = match wanted {
        FileChoice::One(_) => first.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        FileChoice::All => format!("{capture}.tar"),
        FileChoice::Merged => format!("{capture}_{MERGED}"),
        FileChoice::Speedscope => format!("{capture}.{SPEEDSCOPE}"),
    };
    let build = move || {
        let mut file = match wanted {
            FileChoice::One(_) => File::open(first)?,
            FileChoice::All => archive(&traces)?,
            FileChoice::Merged => merged(&traces)?,
            FileChoice::Speedscope => speedscope(&traces)?,
        };
        drop(folder);
        file.rewind()?;
        anyhow::Ok((file.metadata()?.len(), file))
    };
    let (length, file) = tokio::task::spawn_blocking(build).await??;
    let body = reply::stream(ReaderStream::with_capacity(tokio::fs::File::from_std(file), 64 << 10));
    Ok(attach(reply::with_header(body, CONTENT_LENGTH, length), &name))
}

/// Packs the traces with their sidecars, so that `analyze` gives the page's report. Traces of several
/// folders keep those, since their names may be the same.
fn archive(traces: &[PathBuf]) -> anyhow::Result<File> {
    let mut above = traces.iter().take(1).flat_map(|first| first.ancestors().skip(1));
    let root =
        above.find(|folder| traces.iter().all(|trace| trace.starts_with(folder))).unwrap_or(Path::new(""));
    let sidecars = traces.iter().map(|trace| sidecar_path(trace)).filter(|sidecar| sidecar.is_file());
    let mut archive = tar::Builder::new(tempfile::tempfile()?);
    for file in traces.iter().cloned().chain(sidecars) {
        archive.append_path_with_name(&file, file.strip_prefix(root)?)?;
    }
    Ok(archive.into_inner()?)
}

fn speedscope(files: &[PathBuf]) -> anyhow::Result<File> {
    let inspections =
        files.iter().map(|file| gputrace_inspect::read_inspection(file)).collect::<Result<Vec<_>, _>>()?;
    let mut file = tempfile::tempfile()?;
    file.write_all(gputrace_inspect::render::speedscope(&inspections).to_string().as_bytes())?;
    Ok(file)
}

/// Leaves out the files that cannot be read, which the page lists.
fn merged(traces: &[PathBuf]) -> anyhow::Result<File> {
    let mut gzip = GzEncoder::new(tempfile::tempfile()?, Compression::fast());
    let merged = merge(&find_traces(traces).0, &MergeFilter::default(), &mut gzip)?;
    if let (0, Some(error)) = (merged.traces, merged.errors.first()) {
        bail!("{error}");
    }
    Ok(gzip.finish()?)
}
