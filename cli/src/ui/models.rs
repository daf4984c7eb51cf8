//! What each page shows, which is also its JSON.

use std::sync::Arc;

use gputrace_analysis::{Diff, Report};
use gputrace_api::gateway::WorkerPage;
use gputrace_api::run::TrainingRun;
use gputrace_api::{GpuNode, GpuTraceRequest};
use gputrace_protocol::Live;
use gputrace_protocol::pace::StepHistory;
use serde::Serialize;

use super::history::Moment;

#[derive(Serialize)]
pub struct Listing<T> {
    /// The namespace that is listed. Empty means all.
    pub namespace: String,
    /// How many match. Only the newest are listed.
    pub total: usize,
    pub items: Vec<T>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RunRow {
    /// The run, without its attempts.
    pub run: TrainingRun,
    pub gpu_utilization_percent: Option<u32>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RunModel {
    pub run: TrainingRun,
    pub live: Option<Live>,
    /// In place of `live`, for a run with more workers than its status lists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workers: Option<WorkerPage>,
    pub live_error: Option<String>,
    pub history: Vec<Moment>,
    /// From the agents, while the run has pods.
    pub steps: Option<StepHistory>,
    pub requests: Vec<GpuTraceRequest>,
    pub rights: Rights,
}

/// What the user may do in a page's namespace, and so is offered.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rights {
    pub may_trace: bool,
    pub may_download: bool,
}

impl Default for Rights {
    /// On disk, nothing is forbidden.
    fn default() -> Self {
        Self { may_trace: true, may_download: true }
    }
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TraceModel {
    /// The page's own path.
    pub path: String,
    pub title: String,
    /// The request. There is none on disk, or once it is deleted.
    pub request: Option<GpuTraceRequest>,
    pub files: Vec<FileRow>,
    /// Only for a large request, of which `files` has a part.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file_pages: Option<FilePages>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files_error: Option<String>,
    pub report: Option<Arc<Report>>,
    /// For an inspection, in place of `report`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inspection: Option<Arc<gputrace_inspect::Report>>,
    pub report_error: Option<String>,
    /// The traces that it can be compared with.
    pub earlier: Vec<Choice>,
    pub compare: String,
    pub diff: Option<Diff>,
    /// Why there is no comparison with `compare`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff_error: Option<String>,
    /// The name of the `TrainingRun` that was traced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<String>,
    pub rights: Rights,
}

#[derive(Clone, Copy, Serialize)]
pub struct FilePages {
    /// Counted from 1. With 0, the files are those of the suspects and their peers.
    pub page: usize,
    pub pages: usize,
}

/// An option of a `<select>`. In JSON it is the pair of its fields.
#[derive(Clone, Serialize)]
#[serde(into = "[String; 2]")]
pub struct Choice {
    pub value: String,
    pub label: String,
}

impl From<Choice> for [String; 2] {
    fn from(Choice { value, label }: Choice) -> Self {
        [value, label]
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FileRow {
    /// The last part of its route.
    pub name: String,
    pub label: String,
    pub rank: Option<i32>,
    pub node: String,
    pub size_bytes: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodesModel {
    /// The namespace whose pods are named.
    pub namespace: String,
    pub nodes: Vec<GpuNode>,
    pub live: Option<Live>,
    pub live_error: Option<String>,
}
