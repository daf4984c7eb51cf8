//! Analysis of traces on disk: finds them, reads their sidecars, and digests them in parallel.

use std::io::Read;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::{fs, io, thread};

use itertools::Itertools;
use rayon::prelude::*;

use crate::analysis::analyze;
use crate::digest::Digest;
use crate::member::{Context, Member};
use crate::read::file::{self, Cause, FileError};
use crate::read::number::from_json;
use crate::report::Report;
use crate::text::has_any;
use crate::trace::collector::{Limits, digest_within};

/// Each takes a few megabytes.
const MAX_THREADS: usize = 16;
pub(crate) const MAX_GPU_EVENTS: u64 = 200_000_000;

/// How a merged trace begins.
pub(crate) const MERGED_MARK: &str = r#"{"gputrace": "merged""#;

/// Where a trace's [`Context`] lies. In a hidden folder, or other tools would take it for a trace.
pub fn sidecar_path(trace: &Path) -> PathBuf {
    trace.with_file_name(".gputrace").join(trace.file_name().unwrap_or_default()).with_added_extension("meta")
}

#[derive(Clone, Debug)]
pub struct Input {
    pub path: PathBuf,
    pub context: Context,
}

/// The traces that `paths` name, each once. A folder stands for the traces in it, at any depth.
pub fn find_traces(paths: &[PathBuf]) -> (Vec<Input>, Vec<FileError>) {
    let (mut files, mut errors) = (Vec::new(), Vec::new());
    for path in paths {
        let (known, before) = (files.len(), files.len() + errors.len());
        if path.is_dir() {
            let entries = walkdir::WalkDir::new(path).sort_by_key(natural_order).into_iter();
            for entry in
                entries.filter_entry(|entry| entry.depth() == 0 || !file_name(entry.path()).starts_with('.'))
            {
                match entry {
                    Ok(entry) if entry.path().is_file() && is_trace_name(entry.path()) => {
                        files.push(entry.into_path());
                    }
                    Ok(_) => {}
                    Err(error) => {
                        let path = error.path().unwrap_or(path).to_owned();
                        errors.push(Cause::Unreadable(error.into()).at(&path));
                    }
                }
            }
            // Beside its sources, a merged trace would pass for one more rank.
            let (merged, ranks): (Vec<_>, Vec<_>) = files.drain(known..).partition(|file| is_merged(file));
            files.extend(if ranks.is_empty() { merged } else { ranks });
            errors.extend((files.len() + errors.len() == before).then(|| Cause::NoTraces.at(path)));
        } else {
            files.push(path.clone());
        }
    }
    let files = files.into_iter().unique_by(|path| path.canonicalize().unwrap_or_else(|_| path.clone()));
    let inputs = files.map(|path| {
        let context = sidecar(&path).unwrap_or_else(|error| {
            errors.push(error);
            Context::default()
        });
        Input { path, context }
    });
    (inputs.collect(), errors)
}

fn is_merged(path: &Path) -> bool {
    let mut start = [0; MERGED_MARK.len()];
    file::open(path)
        .is_ok_and(|mut source| source.read_exact(&mut start).is_ok() && start == MERGED_MARK.as_bytes())
}

/// Whether a file may be a trace, though perhaps a damaged one. A `config.json` beside the traces is not.
pub fn may_be_trace(path: &Path) -> bool {
    const KEYS: [&str; 6] = [
        "\"traceEvents\"",
        "\"ph\"",
        "\"schemaVersion\"",
        "\"deviceProperties\"",
        "\"distributedInfo\"",
        "\"baseTimeNanoseconds\"",
    ];
    let mut start = Vec::new();
    let is_readable = file::open(path).is_ok_and(|source| source.take(4096).read_to_end(&mut start).is_ok());
    !is_readable || file_name(path).contains(".trace.") || has_any(&String::from_utf8_lossy(&start), &KEYS)
}

fn file_name(path: &Path) -> std::borrow::Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

/// Puts `rank2` before `rank10`.
fn natural_order(entry: &walkdir::DirEntry) -> Vec<(usize, String)> {
    let name = file_name(entry.path());
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.map(|run| {
        (if run[0].is_ascii_digit() { run.len() } else { usize::MAX }, String::from_utf8_lossy(run).into())
    })
    .collect()
}

/// Whether a file's name says that it holds an inspection, and no trace.
pub fn is_inspection(path: &Path) -> bool {
    file_name(path).contains(".inspection.json")
}

fn is_trace_name(path: &Path) -> bool {
    !is_inspection(path)
        && path
            .extension()
            .is_some_and(|end| end.eq_ignore_ascii_case("json") || end.eq_ignore_ascii_case("gz"))
}

fn sidecar(trace: &Path) -> Result<Context, FileError> {
    let path = sidecar_path(trace);
    match fs::read(&path) {
        Ok(text) => from_json(&text).map_err(|error| Cause::BadSidecar(error).at(&path)),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            Err(Cause::Unreadable(error).at(&path))
        }
        Err(_) => Ok(Context::default()),
    }
}

pub(crate) fn in_parallel<T: Send>(inputs: &[Input], work: impl Fn(&Input) -> T + Sync) -> Vec<T> {
    let threads = thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS).min(inputs.len());
    match (threads > 1).then(|| rayon::ThreadPoolBuilder::new().num_threads(threads).build()) {
        Some(Ok(pool)) => pool.install(|| inputs.par_iter().with_max_len(1).map(&work).collect()),
        _ => inputs.iter().map(work).collect(),
    }
}

/// Analyzes files and folders, and lists `names` kernels and operators for each trace. A file that
/// fails goes to [`Report::errors`], and the others are still analyzed.
pub fn analyze_files(paths: &[PathBuf], names: usize) -> Report {
    let (inputs, mut errors) = find_traces(paths);
    // As many collectives as an agent keeps, so that the verdict is the one in the request's status.
    let limits = Limits { gpu_events: MAX_GPU_EVENTS, names, ..Limits::default() };
    let digests = in_parallel(&inputs, |input| digest_within(&input.path, limits));
    let mut read: Vec<(_, Digest, _)> = Vec::new();
    for (input, digest) in inputs.iter().zip(digests) {
        match digest {
            Ok(digest) => read.push((input.path.to_string_lossy(), digest, &input.context)),
            Err(error) => errors.push(error),
        }
    }
    let members = read.iter().map(|(file, digest, context)| Member { file, digest: Some(digest), context });
    let mut report = analyze(&members.collect_vec());
    report.errors = errors.iter().map(FileError::to_string).collect();
    if report.traces.is_empty() {
        report.verdict = "No trace could be read".into();
    }
    report
}
