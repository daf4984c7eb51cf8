//! The list of a request's stored traces, from its status or, once it is deleted, from the operator.

use futures::{StreamExt, stream};
use gputrace_api::{GpuTraceRequest, GpuTraceRequestStatus as Status, Phase};
use gputrace_protocol::storage::{
    ArtifactKind, DIGEST, FileKey, INFO, MANIFEST_STATUS, Place, StorageState, StoredFolder, TraceInfo,
    split_folder,
};
use gputrace_protocol::{NodeEntry, RequestRef, TraceEntry, TraceState};

use serde::de::DeserializeOwned;

use super::gateway::{Gateway, file_route};
use super::large_request::{LargeRequest, Wanted};
use crate::output::explain;

const INFO_READS_AT_ONCE: usize = 4;
/// How much of a request's name goes into a local file's, which must stay below 255 bytes.
const MAX_NAME_PREFIX: usize = 40;

/// What can be downloaded of one request.
#[derive(Default)]
pub struct Manifest {
    pub traces: Vec<StoredTrace>,
    /// Those of which only the digests are left.
    pub discarded: Vec<StoredTrace>,
    /// Present if the list is in pages.
    pub large: Option<LargeRequest>,
    /// The reasons why the request may have more traces than these.
    pub gaps: Vec<String>,
}

/// A trace that a server says it has.
#[derive(Clone, Debug)]
pub struct StoredTrace {
    pub key: FileKey,
    /// The node that recorded it.
    pub node: String,
    pub entry: TraceEntry,
}

impl Manifest {
    /// Lists the traces that a request's status names, by rank. A large one needs [`Self::read_pages`] too.
    pub fn of_request(request: &GpuTraceRequest) -> Self {
        let Some(status) = &request.status else { return Self::default() };
        let reference = RequestRef::of(&request.metadata);
        let large = LargeRequest::of(&reference.namespace, &reference.folder(), status);
        let mut manifest = Self { gaps: unlisted_nodes(status), large, ..Self::default() };
        manifest.list(&status.nodes, |file| reference.file(file));
        manifest
    }

    /// Lists the wanted traces of a large request, in place of any that were listed. Any other stays as it is.
    pub async fn read_pages(&mut self, gateway: &Gateway, wanted: &Wanted) -> anyhow::Result<()> {
        if let Some(large) = self.large.clone() {
            self.list(&large.entries(gateway, wanted).await?, |file| large.key(file));
        }
        Ok(())
    }

    fn list(&mut self, nodes: &[NodeEntry], key: impl Fn(&str) -> FileKey) {
        let mut traces = Vec::new();
        // A verified trace can be downloaded even if its entry does not count toward the phase.
        for node in nodes {
            let stored = node.traces.iter().filter(|entry| entry.state == TraceState::Stored);
            traces.extend(stored.map(|entry| StoredTrace {
                key: key(entry.file_name()),
                node: node.name.clone(),
                entry: entry.clone(),
            }));
        }
        traces.sort_by_key(|trace| trace.entry.rank);
        (self.discarded, self.traces) = traces.into_iter().partition(|trace| trace.entry.discarded);
    }

    /// Whether nothing is left of the request.
    pub fn is_empty(&self) -> bool {
        self.traces.is_empty() && self.large.is_none()
    }

