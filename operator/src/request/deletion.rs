//! Cleans up after a request that was deleted.

use std::sync::Arc;

use gputrace_protocol::calls::Withdraw;
use gputrace_protocol::{RequestRef, Withdrawal};
use jiff::Timestamp;
use kube::ResourceExt;

use super::context::Context;
use super::life;
use super::session::Session;
use crate::agents::Agents;
use crate::cached_request::CachedRequest;
use crate::policy::OnDelete;
use crate::results;

/// Withdraws the request from its agents, and erases its traces if the policy says so.
/// An agent that cannot be reached now is told when it is back: see `orphans`.
pub async fn clean_up(context: &Context, deleted: &CachedRequest) {
    let session = forget(context, deleted);
    let is_stepping = session.as_ref().is_some_and(|session| session.stepping.try_lock().is_err());
    withdraw(context, deleted, session.as_deref()).await;
    if let Some(session) = session.filter(|_| is_stepping) {
        // An order may have been on its way. An agent of release 1 takes one even after a withdrawal.
        let _step_has_ended = session.stepping.lock().await;
        withdraw(context, deleted, Some(&session)).await;
    }

    let request = RequestRef::of(&deleted.metadata);
    if let (OnDelete::EraseTraces, Some(bucket)) = (context.uses.on_delete, &context.uses.files.bucket)
        && let Err(error) =
            results::erase(bucket, &format!("{}/{}", request.namespace, request.folder())).await
    {
        tracing::warn!(%error, request = request.name, "cannot erase the request's traces from the bucket");
    }
}

/// Drops all that the controller keeps of a request, and gives its session.
pub fn forget(context: &Context, deleted: &CachedRequest) -> Option<Arc<Session>> {
    let uid = deleted.uid().unwrap_or_default();
    context.claims.lock().release(&uid, Timestamp::now());
    context.queue.lock().leave_place(&uid);
    context.wake_next_in_line(&deleted.metadata);
    context.sessions.close(&uid)
}

async fn withdraw(context: &Context, deleted: &CachedRequest, session: Option<&Session>) {
    let (mut nodes, cause) = life::withdrawal_of_deleted(&deleted.status, context.uses.on_delete);
    let is_open = !deleted.status.phase.is_finished();
    if deleted.status.manifest.is_some() && (is_open || context.uses.on_delete == OnDelete::EraseTraces) {
        // Its status does not name its nodes.
        nodes.extend(context.uses.agents.nodes().names());
    }
    nodes.extend(session.into_iter().flat_map(|session| session.subscription.lock().nodes()));
    let withdrawal = Withdrawal { request: RequestRef::of(&deleted.metadata), cause };
    context.uses.agents.call_all::<Withdraw>(nodes, withdrawal, Agents::FAN_OUT_TIMEOUT).await;
}
