//! Deletes the bucket's oldest traces. The operator does it, since the node that wrote one may be gone.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use gputrace_protocol::storage::is_automatic;
use gputrace_service::{Bucket, BucketError, Retention};
use jiff::Timestamp;
use kube::ResourceExt;
use kube::runtime::reflector::Store;
use parking_lot::Mutex;

use super::bucket_folders::{BucketFolder, erase, list_folders};
use crate::cached_request::{CachedRequest, bucket_url_of};

const MIN_SWEEP_INTERVAL: Duration = Duration::from_secs(5);
const MAX_SWEEP_INTERVAL: Duration = Duration::from_mins(10);

/// The requests whose traces were uploaded to the bucket, and are no longer there.
#[derive(Clone, Default)]
pub struct ExpiredRequests(Arc<Mutex<Option<HashSet<String>>>>);

impl ExpiredRequests {
    /// Whether the request with this uid is among them, or `None` before the first sweep.
    pub fn contains(&self, uid: &str) -> Option<bool> {
        self.0.lock().as_ref().map(|uids| uids.contains(uid))
    }
}

/// Sweeps the bucket again and again, and notes in `expired` which requests have lost their traces.
pub async fn enforce_retention(
    bucket: Bucket,
    retention: Retention,
    requests: Store<CachedRequest>,
    expired: ExpiredRequests,
) {
    let interval = (retention.age / 10).clamp(MIN_SWEEP_INTERVAL, MAX_SWEEP_INTERVAL);
    let is_uploaded =
        |request: &CachedRequest| bucket_url_of(&request.status.trace_path) == Some(bucket.url());
    loop {
        // Before the listing, so that an upload that ends meanwhile is not taken for lost.
        let uploaded: Vec<_> =
            requests.state_filter(is_uploaded).iter().filter_map(|request| request.uid()).collect();
        match sweep(&bucket, retention).await {
            Ok(left) => {
                *expired.0.lock() = Some(uploaded.into_iter().filter(|uid| !left.contains(uid)).collect());
            }
            Err(error) => tracing::warn!(%error, "cannot expire the bucket's traces; trying again later"),
        }
        tokio::time::sleep(interval).await;
    }
}

/// Erases the folders that are too old or too many, and gives the uids of the requests that are left.
async fn sweep(bucket: &Bucket, retention: Retention) -> Result<HashSet<String>, BucketError> {
    let mut folders = list_folders(bucket, "", drop).await?;
    folders.retain(|folder| folder.info.is_some());
    folders.sort_by_key(|folder| folder.last_upload);
    let (mut automatic, mut peoples): (Vec<_>, Vec<_>) =
        folders.into_iter().partition(|folder| is_automatic(&folder.name));
    let sizes = |folders: &[BucketFolder]| -> Vec<_> {
        folders.iter().map(|folder| (folder.last_upload, folder.bytes)).collect()
    };
    let (excess, automatic_excess) =
        retention.excess_of_both(&sizes(&peoples), &sizes(&automatic), Timestamp::now());
    let left = [peoples.split_off(excess), automatic.split_off(automatic_excess)].concat();
    for folder in automatic.into_iter().chain(peoples) {
        erase(bucket, &folder.path()).await?;
        tracing::info!(folder = folder.path(), "expired");
    }
    Ok(left.into_iter().map(|folder| folder.request_uid).collect())
}
