//! Passes a file on to a user, a chunk at a time, within the limits on downloads.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::channel::mpsc;
use futures::{SinkExt, StreamExt};
use gputrace_service::Download;
use http::StatusCode;
use http::header::{ACCEPT_RANGES, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use warp::Reply;
use warp::reply::{self, Response};

use super::refusal::Refusal;

/// Each holds under a megabyte.
const MAX_DOWNLOADS: usize = 48;
const MAX_PER_NAMESPACE: usize = 16;
/// A download that moves no byte for this long is ended.
const STALL_TIMEOUT: Duration = Duration::from_mins(1);

pub struct DownloadLimits {
    all: Arc<Semaphore>,
    /// A namespace's semaphore lives as long as one of its permits.
    by_namespace: Mutex<HashMap<String, Weak<Semaphore>>>,
}

/// The right to run one download, which ends when this is dropped.
pub struct DownloadPermit {
    _of_all: OwnedSemaphorePermit,
    _of_namespace: OwnedSemaphorePermit,
}

impl DownloadLimits {
    pub fn new() -> Self {
        Self { all: Arc::new(Semaphore::new(MAX_DOWNLOADS)), by_namespace: Mutex::default() }
    }

    /// Gives a permit, or refuses at once.
    pub fn admit(&self, namespace: &str) -> Result<DownloadPermit, Refusal> {
        let of_all = Arc::clone(&self.all)
            .try_acquire_owned()
            .map_err(|_| Refusal::busy(MAX_DOWNLOADS, "downloads"))?;
        let mut by_namespace = self.by_namespace.lock();
        by_namespace.retain(|_, semaphore| semaphore.strong_count() > 0);
        let semaphore = by_namespace.get(namespace).and_then(Weak::upgrade);
        let semaphore = semaphore.unwrap_or_else(|| Arc::new(Semaphore::new(MAX_PER_NAMESPACE)));
        by_namespace.insert(namespace.to_owned(), Arc::downgrade(&semaphore));
        let of_namespace = semaphore
            .try_acquire_owned()
            .map_err(|_| Refusal::busy(MAX_PER_NAMESPACE, "downloads of one namespace"))?;
        Ok(DownloadPermit { _of_all: of_all, _of_namespace: of_namespace })
    }
}

/// Streams a file that was opened at `offset`, and holds the permit until it ends or stalls.
pub fn respond(download: Download, offset: u64, permit: DownloadPermit) -> Result<Response, Refusal> {
    let Download { length, mut bytes } = download;
    if offset > 0 && length == 0 {
        return Err(Refusal::new(StatusCode::RANGE_NOT_SATISFIABLE, "The range begins past the file's end."));
    }
    let (mut sender, chunks) = mpsc::channel(0);
    tokio::spawn(async move {
        while let Ok(Some(chunk)) = timeout(STALL_TIMEOUT, bytes.next()).await
            && matches!(timeout(STALL_TIMEOUT, sender.send(chunk)).await, Ok(Ok(())))
        {}
        drop(permit);
    });
    let body = reply::with_header(reply::stream(chunks), CONTENT_TYPE, "application/octet-stream");
    let body = reply::with_header(reply::with_header(body, ACCEPT_RANGES, "bytes"), CONTENT_LENGTH, length);
    if offset == 0 {
        return Ok(body.into_response());
    }
    let end = offset.saturating_add(length);
    let body = reply::with_header(body, CONTENT_RANGE, format!("bytes {offset}-{}/{end}", end - 1));
    Ok(reply::with_status(body, StatusCode::PARTIAL_CONTENT).into_response())
}

/// Reads the offset from a `Range` header. With no header it is 0.
pub fn parse_range(range: Option<&str>) -> Result<u64, Refusal> {
    let parse = |range: &str| range.strip_prefix("bytes=")?.strip_suffix('-')?.parse().ok();
    range
        .map_or(Some(0), parse)
        .ok_or_else(|| Refusal::bad_request("The only range that is served is bytes=N-"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_namespace_cannot_take_every_permit_and_an_ended_download_frees_its_own() {
        let limits = DownloadLimits::new();
        let take_all = |namespace| std::iter::from_fn(|| limits.admit(namespace).ok()).collect::<Vec<_>>();
        let mut permits = ["a", "b", "c", "d"].map(take_all);
        assert_eq!(permits.each_ref().map(Vec::len), [16, 16, 16, 0]);
        permits[0].pop();
        assert_eq!(take_all("d").len(), 1);
    }
}
