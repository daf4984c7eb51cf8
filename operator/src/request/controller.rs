//! Decides when a request takes a step: at its changes, at its agents' events, and at its own timers.

use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt, future, stream};
use gputrace_protocol::RequestRef;
use gputrace_service::Tasks;
use kube::ResourceExt;
use kube::runtime::Controller;
use kube::runtime::controller::{Action, Config};
use kube::runtime::watcher;
use tokio_util::task::AbortOnDropHandle;

use super::context::{Context, Dependencies};
use super::watch::{Change, RequestWatch};
use super::{deletion, orphans, queue, shell, status};
use crate::cached_request::{CachedRequest, find_cached};

const STEPS_AT_ONCE: u16 = 64;
/// The longest that a step may take. kube's client has no timeout of its own.
const RECONCILE_TIMEOUT: Duration = Duration::from_mins(1);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(2);
/// After a conflict, the change that caused it wakes the request. This is in case it came first.
const PAUSE_AFTER_CONFLICT: Duration = Duration::from_millis(200);
/// How often to look for requests whose traces have expired or gone.
const STORAGE_REVIEW_INTERVAL: Duration = Duration::from_secs(5);

/// Starts the controller's tasks.
pub fn start(dependencies: Dependencies, watch: RequestWatch, tasks: &mut Tasks) {
    let context = Arc::new(Context::new(dependencies, watch.requests()));
    tasks.spawn("the reader of requests' changes", read_changes(Arc::clone(&context), watch.changes));
    tasks.spawn("the review of storage", review_storage(Arc::clone(&context)));
    tasks.spawn("the search for orphaned orders", orphans::withdraw_orphans(Arc::clone(&context)));

    // Every step begins with a wakeup, so the controller needs no stream of its own.
    let no_changes = stream::pending::<Result<CachedRequest, watcher::Error>>();
    let controller = Controller::for_stream(no_changes, context.requests.clone())
        .with_config(Config::default().concurrency(STEPS_AT_ONCE))
        .reconcile_on(context.wakeups.clone().into_stream())
        .run(reconcile, |request, error, context| after_error(&request, error, &context), context);
    tasks.spawn("the request controller", controller.for_each(|_| future::ready(())));
}

/// A deleted request takes no step, and it has no finalizer, which could hang after an uninstall.
async fn read_changes(context: Arc<Context>, changes: impl Stream<Item = Change>) {
    let context = &context;
    // No limit: a deletion that waits for a slow agent must not hold up other requests' changes.
    let handle = |change| async move {
        match change {
            Change::Applied(request) => {
                context.wakeups.wake(&request);
                if queue::stands_aside(&request) {
                    context.wake_next_in_line(&request.metadata);
                }
            }
            Change::Listed(request) => context.wakeups.wake(&request),
            Change::Deleted(request) => deletion::clean_up(context, &request).await,
        }
    };
    changes.for_each_concurrent(None, handle).await;
}

async fn review_storage(context: Arc<Context>) {
    loop {
        tokio::time::sleep(STORAGE_REVIEW_INTERVAL).await;
        for request in context.requests.state().iter().filter(|request| has_stale_storage(&context, request))
        {
            context.wakeups.wake(request);
        }
    }
}

fn has_stale_storage(context: &Context, request: &CachedRequest) -> bool {
    let (reference, status) = (RequestRef::of(&request.metadata), &request.status);
    status.phase.is_finished()
        && status.manifest.is_none()
        && context.uses.storage.of(&reference, &status.trace_path, &status.nodes, status.storage.as_ref())
            != status.storage
}

/// Whether the cache alone shows that a step would change nothing.
fn is_done(context: &Context, request: &CachedRequest) -> bool {
    request.status.phase.is_finished()
        && !request.status.batched
        && request.spec.ttl_seconds_after_finished.is_none()
        && !status::mentions_recording(&request.status.message)
        && !has_stale_storage(context, request)
}

async fn reconcile(cached: Arc<CachedRequest>, context: Arc<Context>) -> kube::Result<Action> {
    let request = RequestRef::of(&cached.metadata);
    if cached.metadata.generation == Some(cached.status.observed_generation) {
        match context.sessions.get(&request.uid).map(|session| session.write_throttle()) {
            None if is_done(&context, &cached) => return Ok(Action::await_change()),
            Some(Some(remaining)) => return Ok(Action::requeue(remaining)),
            None | Some(None) => {}
        }
    }
    let session = context.sessions.open(&request);
    let step = {
        let (context, session, request) = (Arc::clone(&context), Arc::clone(&session), request.clone());
        async move { tokio::time::timeout(RECONCILE_TIMEOUT, shell::step(&context, &session, &request)).await }
    };
    // In a task of its own, so that the work of a large request keeps no other from its turn.
    let step = AbortOnDropHandle::new(tokio::spawn(step)).await;
    let step = step.unwrap_or_else(|error| std::panic::resume_unwind(Box::new(error)));
    if find_cached(&context.requests, &request).is_none() {
        // It was deleted during the step, which may have taken a place or a claim after the clean-up.
        deletion::forget(&context, &cached);
    } else if session.is_spent() {
        context.sessions.close(&request.uid);
    }
    let pause = step.map_err(|elapsed| kube::Error::Service(elapsed.into()))??;
    Ok(pause.map_or_else(Action::await_change, Action::requeue))
}

fn after_error(request: &CachedRequest, error: &kube::Error, context: &Context) -> Action {
    if matches!(error, kube::Error::Api(refusal) if refusal.is_conflict()) {
        return Action::requeue(PAUSE_AFTER_CONFLICT);
    }
    tracing::warn!(%error, request = request.name_any(), "a step failed; trying again");
    context.uses.metrics.reconcile_errors.inc();
    Action::requeue(PAUSE_AFTER_ERROR)
}
