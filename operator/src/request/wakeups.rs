//! The requests that are due for a step.

use std::collections::HashSet;
use std::sync::Arc;

use futures::{Stream, StreamExt, stream};
use kube::runtime::reflector::ObjectRef;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::cached_request::CachedRequest;

/// A queue that holds each request once, however often it is woken, and so cannot outgrow the requests.
#[derive(Clone, Default)]
pub struct Wakeups(Arc<Shared>);

#[derive(Default)]
struct Shared {
    due: Mutex<HashSet<ObjectRef<CachedRequest>>>,
    added: Notify,
}

impl Wakeups {
    pub fn wake(&self, request: &CachedRequest) {
        self.wake_by_name(ObjectRef::from_obj(request));
    }

    pub fn wake_by_name(&self, request: ObjectRef<CachedRequest>) {
        self.0.due.lock().insert(request);
        self.0.added.notify_one();
    }

    /// Gives each woken request. Only one stream may be read at a time.
    pub fn into_stream(self) -> impl Stream<Item = ObjectRef<CachedRequest>> {
        let batches = stream::unfold(self.0, async |shared| {
            shared.added.notified().await;
            let due = std::mem::take(&mut *shared.due.lock());
            Some((stream::iter(due), shared))
        });
        batches.flatten()
    }
}
