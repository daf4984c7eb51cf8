//! The nodes whose events wake one request.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gputrace_protocol::{NodeEntry, TraceEntry};

use super::inbox::{Interest, Waker};
use super::link::Link;
use super::outage::Outage;
use super::pool::Agents;

/// Dropping it unsubscribes from every node.
pub struct Subscription {
    uid: String,
    wake: Waker,
    links: BTreeMap<String, Arc<Link>>,
}

impl Subscription {
    pub fn new(uid: &str, wake: Waker) -> Self {
        Self { uid: uid.to_owned(), wake, links: BTreeMap::new() }
    }

    /// Subscribes to these nodes, and to no others.
    pub fn follow(&mut self, agents: &Agents, nodes: &BTreeSet<String>, interest: Interest) {
        for (_, link) in self.links.extract_if(.., |node, _| !nodes.contains(node)) {
            link.inbox.lock().unsubscribe(&self.uid);
        }
        for node in nodes {
            let link = self.links.entry(node.clone()).or_insert_with(|| agents.link(node));
            link.inbox.lock().subscribe(&self.uid, interest, Arc::clone(&self.wake));
        }
    }

    pub fn nodes(&self) -> BTreeSet<String> {
        self.links.keys().cloned().collect()
    }

    /// The batched entries that the agents have streamed. Each is named for the node that it came from.
    pub fn entries(&self) -> Vec<NodeEntry> {
        let entry = |(node, link): (&String, &Arc<Link>)| {
            Some(NodeEntry { name: node.clone(), ..link.inbox.lock().entry(&self.uid)?.clone() })
        };
        self.links.iter().filter_map(entry).collect()
    }

    /// Whether a streamed entry still waits for a process or for an upload.
    pub fn has_busy_entries(&self) -> bool {
        let is_busy = |entry: &NodeEntry| !entry.traces.iter().all(TraceEntry::is_at_rest);
        self.links.values().any(|link| link.inbox.lock().entry(&self.uid).is_some_and(is_busy))
    }

    /// The nodes to which there is no connection.
    pub fn outages(&self) -> BTreeMap<String, Outage> {
        self.links.iter().filter_map(|(node, link)| Some((node.clone(), link.outage()?))).collect()
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        for link in self.links.values() {
            link.inbox.lock().unsubscribe(&self.uid);
        }
    }
}
