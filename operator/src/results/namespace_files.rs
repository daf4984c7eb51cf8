//! The stored files as users may see them: a namespace gets only its own.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, ensure};
use gputrace_api::gateway::StoredRequests;
use gputrace_api::run::GPU_LOG;
use gputrace_protocol::RequestName;
use gputrace_protocol::storage::{ArtifactKind, Fetch, FileKey, INFO, Place, TraceInfo};
use gputrace_service::Download;
use kube::Client;
use parking_lot::Mutex;
use tokio::time::timeout;

use super::bucket_folders::artifact_of;
use super::deleted_requests::deleted_requests;
use super::files::Files;
use super::gpu_log::earliest_sample;
use super::live_requests::live_requests;
use super::ownership::{FolderMatch, LiveNames, NamespaceIdentity, match_folders};
use crate::agents::FileSize;

const MAX_REMEMBERED_FOLDERS: usize = 1024;
const LOG_READ_TIMEOUT: Duration = Duration::from_secs(30);

pub struct NamespaceFiles {
    files: Files,
    client: Client,
    /// The folders that were lately found to be their namespace's own. One may have thousands of files.
    owned: Mutex<HashSet<OwnedFolder>>,
}

#[derive(PartialEq, Eq, Hash)]
struct OwnedFolder {
    namespace_uid: String,
    folder: String,
}

impl NamespaceFiles {
    pub fn new(files: Files, client: Client) -> Self {
        Self { files, client, owned: Mutex::default() }
    }

    /// Finds what is left of the namespace's requests that had this name.
    pub async fn find(&self, namespace: &NamespaceIdentity, name: &str) -> anyhow::Result<FolderMatch> {
        let request = RequestName { namespace: namespace.name.clone(), name: name.into() };
        let found = self.files.find_everywhere(&request).await?;
        match match_folders(&found, namespace, name, &LiveNames::default()) {
            FolderMatch::Sure(folders) if folders.len() == found.len() => Ok(FolderMatch::Sure(folders)),
            _ => Ok(match_folders(&found, namespace, name, &self.live_names(namespace).await?)),
        }
    }

    /// Lists what is left of all of the namespace's deleted requests.
    pub async fn of_deleted_requests(&self, namespace: &NamespaceIdentity) -> anyhow::Result<StoredRequests> {
        Ok(deleted_requests(&self.files, namespace, &self.live_names(namespace).await?).await)
    }

    /// Opens a file. `None` means that it is not there, or that it is an earlier namespace's.
    pub async fn open(
        &self,
        namespace: &NamespaceIdentity,
        place: &Place,
        fetch: &Fetch,
    ) -> anyhow::Result<Option<Download>> {
        let key = &fetch.key;
        let is_own = if key.file == GPU_LOG {
            self.owns_log(namespace, place, key).await?
        } else {
            self.owns_folder(namespace, place, key).await?
        };
        if !is_own {
            return Ok(None);
        }
        let download = self.files.open(place, fetch, FileSize::Large).await?;
        if download.is_none() && ArtifactKind::of_file(&key.file).is_some() {
            // An agent of release 1 answers for a file that it cannot open as for one that it does not have.
            let listed = self.files.find_on_node(place, key, None).await?;
            ensure!(
                listed.is_none_or(|folder| !folder.traces.contains(&key.file)),
                "The node {} lists the file, but its agent cannot read it. Check the node's disk, and the chart \
                 value agent.dataDir.",
                place.node().unwrap_or_default()
            );
        }
        Ok(download)
    }

    async fn owns_folder(
        &self,
        namespace: &NamespaceIdentity,
        place: &Place,
        key: &FileKey,
    ) -> anyhow::Result<bool> {
        let folder = OwnedFolder { namespace_uid: namespace.uid.clone(), folder: key.folder.clone() };
        if self.owned.lock().contains(&folder) {
            return Ok(true);
        }
        let TraceInfo { namespace_uid, request, .. } = match artifact_of(&key.file) {
            Some(artifact) => {
                self.files
                    .read_info(place, FileKey { file: format!("{artifact}{INFO}"), ..key.clone() })
                    .await?
            }
            None => TraceInfo::default(),
        };
        let seems_own = if let Some(uid) = namespace_uid {
            uid == namespace.uid
        } else {
            let Some(stored) = self.files.find_folder(place, key, request.as_deref()).await? else {
                return Ok(false);
            };
            namespace.owns(&stored)
        };
        if !seems_own && self.live_names(namespace).await?.of_folder(&key.folder).is_none() {
            return Ok(false);
        }
        let mut owned = self.owned.lock();
        if owned.len() >= MAX_REMEMBERED_FOLDERS {
            owned.clear();
        }
        owned.insert(folder);
        Ok(true)
    }

    /// Goes by the log's age. That the namespace has a run of its name proves nothing, since a pod can
    /// name any uid as its owner's.
    async fn owns_log(
        &self,
        namespace: &NamespaceIdentity,
        place: &Place,
        key: &FileKey,
    ) -> anyhow::Result<bool> {
        let whole = Fetch { key: key.clone(), offset: 0 };
        let Some(log) = self.files.open(place, &whole, FileSize::Large).await? else { return Ok(false) };
        let earliest =
            timeout(LOG_READ_TIMEOUT, earliest_sample(log)).await.context("The GPU log came too slowly")?;
        Ok(earliest
            .context("The operator cannot read the GPU log")?
            .is_some_and(|time| time >= namespace.created))
    }

    async fn live_names(&self, namespace: &NamespaceIdentity) -> anyhow::Result<LiveNames> {
        Ok(LiveNames::new(namespace, live_requests(&self.client, &namespace.name).await?))
    }
}
