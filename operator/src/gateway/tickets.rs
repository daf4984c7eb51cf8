//! Checks a caller's ticket, and deletes expired ones.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use backon::{ConstantBuilder, Retryable};
use gputrace_api::GpuTraceTicket;
use gputrace_api::ticket::HEADER;
use http::StatusCode;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use kube::api::{DeleteParams, Preconditions};
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::refusal::Refusal;
use crate::results::NamespaceIdentity;

/// The wait for a ticket that was made just now to reach the cache. Asking the API server instead
/// would let any pod make the operator flood it.
const ARRIVAL_PAUSES: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(20)).with_max_times(50);
const NAMESPACE_READS_AT_ONCE: usize = 16;
const NAMESPACE_READ_TIMEOUT: Duration = Duration::from_secs(10);
const SWEEP_INTERVAL: Duration = Duration::from_mins(1);

pub struct Tickets {
    client: Client,
    cache: Store<GpuTraceTicket>,
    namespace_reads: Semaphore,
}

/// A caller whose ticket holds.
pub struct Caller {
    pub namespace: NamespaceIdentity,
    /// The ticket's name and uid, for the log.
    pub ticket: String,
}

impl Tickets {
    pub fn watch(client: &Client) -> Self {
        let changes = gputrace_service::watch(Api::all(client.clone()), watcher::Config::default());
        let cache = gputrace_service::cache(changes, |_| {});
        Self { client: client.clone(), cache, namespace_reads: Semaphore::new(NAMESPACE_READS_AT_ONCE) }
    }

    /// Checks that the header has a ticket of the namespace which has this name now.
    pub async fn check(&self, namespace: &str, header: Option<&str>) -> Result<Caller, Refusal> {
        // Not 401, which tells a Kubernetes client that its own credentials are wrong.
        let refuse = |cause: &str| {
            Refusal::new(
                StatusCode::FORBIDDEN,
                format!("{cause}. `kubectl gputrace` makes a ticket for you."),
            )
        };
        let unknown = || refuse("The namespace has no such ticket");
        let (name, token) = header
            .and_then(|header| header.split_once(':'))
            .ok_or_else(|| refuse(&format!("The call has no header {HEADER}: NAME:TOKEN")))?;
        let find = || std::future::ready(self.cache.get(&ObjectRef::new(name).within(namespace)).ok_or(()));
        let ticket = find
            .retry(ARRIVAL_PAUSES)
            .await
            .ok()
            .filter(|ticket| ticket.is_for(token))
            .ok_or_else(unknown)?;
        if ticket.has_expired(Timestamp::now()) {
            return Err(refuse("The ticket has expired"));
        }
        let namespace = self.read_namespace(namespace).await?;
        let namespace =
            namespace.filter(|namespace| namespace.has_made(&ticket.metadata)).ok_or_else(unknown)?;
        Ok(Caller { namespace, ticket: format!("{name} ({})", ticket.uid().unwrap_or_default()) })
    }

    /// Asks the API server, since a cache could still show an earlier namespace of this name.
    async fn read_namespace(&self, name: &str) -> anyhow::Result<Option<NamespaceIdentity>> {
        let read = async {
            let _permit = self.namespace_reads.acquire().await?;
            anyhow::Ok(Api::<Namespace>::all(self.client.clone()).get_opt(name).await?)
        };
        let namespace =
            timeout(NAMESPACE_READ_TIMEOUT, read).await.context("it did not answer in time").flatten();
        let namespace = namespace.context("The operator cannot read the namespace from the API server")?;
        Ok(namespace.and_then(|namespace| NamespaceIdentity::of(namespace.metadata)))
    }

    /// Deletes the tickets that have expired, again and again.
    pub async fn delete_expired(self: Arc<Self>) {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            for ticket in self.cache.state_filter(|ticket| ticket.has_expired(Timestamp::now())) {
                let api = Api::<GpuTraceTicket>::namespaced(
                    self.client.clone(),
                    &ticket.namespace().unwrap_or_default(),
                );
                let this_one = Preconditions { uid: ticket.uid(), resource_version: None };
                if let Err(error) =
                    api.delete(&ticket.name_any(), &DeleteParams::default().preconditions(this_one)).await
                {
                    tracing::debug!(%error, "cannot delete an expired ticket");
                }
            }
        }
    }
}
