//! The models of `ui DIR`. Each folder with traces in it is one capture, or one node's part of one.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, bail, ensure};
use gputrace_analysis::{FindingKind, Report, analyze_files, find_traces, is_inspection, may_be_trace};
use gputrace_inspect::find_inspections;
use serde::Serialize;
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;

use crate::client::refusal::{Refusal, RefusalKind};
use crate::output::explain;
use crate::ui::files::FileChoice;
use crate::ui::models::{Choice, FileRow, TraceModel};

const LISTED_NAMES: usize = 50;

/// A folder's files, each with the time of its last change. A report holds while these stay the same.
type Version = Vec<(PathBuf, Option<SystemTime>)>;

pub struct DiskSource {
    root: PathBuf,
    reports: Mutex<HashMap<String, (Version, Arc<Report>)>>,
}

#[derive(Serialize)]
pub struct Folder {
    pub id: String,
    pub path: String,
    pub traces: Vec<PathBuf>,
    /// The files are inspections. A folder with both kinds is listed twice.
    #[serde(rename = "isInspection", skip_serializing_if = "std::ops::Not::not")]
    pub is_inspection: bool,
}

/// Gives the id that stands for a path in a URL, so that no URL can name a file of its own choice.
fn id(path: &Path) -> String {
    hex::encode(&Sha256::digest(path.as_os_str().as_encoded_bytes())[..8])
}

fn file_row(path: &Path) -> FileRow {
    FileRow {
        name: id(path),
        label: path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        rank: None,
        node: String::new(),
        size_bytes: path.metadata().map_or(0, |found| found.len()),
    }
}

fn inspection(folder: Folder) -> TraceModel {
    TraceModel {
        path: format!("traces/disk/{}", folder.id),
        files: folder.traces.iter().map(|path| file_row(path)).collect(),
        inspection: Some(Arc::new(gputrace_inspect::analyze_files(&folder.traces).0)),
        title: folder.path,
        ..TraceModel::default()
    }
}

impl DiskSource {
    pub fn open(root: PathBuf) -> anyhow::Result<Self> {
        ensure!(
            root.exists(),
            "{} does not exist; name a folder of traces, or none for the cluster",
            root.display()
        );
        Ok(Self { root, reports: Mutex::default() })
    }

    /// Finds the folders that have traces in them.
    pub fn folders(&self) -> anyhow::Result<Vec<Folder>> {
        let (inputs, errors) = tokio::task::block_in_place(|| find_traces(std::slice::from_ref(&self.root)));
        let inspections = tokio::task::block_in_place(|| find_inspections(std::slice::from_ref(&self.root)));
        let is_trace = |file: &PathBuf| !is_inspection(file) && may_be_trace(file);
        let traces: Vec<_> = tokio::task::block_in_place(|| {
            inputs.into_iter().map(|input| input.path).filter(is_trace).collect()
        });
        if traces.is_empty() && inspections.is_empty() {
            let cause = errors.first().map_or_else(
                || format!("No file in {} is a trace.", self.root.display()),
                ToString::to_string,
            );
            bail!(Refusal::new(404, cause).of_kind(RefusalKind::NoTracesOnDisk));
        }
        let mut folders = BTreeMap::<_, Vec<_>>::new();
        for file in traces.into_iter().chain(inspections) {
            folders
                .entry((file.parent().unwrap_or(&self.root).to_owned(), is_inspection(&file)))
                .or_default()
                .push(file);
        }
        let folder = |((path, is_inspection), traces): ((PathBuf, bool), _)| {
            let id = if is_inspection { id(&path) + "-inspection" } else { id(&path) };
            Folder { id, path: path.display().to_string(), traces, is_inspection }
        };
        Ok(folders.into_iter().map(folder).collect())
    }

