//! What one agent has said on its event stream, and the requests that its events wake.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use gputrace_protocol::pace::Pace;
use gputrace_protocol::{Event, NodeEntry, RequestRef, Roster, TraceEntry};
use kube::runtime::reflector::Store;

use crate::cached_request::{CachedRequest, find_cached};

/// Paces come each second. Older ones say nothing of now: their agent may be frozen.
const PACES_LIFETIME: Duration = Duration::from_secs(4);

/// Has a request take its next step.
pub type Waker = Arc<dyn Fn() + Send + Sync>;

/// Which of a node's events wake a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interest {
    /// Its batched entry has settled.
    Entries,
    /// That, or a process has begun to poll or is free again.
    EntriesAndProcesses,
}

struct Subscriber {
    interest: Interest,
    wake: Waker,
}

#[derive(Default)]
pub struct Inbox {
    requests: KnownRequests,
    /// By the request's uid.
    subscribers: HashMap<String, Subscriber>,
    /// The batched entries that the agent still keeps, by the request's uid.
    entries: HashMap<String, NodeEntry>,
    roster: Option<Arc<Roster>>,
    paces: Option<(Arc<[Pace]>, Instant)>,
}

/// The leader's requests. An agent repeats its entries of the last hour on each new connection, and those of a
/// large request take 10 MB in all. So an entry that no step will read is not kept.
#[derive(Clone, Default)]
pub struct KnownRequests(Arc<OnceLock<Store<CachedRequest>>>);

impl KnownRequests {
    pub fn learn(&self, requests: Store<CachedRequest>) {
        self.0.get_or_init(|| requests);
    }

    fn is_over(&self, request: &RequestRef) -> bool {
        self.0.get().is_some_and(|requests| {
            find_cached(requests, request).is_none_or(|cached| cached.status.is_large_and_complete())
        })
    }
}

impl Inbox {
    pub fn new(requests: KnownRequests) -> Self {
        Self { requests, ..Self::default() }
    }

    pub fn subscribe(&mut self, uid: &str, interest: Interest, wake: Waker) {
        self.subscribers.insert(uid.to_owned(), Subscriber { interest, wake });
    }

    pub fn unsubscribe(&mut self, uid: &str) {
        self.subscribers.remove(uid);
    }

    pub fn forget_unless_subscribed(&mut self, uid: &str) {
        if !self.subscribers.contains_key(uid) {
            self.entries.remove(uid);
        }
    }

    pub fn has_subscribers(&self) -> bool {
        !self.subscribers.is_empty()
    }

    pub fn entry(&self, uid: &str) -> Option<&NodeEntry> {
        self.entries.get(uid)
    }

    /// The node's PyTorch processes, or `None` while there is no connection.
    pub fn roster(&self) -> Option<Arc<Roster>> {
        self.roster.clone()
    }

    /// The pace of each of the node's pods, if the agent has just told it.
    pub fn paces(&self) -> Option<Arc<[Pace]>> {
        self.paces.clone().filter(|(_, heard)| heard.elapsed() < PACES_LIFETIME).map(|(paces, _)| paces)
    }

    /// Begins a new stream. It repeats every entry that the agent still keeps, and would never
    /// mention those that the agent forgot while there was no connection.
    pub fn connected(&mut self) {
        self.entries.clear();
        self.hear(Event::Processes);
    }

    pub fn disconnected(&mut self) {
        self.roster = None;
    }

    pub fn hear(&mut self, event: Event) {
        match event {
            Event::Entry { request, .. }
                if !self.subscribers.contains_key(&request.uid) && self.requests.is_over(&request) => {}
            Event::Entry { request, entry } => {
                let is_settled = entry.traces.iter().all(TraceEntry::is_settled);
                if let Some(subscriber) = self.subscribers.get(&request.uid).filter(|_| is_settled) {
                    (subscriber.wake)();
                }
                self.entries.insert(request.uid, entry);
            }
            Event::Forgotten { uid } => drop(self.entries.remove(&uid)),
            Event::Processes => {
                let subscribers = self.subscribers.values();
                for subscriber in subscribers.filter(|one| one.interest == Interest::EntriesAndProcesses) {
                    (subscriber.wake)();
                }
            }
            Event::Roster(roster) => self.roster = Some(Arc::new(roster)),
            Event::Paces { pods } => self.paces = Some((pods.into(), Instant::now())),
            Event::Unknown => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use gputrace_protocol::TraceState;
    use serde_json::json;

    use super::*;

    fn entry(uid: &str, state: TraceState) -> Event {
        Event::Entry {
            request: RequestRef { namespace: "team".into(), name: uid.into(), uid: uid.into() },
            entry: NodeEntry {
                traces: vec![TraceEntry { state, ..TraceEntry::default() }],
                ..NodeEntry::default()
            },
        }
    }

    #[test]
    fn an_entry_that_the_agent_forgot_during_an_outage_is_not_kept() {
        let mut inbox = Inbox::default();
        inbox.hear(entry("forgotten", TraceState::Stored));
        inbox.disconnected();
        inbox.connected();
        inbox.hear(entry("kept", TraceState::Stored));
        assert_eq!(inbox.entries.keys().collect::<Vec<_>>(), ["kept"]);
    }

    #[test]
    fn no_entry_is_kept_of_a_deleted_request_or_of_a_large_one_that_is_complete() {
        let (store, mut writer) = kube::runtime::reflector::store();
        for (uid, phase, stored) in
            [("complete", "Succeeded", 9), ("late", "PartiallySucceeded", 8), ("running", "Tracing", 9)]
        {
            let request = json!({
                "metadata": {"namespace": "team", "name": uid, "uid": uid},
                "status": {"phase": phase, "manifest": {"processes": 9, "stored": stored}},
            });
            writer.apply_watcher_event(&kube::runtime::watcher::Event::Apply(
                serde_json::from_value(request).unwrap(),
            ));
        }
        let mut inbox = Inbox::default();
        inbox.requests.learn(store);
        let uids = ["complete", "deleted", "late", "running"];
        let kept = uids.map(|uid| {
            inbox.hear(entry(uid, TraceState::Stored));
            inbox.entry(uid).is_some()
        });
        assert_eq!(kept, [false, false, true, true]);
    }

    #[test]
    fn a_request_is_woken_only_by_what_it_asked_for() {
        let wakes = |interest, event| {
            let (mut inbox, count) = (Inbox::default(), Arc::new(AtomicUsize::new(0)));
            let counter = Arc::clone(&count);
            inbox.subscribe("mine", interest, Arc::new(move || _ = counter.fetch_add(1, Ordering::Relaxed)));
            inbox.hear(event);
            count.load(Ordering::Relaxed)
        };
        assert_eq!(wakes(Interest::Entries, entry("mine", TraceState::Stored)), 1);
        assert_eq!(wakes(Interest::Entries, entry("mine", TraceState::Recording)), 0);
        assert_eq!(wakes(Interest::Entries, entry("other", TraceState::Stored)), 0);
        assert_eq!(wakes(Interest::Entries, Event::Processes), 0);
        assert_eq!(wakes(Interest::EntriesAndProcesses, Event::Processes), 1);
    }
}
