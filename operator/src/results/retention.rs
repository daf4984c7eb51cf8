//! Deletes the bucket's oldest traces. The operator does it, since the node that wrote one may be gone.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use gputrace_api::storage::{INFO, SIDECARS, TRACE, split_folder};
use gputrace_service::{Bucket, BucketError, Retention};
use jiff::Timestamp;
use kube::ResourceExt;
use kube::runtime::reflector::Store;
use parking_lot::Mutex;

use crate::cached_request::CachedRequest;

/// The uids of the requests whose traces the bucket no longer has. Absent until it was listed.
pub type ExpiredRequests = Arc<Mutex<Option<HashSet<String>>>>;

pub async fn keep_tidy(
    bucket: Bucket,
    retention: Retention,
    requests: Store<CachedRequest>,
    expired: ExpiredRequests,
) {
    let period = (retention.age / 10).clamp(Duration::from_secs(5), Duration::from_mins(10));
    loop {
        // Before the listing, so that an upload that ends meanwhile is not taken for lost.
        let is_there =
            |head: &CachedRequest| head.status.trace_path.starts_with(&format!("{}/", bucket.url()));
        let expected: Vec<_> = requests.state_filter(is_there).iter().filter_map(|head| head.uid()).collect();
        match sweep(&bucket, retention).await {
            Ok(left) => {
                *expired.lock() = Some(expected.into_iter().filter(|uid| !left.contains(uid)).collect());
            }
            Err(error) => tracing::warn!(%error, "cannot expire the bucket's traces; trying again later"),
        }
        tokio::time::sleep(period).await;
    }
}

#[derive(Default)]
struct Folder {
    is_ours: bool,
    newest: Timestamp,
    bytes: u64,
}

/// Gives the uids of the requests that are left.
async fn sweep(bucket: &Bucket, retention: Retention) -> Result<HashSet<String>, BucketError> {
    let (mut objects, mut folders) = (bucket.list(""), HashMap::<String, Folder>::new());
    while let Some(object) = objects.try_next().await? {
        if let Some((name, file)) = object.key.rsplit_once('/')
            && uid_of(name).is_some()
            && file.contains(TRACE)
        {
            let folder = folders.entry(name.to_owned()).or_default();
            folder.is_ours |= file.ends_with(INFO);
            (folder.newest, folder.bytes) = (folder.newest.max(object.modified), folder.bytes + object.size);
        }
    }
    let mut ours: Vec<_> =
        folders.into_iter().filter(|(_, f)| f.is_ours).map(|(name, f)| ((f.newest, f.bytes), name)).collect();
    ours.sort();
    let excess = retention.excess(&ours.iter().map(|(size, _)| *size).collect::<Vec<_>>(), Timestamp::now());
    for (_, name) in ours.drain(..excess) {
        erase(bucket, &name).await?;
        tracing::info!(folder = name, "expired");
    }
    Ok(ours.iter().filter_map(|(_, name)| uid_of(name)).map(Into::into).collect())
}

/// Only of `NAMESPACE/NAME-UID`: a deeper folder is another installation's.
fn uid_of(folder: &str) -> Option<&str> {
    let (_, request) = folder.split_once('/').filter(|(_, request)| !request.contains('/'))?;
    Some(split_folder(request)?.1)
}

/// Deletes each trace of a folder that has our mark beside it, and last the mark.
pub async fn erase(bucket: &Bucket, folder: &str) -> Result<(), BucketError> {
    let keys: Vec<_> = bucket.list(folder).map_ok(|object| object.key).try_collect().await?;
    for trace in keys.iter().filter_map(|key| key.strip_suffix(INFO)).filter(|key| key.ends_with(TRACE)) {
        for suffix in [""].into_iter().chain(SIDECARS.into_iter().rev()) {
            let key = format!("{trace}{suffix}");
            if keys.contains(&key) {
                bucket.delete(&key).await?;
            }
        }
    }
    Ok(())
}
