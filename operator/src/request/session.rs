//! What the leader remembers of a request from one step to the next.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gputrace_api::manifest::{Packed, Page};
use gputrace_protocol::RequestRef;
use kube::runtime::reflector::ObjectRef;
use parking_lot::Mutex;

use super::life::Stage;
use super::wakeups::Wakeups;
use crate::agents::Subscription;

/// The least time between two steps of a batched request whose entries are not all in. Each step
/// writes the whole list.
const BATCH_WRITE_INTERVAL: Duration = Duration::from_secs(3);

/// It may be lost at any moment, which costs only some calls. Dropping it unsubscribes from the agents.
pub struct Session {
    /// The stage in which the last step left the request, if that step succeeded.
    pub stage: Mutex<Option<Stage>>,
    /// Likewise for a request with a manifest, until it has finished and all this is stored.
    pub unlisted: Mutex<Option<Unlisted>>,
    pub subscription: Mutex<Subscription>,
    /// Held during a step.
    pub stepping: tokio::sync::Mutex<()>,
    /// When the request, batched and not finished or with a manifest, last took a step.
    pub last_batched_step: Mutex<Option<Instant>>,
}

/// What a large request has beside its status.
#[derive(Default)]
pub struct Unlisted {
    pub lists: Page,
    /// Until it is stored.
    pub report: Option<Packed>,
}

impl Session {
    /// How long the next step should be put off, so that more entries share its write.
    pub fn write_throttle(&self) -> Option<Duration> {
        let remaining = BATCH_WRITE_INTERVAL.checked_sub(self.last_batched_step.lock().as_ref()?.elapsed());
        remaining.filter(|_| self.subscription.lock().has_busy_entries())
    }

    /// Whether the request has finished, and expects nothing more of any agent.
    pub fn is_spent(&self) -> bool {
        matches!(*self.stage.lock(), Some(Stage::Finished))
            && self.unlisted.lock().is_none()
            && self.subscription.lock().nodes().is_empty()
    }
}

pub struct Sessions {
    by_uid: Mutex<HashMap<String, Arc<Session>>>,
    wakeups: Wakeups,
}

impl Sessions {
    pub fn new(wakeups: Wakeups) -> Self {
        Self { by_uid: Mutex::default(), wakeups }
    }

    pub fn get(&self, uid: &str) -> Option<Arc<Session>> {
        self.by_uid.lock().get(uid).cloned()
    }

    /// Gives the request's session, and begins one if it has none.
    pub fn open(&self, request: &RequestRef) -> Arc<Session> {
        let begin = || {
            let (wakeups, name) =
                (self.wakeups.clone(), ObjectRef::new(&request.name).within(&request.namespace));
            let wake = Arc::new(move || wakeups.wake_by_name(name.clone()));
            Arc::new(Session {
                stage: Mutex::default(),
                unlisted: Mutex::default(),
                subscription: Mutex::new(Subscription::new(&request.uid, wake)),
                stepping: tokio::sync::Mutex::default(),
                last_batched_step: Mutex::default(),
            })
        };
        Arc::clone(self.by_uid.lock().entry(request.uid.clone()).or_insert_with(begin))
    }

    pub fn close(&self, uid: &str) -> Option<Arc<Session>> {
        self.by_uid.lock().remove(uid)
    }
}