    /// Asks the operator what is left of the last request that had this name.
    pub async fn of_deleted(gateway: &Gateway, namespace: &str, name: &str) -> anyhow::Result<Self> {
        let found: Vec<StoredFolder> = gateway.json(&format!("kept/{name}")).await?;
        let newest = found.iter().max_by_key(|found| found.stored).map_or("", |found| &found.folder);
        for copy in found.iter().filter(|found| found.folder == newest && found.has_manifest) {
            let key =
                FileKey { namespace: namespace.into(), folder: newest.into(), file: MANIFEST_STATUS.into() };
            if let Ok(status) = gateway.json::<Status>(&file_route(&key, &copy.place())?).await {
                return Ok(Self { large: LargeRequest::of(namespace, newest, &status), ..Self::default() });
            }
        }
        let mut files: Vec<_> = (found.iter().filter(|found| found.folder == newest))
            .flat_map(|found| found.traces.iter().map(|file| (file.clone(), found.place())))
            .collect();
        // During an upload, a trace is in both places.
        files.sort();
        files.dedup_by(|(a, _), (b, _)| a == b);

        let mut manifest = Self::default();
        // A request that reached the bucket does not depend on its nodes.
        if files.iter().all(|(_, place)| *place != Place::Bucket) {
            let silence = |found: &StoredFolder| {
                Some(format!("{} may have traces of it. {}", found.node, found.error.as_ref()?))
            };
            manifest.gaps.extend(found.iter().filter_map(silence));
        }
        let describe = |(file, place): (String, Place)| async move {
            let key = FileKey { namespace: namespace.into(), folder: newest.into(), file };
            let read = async { gateway.json(&file_route(&key.beside(INFO), &place)?).await };
            let TraceInfo { node, trace: mut entry, .. } = read
                .await
                .map_err(|error| format!("{} cannot be verified: {}", key.file, explain(&error)))?;
            entry.storage =
                if place == Place::Bucket { StorageState::Uploaded } else { StorageState::OnNode };
            Ok(StoredTrace { key, node, entry })
        };
        for described in
            stream::iter(files).map(describe).buffered(INFO_READS_AT_ONCE).collect::<Vec<_>>().await
        {
            match described {
                Ok(trace) => manifest.traces.push(trace),
                Err(gap) => manifest.gaps.push(gap),
            }
        }
        Ok(manifest)
    }
}

/// Gives a line for each node of a successful request that has yet to list its traces. At a timeout,
/// an operator of release 1 counts traces that the status does not show.
fn unlisted_nodes(status: &Status) -> Vec<String> {
    let is_listed = |node: &&String| {
        let mut own = status.current_entries().filter(|entry| entry.name == **node);
        own.any(|entry| entry.traces.iter().all(TraceEntry::is_settled))
    };
    let late = status.target_nodes.iter().filter(|node| status.phase == Phase::Succeeded && !is_listed(node));
    late.map(|node| format!("{node} has not yet listed its traces; run `get` again")).collect()
}

impl StoredTrace {
    /// The gateway's route of the trace.
    pub fn route(&self) -> anyhow::Result<String> {
        file_route(&self.key, &self.place())
    }

    /// Fetches the digest that the agent made of the trace.
    pub async fn digest<D: DeserializeOwned>(&self, gateway: &Gateway) -> anyhow::Result<D> {
        gateway.json(&file_route(&self.key.beside(DIGEST), &self.place())?).await
    }

    pub fn is_inspection(&self) -> bool {
        ArtifactKind::of_file(&self.key.file) == Some(ArtifactKind::Inspection)
    }

    fn place(&self) -> Place {
        Place::of(&self.node, self.entry.storage)
    }

    /// The name of the downloaded file. It begins with the request's, so that requests can share a folder.
    pub fn local_name(&self) -> String {
        let (request, uid) = split_folder(&self.key.folder).unwrap_or_default();
        // The end of a long name is what tells it from its like.
        let request = request.get(request.len().saturating_sub(MAX_NAME_PREFIX)..).unwrap_or(uid);
        let rank = self.entry.rank.map(|rank| format!("rank{rank}_")).unwrap_or_default();
        format!("{}_{rank}{}", request.trim_start_matches(['-', '.']), self.key.file)
    }

    pub fn size_bytes(&self) -> u64 {
        self.entry.size_bytes.and_then(|size| size.try_into().ok()).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_success_is_not_whole_until_each_node_has_listed_its_traces() {
        let entry = |name, state| json!({"name": name, "attempt": 1, "traces": [{"state": state}]});
        let nodes = [entry("a", "Stored"), entry("b", "Recording")];
        let status =
            json!({"phase": "Succeeded", "attempt": 1, "targetNodes": ["a", "b", "c"], "nodes": nodes});
        let late = unlisted_nodes(&serde_json::from_value(status).unwrap());
        assert_eq!(late.iter().map(|gap| &gap[..1]).collect::<Vec<_>>(), ["b", "c"]);
    }
}
