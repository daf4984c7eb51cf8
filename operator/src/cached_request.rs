//! What the leader keeps in memory of every request. A whole one can be a megabyte.

use std::sync::Arc;

use gputrace_api::manifest::Highlight;
use gputrace_api::summary::Summary;
use gputrace_api::{GpuTraceRequest, Mode, Phase};
use gputrace_protocol::storage::{StorageState, StorageStatus, split_folder};
use gputrace_protocol::{NodeEntry, Reason, RequestRef};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::Resource;
use kube::core::ObjectMeta;
use kube::runtime::reflector::{ObjectRef, Store};
use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = GpuTraceRequest)]
pub struct CachedRequest {
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub spec: CachedSpec,
    #[serde(default)]
    pub status: CachedStatus,
}

/// Gives this very request from the cache, and never another one of its name.
pub fn find_cached(requests: &Store<CachedRequest>, request: &RequestRef) -> Option<Arc<CachedRequest>> {
    requests
        .get(&ObjectRef::new(&request.name).within(&request.namespace))
        .filter(|found| found.metadata.uid.as_ref() == Some(&request.uid))
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CachedSpec {
    #[serde(default)]
    pub mode: Mode,
    #[serde(default)]
    pub cancel: bool,
    pub ttl_seconds_after_finished: Option<i64>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CachedStatus {
    pub observed_generation: i64,
    pub phase: Phase,
    pub reason: Option<Reason>,
    pub message: String,
    pub start_time: Option<MicroTime>,
    pub batched: bool,
    pub target_nodes: Vec<String>,
    pub trace_path: String,
    pub storage: Option<StorageStatus>,
    pub nodes: Vec<NodeArtifacts>,
    pub summary: Option<Verdict>,
    /// Present if `nodes` and `target_nodes` are in a manifest instead.
    pub manifest: Option<ManifestCounts>,
    pub highlights: Vec<Highlight>,
    pub completion_time: Option<MicroTime>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ManifestCounts {
    processes: i64,
    stored: i64,
    uploading: i64,
    outdated: bool,
}

impl CachedStatus {
    /// Whether this is a large request of which no agent has anything more to say.
    pub fn is_large_and_complete(&self) -> bool {
        self.phase.is_finished()
            && self.manifest.is_some_and(|counts| {
                counts.stored == counts.processes && counts.uploading == 0 && !counts.outdated
            })
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Summary")]
pub struct Verdict {
    /// That of the first finding, or `None`.
    pub kind: String,
}

impl From<Summary> for Verdict {
    fn from(summary: Summary) -> Self {
        let kinds = summary.findings.into_iter().map(|finding| finding.kind);
        // It becomes a metric's label, which is not escaped.
        let kind = kinds.take(1).find(|kind| kind.chars().all(char::is_alphanumeric));
        Self { kind: kind.unwrap_or_else(|| "None".to_owned()) }
    }
}

/// What a node's entry says of its stored files.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "NodeEntry")]
pub struct NodeArtifacts {
    pub node: String,
    /// When the first was stored.
    pub stored: Option<Timestamp>,
    /// The pods that they are of.
    pub pods: Vec<String>,
    /// Where each is, by its agent's last word.
    pub traces: Vec<StorageState>,
    /// The URL of the bucket that they went to, if their paths say.
    pub uploaded_to: Option<String>,
    pub upload_error: String,
}

impl From<NodeEntry> for NodeArtifacts {
    fn from(entry: NodeEntry) -> Self {
        Self::of(&entry)
    }
}

impl NodeArtifacts {
    pub fn of(NodeEntry { name, traces, stored_time, upload_error, .. }: &NodeEntry) -> Self {
        let stored = traces.iter().filter(|trace| trace.is_kept());
        let mut pods: Vec<_> = stored.clone().map(|trace| trace.pod.clone()).collect();
        pods.dedup();
        pods.shrink_to_fit();
        Self {
            node: name.clone(),
            pods,
            stored: stored_time.as_ref().map(|time| time.0),
            uploaded_to: stored.clone().find_map(|trace| bucket_url_of(&trace.path)).map(Into::into),
            traces: stored.map(|trace| trace.storage).collect(),
            upload_error: upload_error.clone(),
        }
    }
}

/// Gives the bucket's URL, with its prefix, from the URL of a request's folder or of a file in it.
/// A path on a node has none.
pub fn bucket_url_of(path: &str) -> Option<&str> {
    let (parent, last) = path.rsplit_once('/').filter(|_| path.contains("://"))?;
    let namespace = if split_folder(last).is_some() { parent } else { parent.rsplit_once('/')?.0 };
    Some(namespace.rsplit_once('/')?.0)
}
