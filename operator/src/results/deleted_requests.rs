//! Lists what a namespace still has stored of requests that are gone.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use futures::{StreamExt, stream};
use gputrace_api::gateway::StoredRequests;
use gputrace_protocol::NamespaceName;
use gputrace_protocol::calls::ListStored;
use gputrace_protocol::storage::{ArtifactKind, FileKey, MAX_LISTED, Place, StoredRequest, split_folder};
use gputrace_service::Bucket;

use super::bucket_folders::{BucketFolder, list_folders};
use super::files::{Files, INFO_READS_AT_ONCE};
use super::ownership::{LiveNames, NamespaceIdentity};

/// Short, so that one frozen agent does not hold up a list.
const NODES_TIMEOUT: Duration = Duration::from_secs(3);
const BUCKET_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_GAPS: usize = 10;

pub async fn deleted_requests(
    files: &Files,
    namespace: &NamespaceIdentity,
    live: &LiveNames,
) -> StoredRequests {
    let (nodes, name) = (files.agents.nodes().names(), NamespaceName(namespace.name.clone()));
    let (mut found, mut gaps) = (BTreeMap::<_, StoredRequest>::new(), Vec::new());
    let mut add = |request: StoredRequest| match found.get_mut(&request.folder) {
        Some(known) => {
            (known.files, known.stored) = (known.files + request.files, known.stored.min(request.stored));
        }
        None => _ = found.insert(request.folder.clone(), request),
    };
    if let Some(bucket) = &files.bucket {
        match tokio::time::timeout(BUCKET_TIMEOUT, in_bucket(files, bucket, &namespace.name, live)).await {
            Ok(Ok(requests)) => requests.into_iter().for_each(&mut add),
            Ok(Err(error)) => gaps.push(format!("The operator cannot list the bucket: {error:#}")),
            Err(_) => gaps.push("The bucket did not answer in time.".to_owned()),
        }
    }
    for (node, reply) in files.agents.call_all::<ListStored>(nodes, name, NODES_TIMEOUT).await {
        match reply {
            Ok(reply) => reply.answer.into_iter().for_each(&mut add),
            Err(outage) => {
                gaps.push(format!("The node {node} did not list its files. {}", outage.failure.message));
            }
        }
    }
    let is_listed = |request: &StoredRequest| {
        live.of_folder(&request.folder).is_none()
            && namespace.has_stored(request.namespace_uid.as_deref(), request.stored)
    };
    let mut requests: Vec<_> = found.into_values().filter(is_listed).collect();
    requests.sort_by_key(|request| Reverse(request.stored));
    gaps.truncate(MAX_GAPS);
    gaps.extend((requests.len() >= MAX_LISTED).then(|| format!("Only the newest {MAX_LISTED} are listed.")));
    requests.truncate(MAX_LISTED);
    StoredRequests { requests, gaps }
}

async fn in_bucket(
    files: &Files,
    bucket: &Bucket,
    namespace: &str,
    live: &LiveNames,
) -> anyhow::Result<Vec<StoredRequest>> {
    let mut counts = HashMap::<_, usize>::new();
    let count = |key: FileKey| {
        *counts.entry(key.folder).or_default() += usize::from(ArtifactKind::of_file(&key.file).is_some());
    };
    let mut folders = list_folders(bucket, namespace, count).await?;
    folders.retain(|folder| live.of_folder(&folder.name).is_none());
    folders.sort_by_key(|folder| Reverse(folder.first_upload));
    folders.truncate(MAX_LISTED);
    let describe = |folder: BucketFolder| {
        let count = counts.get(&folder.name).copied().unwrap_or(0);
        async move {
            let Some(key) = folder.info.filter(|_| count > 0) else { return Ok(None) };
            let info = files.read_info(&Place::Bucket, key).await?;
            let cut_name = split_folder(&folder.name).map(|(name, _)| name.to_owned());
            anyhow::Ok(Some(StoredRequest {
                name: info.request.or(cut_name).unwrap_or_default(),
                folder: folder.name,
                namespace_uid: info.namespace_uid,
                stored: folder.first_upload,
                kind: info.kind,
                files: count,
                is_in_bucket: true,
                description: info.description,
            }))
        }
    };
    let described: Vec<_> = stream::iter(folders).map(describe).buffered(INFO_READS_AT_ONCE).collect().await;
    described.into_iter().filter_map(Result::transpose).collect()
}
