//! Reads stored files from a node or from the bucket, whoever they belong to.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use gputrace_protocol::RequestName;
use gputrace_protocol::calls::{FindFolders, MAX_BODY};
use gputrace_protocol::storage::{
    ArtifactKind, Fetch, FileKey, MANIFEST_STATUS, Place, StoredFolder, TraceInfo, short, split_folder,
};
use gputrace_service::{Bucket, Download};
use tokio::sync::Semaphore;

use super::bucket_folders::{BucketFolder, list_folders};
use crate::agents::{Agents, FileSize};

pub(super) const INFO_READS_AT_ONCE: usize = 8;
const NODES_OUTLINED_AT_ONCE: usize = 16;

#[derive(Clone)]
pub struct Files {
    pub agents: Arc<Agents>,
    pub bucket: Option<Bucket>,
    /// Bounds the whole digests that are held only to be cut down to outlines.
    pub(super) outlining: Arc<Semaphore>,
}

impl Files {
    pub fn new(agents: Arc<Agents>, bucket: Option<Bucket>) -> Self {
        Self { agents, bucket, outlining: Arc::new(Semaphore::new(NODES_OUTLINED_AT_ONCE)) }
    }

    /// Opens a file, or gives `None` if neither the node nor the bucket has it. The node comes first,
    /// since a file leaves it only once the bucket has it.
    pub async fn open(
        &self,
        place: &Place,
        fetch: &Fetch,
        size: FileSize,
    ) -> anyhow::Result<Option<Download>> {
        let on_node = match self.node_with_agent(place) {
            Some(node) => (self.agents.file(node, fetch, size).await).map_err(|outage| {
                anyhow!("The node {node} did not give the file. {}", outage.failure.message)
            }),
            None => Ok(None),
        };
        let Some(bucket) = self.bucket.as_ref().filter(|_| !matches!(on_node, Ok(Some(_)))) else {
            return on_node;
        };
        match bucket.download(&fetch.key.to_string(), fetch.offset).await {
            Ok(None) => on_node,
            found => found.with_context(|| format!("The operator cannot read {}", bucket.url())),
        }
    }

    /// Reads a whole sidecar, or gives `None` if it is not there.
    pub async fn read(&self, place: &Place, key: FileKey) -> anyhow::Result<Option<Vec<u8>>> {
        let Some(found) = self.open(place, &Fetch { key, offset: 0 }, FileSize::Small).await? else {
            return Ok(None);
        };
        ensure!(found.length <= MAX_BODY as u64, "The file is larger than {MAX_BODY} bytes");
        Ok(Some(found.bytes.map_ok(Vec::from).try_concat().await?))
    }

    /// Reads an `.info` file. One that is absent or damaged notes nothing.
    pub(super) async fn read_info(&self, place: &Place, key: FileKey) -> anyhow::Result<TraceInfo> {
        Ok(self
            .read(place, key)
            .await?
            .and_then(|bytes| serde_json::from_slice(&bytes).ok())
            .unwrap_or_default())
    }

    /// Finds the folders whose names fit a request's name. With no status to say where they are, it
    /// asks every agent and the bucket. An agent that does not answer gives an entry with an error.
    pub(super) async fn find_everywhere(&self, request: &RequestName) -> anyhow::Result<Vec<StoredFolder>> {
        let (nodes, mut found) = (self.agents.nodes().names(), Vec::new());
        for (node, reply) in
            self.agents.call_all::<FindFolders>(nodes, request.clone(), Agents::FAN_OUT_TIMEOUT).await
        {
            match reply {
                Ok(reply) => found
                    .extend(reply.answer.into_iter().map(|one| StoredFolder { node: node.clone(), ..one })),
                Err(outage) => found.push(StoredFolder {
                    node,
                    error: Some(outage.failure.message),
                    ..StoredFolder::default()
                }),
            }
        }
        let fits = |folder: &str| split_folder(folder).is_some_and(|(name, _)| name == short(&request.name));
        found.extend(self.find_in_bucket(&request.namespace, fits).await?);
        Ok(found)
    }

    /// Describes the folder of one file, as its node or else the bucket has it. `request` is the
    /// request's whole name, if that is known.
    pub(super) async fn find_folder(
        &self,
        place: &Place,
        key: &FileKey,
        request: Option<&str>,
    ) -> anyhow::Result<Option<StoredFolder>> {
        let on_node = self.find_on_node(place, key, request).await;
        if matches!(on_node, Ok(Some(_))) {
            return on_node;
        }
        match self.find_in_bucket(&format!("{}/{}", key.namespace, key.folder), |_| true).await?.pop() {
            None => on_node,
            found => Ok(found),
        }
    }

    /// Describes the folder of one file, as its node has it.
    pub(super) async fn find_on_node(
        &self,
        place: &Place,
        key: &FileKey,
        request: Option<&str>,
    ) -> anyhow::Result<Option<StoredFolder>> {
        let (Some(node), Some((short_name, _))) = (self.node_with_agent(place), split_folder(&key.folder))
        else {
            return Ok(None);
        };
        let request =
            RequestName { namespace: key.namespace.clone(), name: request.unwrap_or(short_name).into() };
        let reply = (self.agents.call::<FindFolders>(node, &request).await).map_err(|outage| {
            anyhow!("The node {node} did not list its files. {}", outage.failure.message)
        })?;
        Ok(reply.answer.into_iter().find(|found| found.folder == key.folder))
    }

    /// Describes the folders below a path of the bucket whose names `fits` takes.
    async fn find_in_bucket(
        &self,
        below: &str,
        fits: impl Fn(&str) -> bool,
    ) -> anyhow::Result<Vec<StoredFolder>> {
        let Some(bucket) = &self.bucket else { return Ok(Vec::new()) };
        let (mut traces, mut with_status) = (HashMap::<_, Vec<_>>::new(), HashSet::new());
        let note_trace = |key: FileKey| {
            if fits(&key.folder) && key.file == MANIFEST_STATUS {
                traces.entry(key.folder.clone()).or_default();
                with_status.insert(key.folder);
            } else if fits(&key.folder) && ArtifactKind::of_file(&key.file).is_some() {
                traces.entry(key.folder).or_default().push(key.file);
            }
        };
        let folders =
            list_folders(bucket, below, note_trace).await.context("The operator cannot list the bucket")?;
        let with_traces: Vec<_> =
            folders.into_iter().filter_map(|folder| Some((traces.remove(&folder.name)?, folder))).collect();
        let with_status = &with_status;
        let describe = |(traces, folder): (Vec<String>, BucketFolder)| async move {
            let TraceInfo { request, namespace_uid, .. } = match folder.info {
                Some(key) => self.read_info(&Place::Bucket, key).await?,
                None => TraceInfo::default(),
            };
            let (stored, folder) = (folder.first_upload, folder.name);
            let has_manifest = with_status.contains(&folder);
            Ok(StoredFolder {
                folder,
                stored,
                traces,
                has_manifest,
                request,
                namespace_uid,
                ..StoredFolder::default()
            })
        };
        stream::iter(with_traces).map(describe).buffered(INFO_READS_AT_ONCE).try_collect().await
    }

    fn node_with_agent<'a>(&self, place: &'a Place) -> Option<&'a str> {
        place.node().filter(|node| self.agents.nodes().agent(node).is_some())
    }
}