    /// The folder, or its parent if the folders beside it hold the rest of its job.
    async fn folder(&self, wanted: &str) -> anyhow::Result<Folder> {
        let mut all = self.folders()?;
        let place = all.iter().position(|folder| folder.id == wanted);
        let own = all.remove(place.context(Refusal::new(404, "That folder has no traces any more."))?);
        let parent = Path::new(&own.path).parent().unwrap_or(&self.root);
        let beside = all
            .iter()
            .filter(|other| !other.is_inspection && Path::new(&other.path).parent() == Some(parent));
        let mut traces: Vec<_> = beside.chain([&own]).flat_map(|folder| folder.traces.clone()).collect();
        if traces.len() == own.traces.len() || own.is_inspection {
            return Ok(own);
        }
        traces.sort();
        let report = self.report(&own).await;
        let lacks_ranks = report.findings.iter().any(|finding| {
            matches!(finding.kind, FindingKind::PartialComparison | FindingKind::CannotCompare)
        });
        // Without a world size, the first ranks of a job look like all of it.
        let size = report.jobs.first().and_then(|job| job.world_size);
        let may_fit = size.is_none_or(|size| lacks_ranks && traces.len() <= 2 * size as usize);
        if !may_fit || report.traces.iter().all(|trace| trace.rank.is_none()) {
            return Ok(own);
        }
        let whole =
            Folder { id: own.id.clone(), path: parent.display().to_string(), traces, is_inspection: false };
        let is_one_job = matches!(&self.report(&whole).await.jobs[..], [job] if job.compared);
        Ok(if is_one_job { whole } else { own })
    }

    pub async fn files(&self, folder: &str, wanted: &FileChoice) -> anyhow::Result<Vec<PathBuf>> {
        Ok(self.folder(folder).await?.traces.into_iter().filter(|path| wanted.includes(&id(path))).collect())
    }

    /// Analyzes a folder's traces, unless they are as they were last time.
    async fn report(&self, folder: &Folder) -> Arc<Report> {
        let version: Version = folder
            .traces
            .iter()
            .map(|path| (path.clone(), path.metadata().and_then(|found| found.modified()).ok()))
            .collect();
        let mut reports = self.reports.lock().await;
        if let Some((_, report)) = reports.get(&folder.path).filter(|(known, _)| *known == version) {
            return Arc::clone(report);
        }
        let report = Arc::new(tokio::task::block_in_place(|| analyze_files(&folder.traces, LISTED_NAMES)));
        reports.insert(folder.path.clone(), (version, Arc::clone(&report)));
        report
    }

    pub async fn trace(&self, folder: &str, compare: &str) -> anyhow::Result<TraceModel> {
        let folder = self.folder(folder).await?;
        if folder.is_inspection {
            return Ok(tokio::task::block_in_place(|| inspection(folder)));
        }
        let (report, mut diff, mut diff_error) = (self.report(&folder).await, None, None);
        if !compare.is_empty() {
            match self.folder(compare).await {
                Ok(before) => diff = Some(gputrace_analysis::diff(&*self.report(&before).await, &report)),
                Err(error) => diff_error = Some(explain(&error)),
            }
        }
        let known: HashMap<_, _> =
            report.traces.iter().map(|trace| (Path::new(&trace.file), trace)).collect();
        let row = |path: &PathBuf| FileRow {
            rank: known.get(path.as_path()).and_then(|trace| trace.rank),
            node: known.get(path.as_path()).and_then(|trace| trace.node.clone()).unwrap_or_default(),
            ..file_row(path)
        };
        Ok(TraceModel {
            path: format!("traces/disk/{}", folder.id),
            files: folder.traces.iter().map(row).collect(),
            earlier: self
                .folders()?
                .into_iter()
                .filter(|other| {
                    other.traces.iter().all(|trace| folder.traces.binary_search(trace).is_err())
                        && other.id != folder.id
                        && !other.is_inspection
                })
                .map(|other| Choice { value: other.id, label: other.path })
                .collect(),
            title: folder.path,
            compare: compare.into(),
            diff,
            diff_error,
            report: Some(report),
            ..TraceModel::default()
        })
    }
}
