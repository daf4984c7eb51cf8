//! Watches of the API server that never end, and objects that are kept as they should be.

use std::fmt::Debug;
use std::time::Duration;

use backon::BackoffBuilder;
use futures::{Stream, StreamExt, future};
use kube::runtime::WatchStreamExt;
use kube::runtime::reflector::{self, Store};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tokio::sync::watch::Receiver;

use crate::retry::{backoff, retry};
use crate::tasks::spawn_or_exit;

/// The pause after a watch fails, before its jitter. kube's own backoff grows to a minute, which is
/// too long for the requests that wait on these watches.
const WATCH_RETRY_PAUSE: Duration = Duration::from_millis(1500);
/// The API server ends each watch after this long, and it is resumed. kube gives up on a silent connection only
/// a little later, so this is also how long a failover that closes no connection can go unnoticed.
const WATCH_SECONDS: u32 = 60;
/// The pause before a stale object is written again. Without it, two programs that claim one name
/// would flood the API server.
const REPUBLISH_PAUSE: Duration = Duration::from_secs(2);

/// The changes of some objects, less their managed fields. Errors are logged and outlived.
pub fn watch<K>(api: Api<K>, config: watcher::Config) -> impl Stream<Item = Event<K>> + Send
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
{
    watcher::watcher(api, config.timeout(WATCH_SECONDS))
        .modify(|object| object.meta_mut().managed_fields = None)
        .filter_map(async |event| {
            if let Err(error) = &event {
                tracing::warn!(kind = %K::kind(&()), %error, "cannot watch");
                let pause = backoff(WATCH_RETRY_PAUSE, WATCH_RETRY_PAUSE).build().next();
                tokio::time::sleep(pause.unwrap_or(WATCH_RETRY_PAUSE)).await;
            }
            event.ok()
        })
}

/// A copy of the watched objects, kept up in the background. `changed` sees each event after the copy does.
pub fn cache<K>(
    events: impl Stream<Item = Event<K>> + Send + 'static,
    mut changed: impl FnMut(&Event<K>) + Send + 'static,
) -> Store<K>
where
    K: Resource<DynamicType = ()> + Clone + Send + Sync + 'static,
{
    let (store, mut writer) = reflector::store();
    spawn_or_exit(
        "a watch",
        events.for_each(move |event| {
            writer.apply_watcher_event(&event);
            changed(&event);
            future::ready(())
        }),
    );
    store
}

/// Calls `publish` until it succeeds, and then in the background whenever `wanted` changes, or the
/// object is gone or not current.
pub async fn keep_published<K, T, F>(
    api: Api<K>,
    name: String,
    mut wanted: Receiver<T>,
    is_current: fn(&K, &T) -> bool,
    publish: impl Fn(T) -> F + Send + Sync + 'static,
) where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + Sync + 'static,
    T: Clone + Send + Sync + 'static,
    F: Future<Output = kube::Result<()>> + Send,
{
    publish_latest::<K, T, F>(&mut wanted, &publish).await;
    spawn_or_exit("a publisher", async move {
        let mut events =
            watch(api, watcher::Config::default().fields(&format!("metadata.name={name}"))).boxed();
        let mut listed = false;
        loop {
            let event = tokio::select! {
                event = events.next() => event,
                Ok(()) = wanted.changed() => {
                    publish_latest::<K, T, F>(&mut wanted, &publish).await;
                    continue;
                }
            };
            let stale = match event {
                None => return,
                Some(Event::Init) => {
                    listed = false;
                    false
                }
                Some(Event::InitApply(object) | Event::Apply(object)) => {
                    listed = true;
                    !is_current(&object, &wanted.borrow())
                }
                Some(Event::InitDone) => !listed,
                Some(Event::Delete(_)) => true,
            };
            if stale {
                tokio::time::sleep(REPUBLISH_PAUSE).await;
                publish_latest::<K, T, F>(&mut wanted, &publish).await;
            }
        }
    });
}

/// Publishes the latest wanted value, and tries until that succeeds.
async fn publish_latest<K: Resource<DynamicType = ()>, T: Clone, F: Future<Output = kube::Result<()>>>(
    wanted: &mut Receiver<T>,
    publish: &impl Fn(T) -> F,
) {
    let complaint = format!("cannot publish a {}; are the CRDs and the RBAC installed?", K::kind(&()));
    retry(&complaint, || publish(wanted.borrow_and_update().clone())).await;
}
