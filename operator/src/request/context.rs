//! What the request controller uses, and what it keeps in memory.

use std::sync::Arc;

use gputrace_api::Mode;
use gputrace_protocol::storage::is_automatic;
use kube::Client;
use kube::core::ObjectMeta;
use kube::runtime::reflector::Store;
use parking_lot::Mutex;

use super::claims::ProcessClaims;
use super::queue::Queue;
use super::session::Sessions;
use super::wakeups::Wakeups;
use crate::agents::Agents;
use crate::cached_request::CachedRequest;
use crate::events::Events;
use crate::metrics::RequestMetrics;
use crate::namespaces::Namespaces;
use crate::policy::{OnDelete, Policy};
use crate::results::{Files, StorageStatuses};
use crate::target::Resolver;

/// The parts of the operator that the request controller uses.
pub struct Dependencies {
    pub client: Client,
    pub policy: Policy,
    pub on_delete: OnDelete,
    pub agents: Arc<Agents>,
    pub resolver: Arc<Resolver>,
    pub namespaces: Namespaces,
    pub files: Files,
    pub storage: StorageStatuses,
    pub metrics: RequestMetrics,
    pub events: Events,
}

/// Nothing in it needs to outlive the operator: a new leader builds it again from the requests.
pub struct Context {
    pub uses: Dependencies,
    pub requests: Store<CachedRequest>,
    pub wakeups: Wakeups,
    pub sessions: Sessions,
    pub queue: Mutex<Queue>,
    pub claims: Mutex<ProcessClaims>,
    /// Held while a large request is analyzed, or a finished one's lists are read. Each takes tens of megabytes.
    pub large_work: tokio::sync::Mutex<()>,
}

impl Context {
    pub fn new(uses: Dependencies, requests: Store<CachedRequest>) -> Self {
        let wakeups = Wakeups::default();
        Self {
            queue: Mutex::new(Queue::new(uses.policy.max_active_per_namespace.into())),
            sessions: Sessions::new(wakeups.clone()),
            claims: Mutex::default(),
            large_work: tokio::sync::Mutex::default(),
            uses,
            requests,
            wakeups,
        }
    }

    /// The cached requests of this one's namespace, in one mode. Each mode has its own places, so that
    /// no inspection waits behind a stuck trace. So have the requests of triggers, so that no person waits behind them.
    pub fn neighbours(&self, request: &ObjectMeta, mode: Mode) -> Vec<Arc<CachedRequest>> {
        let is_of_trigger = |request: &ObjectMeta| request.name.as_deref().is_some_and(is_automatic);
        self.requests.state_filter(|other| {
            other.metadata.namespace == request.namespace
                && other.spec.mode == mode
                && is_of_trigger(&other.metadata) == is_of_trigger(request)
        })
    }

    /// Wakes the queued requests of this one's namespace for which there is a place.
    pub fn wake_next_in_line(&self, request: &ObjectMeta) {
        for neighbours in [Mode::Trace, Mode::Inspect].map(|mode| self.neighbours(request, mode)) {
            for next in self.queue.lock().next_in_line(&neighbours, request) {
                self.wakeups.wake(next);
            }
        }
    }
}
