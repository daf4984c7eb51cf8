//! The watch of all requests: a cache of them, and a stream of their changes.

use std::sync::Arc;

use futures::channel::mpsc;
use futures::{SinkExt, StreamExt};
use gputrace_protocol::RequestRef;
use gputrace_service::Tasks;
use kube::runtime::reflector::store::Writer;
use kube::runtime::reflector::{self, Store};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client};

use crate::cached_request::{CachedRequest, find_cached};

/// Few, since each request may be a megabyte.
const REQUESTS_PER_PAGE: u32 = 20;
/// With this many changes unread, the watch waits for its reader.
const MAX_UNREAD_CHANGES: usize = 1024;

/// A change that the cache already shows.
#[derive(Clone, Debug)]
pub enum Change {
    Applied(Arc<CachedRequest>),
    /// It is one of all the requests, which the watch has listed at its start or after a break.
    Listed(Arc<CachedRequest>),
    /// With the request as it was last seen.
    Deleted(Arc<CachedRequest>),
}

pub struct RequestWatch {
    requests: Store<CachedRequest>,
    pub(super) changes: mpsc::Receiver<Change>,
}

impl RequestWatch {
    /// Returns once every request is in the cache.
    pub async fn start(client: &Client, tasks: &mut Tasks) -> anyhow::Result<Self> {
        let (requests, mut writer) = reflector::store();
        let (mut sender, changes) = mpsc::channel(MAX_UNREAD_CHANGES);
        let config = watcher::Config::default().page_size(REQUESTS_PER_PAGE);
        let mut events = gputrace_service::watch(Api::all(client.clone()), config).boxed();
        tasks.spawn("the watch of requests", async move {
            while let Some(event) = events.next().await {
                for change in apply(&mut writer, event) {
                    if sender.send(change).await.is_err() {
                        return;
                    }
                }
            }
        });
        requests.wait_until_ready().await?;
        Ok(Self { requests, changes })
    }

    pub fn requests(&self) -> Store<CachedRequest> {
        self.requests.clone()
    }
}

/// Applies an event to the cache, and gives the changes that it stands for.
///
/// A watch that broke lists all requests again, and has no event for one that was deleted meanwhile.
fn apply(writer: &mut Writer<CachedRequest>, event: Event<CachedRequest>) -> Vec<Change> {
    let requests = writer.as_reader();
    let before = if matches!(event, Event::InitDone) { requests.state() } else { Vec::new() };
    writer.apply_watcher_event(&event);
    match event {
        Event::Apply(request) => vec![Change::Applied(Arc::new(request))],
        Event::Delete(request) => vec![Change::Deleted(Arc::new(request))],
        Event::Init | Event::InitApply(_) => Vec::new(),
        Event::InitDone => {
            let deleted = before
                .into_iter()
                .filter(|old| find_cached(&requests, &RequestRef::of(&old.metadata)).is_none())
                .map(Change::Deleted);
            deleted.chain(requests.state().into_iter().map(Change::Listed)).collect()
        }
    }
}

#[cfg(test)]
mod tests {
    use kube::ResourceExt;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_request_that_was_deleted_or_made_again_during_a_relist_counts_as_deleted() {
        let mut writer = Writer::default();
        let mut list = |requests: &[(&str, &str)]| {
            let listed = requests.iter().map(|(name, uid)| {
                let request = json!({"metadata": {"namespace": "team", "name": name, "uid": uid}});
                Event::InitApply(serde_json::from_value(request).unwrap())
            });
            let events = [Event::Init].into_iter().chain(listed).chain([Event::InitDone]);
            let describe = |change| match change {
                Change::Applied(request) | Change::Listed(request) => {
                    format!("kept {}", request.uid().unwrap())
                }
                Change::Deleted(request) => format!("deleted {}", request.uid().unwrap()),
            };
            let mut changes: Vec<_> =
                events.flat_map(|event| apply(&mut writer, event)).map(describe).collect();
            changes.sort();
            changes
        };
        assert_eq!(list(&[("a", "1"), ("b", "2"), ("c", "3")]), ["kept 1", "kept 2", "kept 3"]);
        assert_eq!(list(&[("a", "1"), ("c", "4")]), ["deleted 2", "deleted 3", "kept 1", "kept 4"]);
    }
}
