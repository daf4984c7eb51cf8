//! Passes a file on to a user, a chunk at a time.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::channel::mpsc;
use futures::{SinkExt, StreamExt};
use gputrace_api::agent::Fetch;
use gputrace_service::Download;
use http::StatusCode;
use http::header::{ACCEPT_RANGES, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE};
use parking_lot::Mutex;
use tokio::time::timeout;
use warp::Reply;
use warp::reply::{self, Response};

use super::Refusal;
use crate::agents::FileSize;
use crate::results::Files;

/// Each holds under a megabyte.
const MAX_DOWNLOADS: usize = 48;
const MAX_PER_NAMESPACE: usize = 16;
/// A download that moves no byte for this long gives up its place.
const STALL: Duration = Duration::from_mins(1);

/// How many run in each namespace.
#[derive(Clone, Default)]
pub struct Downloads(Arc<Mutex<HashMap<String, usize>>>);

struct Place(Downloads, String);

impl Drop for Place {
    fn drop(&mut self) {
        self.0.0.lock().retain(|namespace, count| {
            *count -= usize::from(*namespace == self.1);
            *count > 0
        });
    }
}

impl Downloads {
    fn admit(&self, namespace: &str) -> Result<Place, Refusal> {
        let mut running = self.0.lock();
        if running.values().sum::<usize>() >= MAX_DOWNLOADS {
            return Err(Refusal::busy(MAX_DOWNLOADS, "downloads"));
        }
        let count = running.entry(namespace.to_owned()).or_default();
        if *count >= MAX_PER_NAMESPACE {
            return Err(Refusal::busy(MAX_PER_NAMESPACE, "downloads of one namespace"));
        }
        *count += 1;
        Ok(Place(self.clone(), namespace.to_owned()))
    }

    pub async fn serve(
        &self,
        files: &Files,
        node: &str,
        fetch: Fetch,
        ticket: &str,
    ) -> Result<Response, Refusal> {
        let (place, offset) = (self.admit(&fetch.key.namespace)?, fetch.offset);
        let Download { length, mut bytes } =
            files.open(node, &fetch, FileSize::Large).await?.ok_or_else(|| {
                let message =
                    "The file has expired, or went with its node: see the request's status.storage.";
                Refusal(StatusCode::GONE, message.into())
            })?;
        if offset > 0 && length == 0 {
            return Err(Refusal(
                StatusCode::RANGE_NOT_SATISFIABLE,
                "The range begins past the file's end.".into(),
            ));
        }
        tracing::info!(ticket, file = %fetch.key, offset, bytes = length, "download");

        let (mut sender, chunks) = mpsc::channel(0);
        tokio::spawn(async move {
            while let Ok(Some(chunk)) = timeout(STALL, bytes.next()).await
                && matches!(timeout(STALL, sender.send(chunk)).await, Ok(Ok(())))
            {}
            drop(place);
        });
        let body = reply::with_header(reply::stream(chunks), CONTENT_TYPE, "application/octet-stream");
        let body =
            reply::with_header(reply::with_header(body, ACCEPT_RANGES, "bytes"), CONTENT_LENGTH, length);
        if offset == 0 {
            return Ok(body.into_response());
        }
        let end = offset.saturating_add(length);
        let body = reply::with_header(body, CONTENT_RANGE, format!("bytes {offset}-{}/{end}", end - 1));
        Ok(reply::with_status(body, StatusCode::PARTIAL_CONTENT).into_response())
    }
}

pub fn offset(range: Option<&str>) -> Result<u64, Refusal> {
    let parse = |range: &str| range.strip_prefix("bytes=")?.strip_suffix('-')?.parse().ok();
    range.map_or(Some(0), parse).ok_or_else(|| Refusal::bad("The only range that is served is bytes=N-"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_namespace_cannot_take_every_place_and_an_ended_download_frees_its_own() {
        let downloads = Downloads::default();
        let take_all = |namespace| std::iter::from_fn(|| downloads.admit(namespace).ok()).collect::<Vec<_>>();
        let mut places = ["a", "b", "c", "d"].map(take_all);
        assert_eq!(places.each_ref().map(Vec::len), [16, 16, 16, 0]);
        places[0].pop();
        assert_eq!(take_all("d").len(), 1);
    }
}
