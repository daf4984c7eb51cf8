//! Withdraws the orders whose requests ended while their agent could not be told: no operator ran,
//! or the node was cut off.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use gputrace_protocol::calls::{ListOpenOrders, Withdraw};
use gputrace_protocol::{RequestRef, Withdrawal};
use kube::Api;
use tokio::time::{sleep, timeout};

use super::context::Context;
use super::life;
use crate::agents::{Agents, Reviews};
use crate::cached_request::CachedRequest;
use crate::cached_request::find_cached;

/// How often to look for agents that may have missed a withdrawal. Only those are asked.
const SEARCH_INTERVAL: Duration = Duration::from_secs(1);

pub async fn withdraw_orphans(context: Arc<Context>) {
    let mut reviews = Reviews::default();
    loop {
        let attempts = stream::iter(reviews.due(&context.uses.agents)).map(|review| {
            let context = &context;
            async move { (timeout(Agents::FAN_OUT_TIMEOUT, withdraw_on(context, &review.node)).await, review) }
        });
        for (outcome, review) in attempts.buffer_unordered(Agents::CALLED_AT_ONCE).collect::<Vec<_>>().await {
            match outcome.map_err(anyhow::Error::from).flatten() {
                Ok(()) => reviews.note_done(review),
                Err(error) => {
                    tracing::debug!(node = review.node, %error, "cannot review the node's open orders; trying again");
                }
            }
        }
        sleep(SEARCH_INTERVAL).await;
    }
}

async fn withdraw_on(context: &Context, node: &str) -> anyhow::Result<()> {
    let uses = &context.uses;
    for request in uses.agents.call::<ListOpenOrders>(node, &()).await?.answer {
        let current = find(context, &request).await?;
        if let Some(cause) = life::withdrawal_of_orphan(current.as_deref(), &uses.policy, uses.on_delete) {
            tracing::info!(
                node,
                namespace = request.namespace,
                request = request.name,
                ?cause,
                "withdrawing an order"
            );
            uses.agents.call::<Withdraw>(node, &Withdrawal { request, cause }).await?;
        }
    }
    Ok(())
}

/// Gives the request, or `None` if it is deleted. Only the API server can say that: the cache may
/// not have a new request yet.
async fn find(context: &Context, request: &RequestRef) -> kube::Result<Option<Arc<CachedRequest>>> {
    if let Some(cached) = find_cached(&context.requests, request) {
        return Ok(Some(cached));
    }
    let api = Api::<CachedRequest>::namespaced(context.uses.client.clone(), &request.namespace);
    let of_that_name = api.get_opt(&request.name).await?;
    Ok(of_that_name.filter(|found| found.metadata.uid.as_ref() == Some(&request.uid)).map(Arc::new))
}
