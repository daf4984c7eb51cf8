//! With `onDelete: Delete`, erases the traces whose request went while the operator or an agent was away.
//!
//! Only a folder that was stored under that policy goes in this way. Any other may be one that
//! `onDelete: Keep` has kept, and a change of the policy must not erase those.
//!
//! A folder is made after its request. So if a consistent read that follows the folder's listing does
//! not show the request, the request is deleted. The cache only says which folders are worth that read.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use backon::Retryable;
use futures::{StreamExt, stream};
use gputrace_protocol::calls::{ListFolders, Withdraw};
use gputrace_protocol::storage::{Place, is_name, split_folder};
use gputrace_protocol::{RequestRef, Withdrawal, WithdrawalCause};
use gputrace_service::{Bucket, Tasks, backoff};
use kube::runtime::reflector::Store;
use kube::{Client, ResourceExt};
use tokio::time::sleep;

use super::bucket_folders::{erase, list_folders};
use super::files::Files;
use super::live_requests::live_requests;
use crate::agents::{Agents, Review, Reviews};
use crate::cached_request::CachedRequest;
use crate::namespaces::Namespaces;

/// How often the bucket, and each node with a steady connection, are searched.
const SEARCH_INTERVAL: Duration = Duration::from_mins(10);
/// How soon a node is searched once its agent may have missed a withdrawal.
const NODE_CHECK_INTERVAL: Duration = Duration::from_secs(2);
const FIRST_BUCKET_RETRY_PAUSE: Duration = Duration::from_secs(2);
/// Each node's listing can take a megabyte.
const NODES_AT_ONCE: usize = 16;

#[derive(Clone)]
pub struct Erasure {
    pub client: Client,
    pub files: Files,
    pub namespaces: Namespaces,
    pub requests: Store<CachedRequest>,
}

impl Erasure {
    /// Starts one task for the nodes, and one for the bucket if there is one.
    pub fn start(self, tasks: &mut Tasks) {
        if let Some(bucket) = self.files.bucket.clone() {
            tasks.spawn("the erasure of traces in the bucket", self.clone().keep_bucket_clean(bucket));
        }
        tasks.spawn("the erasure of traces on nodes", self.keep_nodes_clean());
    }

    /// Searches each node at the start, after each break in its connection, and now and then.
    /// An agent of release 1 cannot list its folders, so there they stay until they expire.
    async fn keep_nodes_clean(self) {
        let mut reviews = Reviews::repeated_every(SEARCH_INTERVAL);
        loop {
            let clean = |review: Review| async { (self.clean_node(&review.node).await, review) };
            let attempts = stream::iter(reviews.due(&self.files.agents)).map(clean);
            for (outcome, review) in attempts.buffer_unordered(NODES_AT_ONCE).collect::<Vec<_>>().await {
                match outcome {
                    Ok(()) => reviews.note_done(review),
                    Err(error) => {
                        tracing::warn!(node = review.node, %error, "cannot erase deleted requests' traces");
                    }
                }
            }
            sleep(NODE_CHECK_INTERVAL).await;
        }
    }

    async fn clean_node(&self, node: &str) -> anyhow::Result<()> {
        let agents: &Agents = &self.files.agents;
        let folders = agents.call::<ListFolders>(node, &()).await?;
        let stored =
            folders.answer.into_iter().filter(|found| found.erase_with_request).filter_map(|found| {
                let (name, uid) = split_folder(&found.folder)?;
                Some(RequestRef { namespace: found.namespace, name: name.into(), uid: uid.into() })
            });
        for request in self.deleted(stored.collect()).await? {
            tracing::info!(node, folder = request.folder(), "erasing a deleted request's traces");
            let withdrawal = Withdrawal { request, cause: WithdrawalCause::Erased };
            agents.call::<Withdraw>(node, &withdrawal).await?;
        }
        Ok(())
    }

    /// Searches the bucket at the start, and now and then.
    async fn keep_bucket_clean(self, bucket: Bucket) {
        let pauses = backoff(FIRST_BUCKET_RETRY_PAUSE, SEARCH_INTERVAL);
        let log = |error: &anyhow::Error, _| tracing::warn!(%error, "cannot erase deleted requests' traces in the bucket");
        loop {
            // The pauses never run out, so no error is the last.
            let _ = (|| self.clean_bucket(&bucket)).retry(pauses).notify(log).await;
            sleep(SEARCH_INTERVAL).await;
        }
    }

    /// Another cluster may write below the same prefix, and its requests are not among ours either. So
    /// a folder goes only if it notes the uid of a namespace of this cluster.
    async fn clean_bucket(&self, bucket: &Bucket) -> anyhow::Result<()> {
        let (mut stored, mut infos) = (Vec::new(), HashMap::new());
        for folder in list_folders(bucket, "", drop).await? {
            if let (Some((name, uid)), Some(info)) = (split_folder(&folder.name), folder.info)
                && self.namespaces.uid(&folder.namespace).is_some()
            {
                let request = RequestRef { namespace: folder.namespace, name: name.into(), uid: uid.into() };
                infos.insert(request.clone(), info);
                stored.push(request);
            }
        }
        for request in self.deleted(stored).await? {
            let Some(key) = infos.remove(&request) else { continue };
            let info = self.files.read_info(&Place::Bucket, key).await?;
            let is_ours =
                info.namespace_uid.is_some() && info.namespace_uid == self.namespaces.uid(&request.namespace);
            if is_ours && info.erase_with_request {
                tracing::info!(folder = request.folder(), "erasing a deleted request's traces");
                erase(bucket, &format!("{}/{}", request.namespace, request.folder())).await?;
            }
        }
        Ok(())
    }

    /// Picks those of these requests that the cluster does not have.
    async fn deleted(&self, stored: Vec<RequestRef>) -> anyhow::Result<Vec<RequestRef>> {
        let cached: HashSet<_> = self.requests.state().iter().filter_map(|request| request.uid()).collect();
        let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
        for request in
            stored.into_iter().filter(|request| !cached.contains(&request.uid) && is_name(&request.namespace))
        {
            by_namespace.entry(request.namespace.clone()).or_default().push(request);
        }
        let mut deleted = Vec::new();
        for (namespace, suspects) in by_namespace {
            let live: HashSet<_> = live_requests(&self.client, &namespace)
                .await?
                .into_iter()
                .filter_map(|request| request.uid)
                .collect();
            deleted.extend(suspects.into_iter().filter(|request| !live.contains(&request.uid)));
        }
        Ok(deleted)
    }
}
