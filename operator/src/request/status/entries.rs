//! The nodes' entries: how new ones are taken in, and how far they say that an attempt has come.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use gputrace_api::GpuTraceRequestStatus as Status;
use gputrace_protocol::{NodeEntry, TraceEntry, TraceState};

#[derive(Debug, PartialEq, Eq)]
pub enum Progress {
    /// These nodes have no entry yet, or have not settled every process.
    Open(BTreeSet<String>),
    /// No process recorded, and each may at another attempt.
    Retry,
    Settled,
}

/// The nodes that the latest attempt was sent to.
pub fn nodes_of_attempt(status: &Status) -> BTreeSet<String> {
    let listed = status.current_entries().map(|entry| &entry.name);
    listed.chain(&status.target_nodes).cloned().collect()
}

/// Each process of the latest attempt, with its node's entry.
pub fn traces(status: &Status) -> impl Iterator<Item = (&NodeEntry, &TraceEntry)> {
    status.current_entries().flat_map(|entry| entry.traces.iter().map(move |trace| (entry, trace)))
}

pub fn stored_traces(status: &Status) -> impl Iterator<Item = (&NodeEntry, &TraceEntry)> {
    traces(status).filter(|(_, trace)| trace.state == TraceState::Stored)
}

pub fn has_stored_traces(status: &Status) -> bool {
    stored_traces(status).next().is_some()
}

pub fn progress(status: &Status) -> Progress {
    let is_worth_retrying = |trace: &TraceEntry| trace.retryable && trace.state != TraceState::Stored;
    let mut open = nodes_of_attempt(status);
    for entry in status.current_entries().filter(|entry| entry.traces.iter().all(TraceEntry::is_settled)) {
        open.remove(&entry.name);
    }
    if !open.is_empty() {
        Progress::Open(open)
    } else if status.current_entries().flat_map(|entry| &entry.traces).all(is_worth_retrying) {
        Progress::Retry
    } else {
        Progress::Settled
    }
}

/// Takes entries that came straight from the agents into a batched status. A status that is not
/// batched stays as it is: there, an entry counts only once its agent has written it.
pub fn merge(status: &mut Status, entries: Vec<NodeEntry>) {
    if !status.batched {
        return;
    }
    status.nodes.sort_by(|a, b| a.name.cmp(&b.name));
    for entry in entries {
        match status.nodes.binary_search_by(|known| known.name.cmp(&entry.name)) {
            Ok(index) if ripeness(&entry) >= ripeness(&status.nodes[index]) => status.nodes[index] = entry,
            Ok(_) => {}
            Err(index) => status.nodes.insert(index, entry),
        }
    }
    let listed: BTreeSet<_> = status.current_entries().map(|entry| entry.name.clone()).collect();
    status.target_nodes.retain(|node| !listed.contains(node));
}

/// Orders the versions of a node's entry. An answer and an event can overtake each other.
fn ripeness(entry: &NodeEntry) -> impl Ord + use<> {
    let unsettled = entry.traces.iter().filter(|trace| !trace.is_settled()).count();
    let open = entry.traces.iter().filter(|trace| trace.is_open()).count();
    let discarded = entry.traces.iter().filter(|trace| trace.discarded).count();
    (entry.attempt, Reverse(unsettled), Reverse(open), discarded)
}

#[cfg(test)]
mod tests {
    use gputrace_protocol::TraceState::{Recording, Stored};

    use super::*;

    fn entry(attempt: i32, state: TraceState) -> NodeEntry {
        let traces = vec![TraceEntry { state, ..TraceEntry::default() }];
        NodeEntry { name: "a".into(), attempt, traces, ..NodeEntry::default() }
    }

    #[test]
    fn an_entry_that_was_overtaken_does_not_replace_the_later_one() {
        let mut status = Status {
            batched: true,
            attempt: 2,
            target_nodes: vec!["a".into(), "b".into()],
            ..Status::default()
        };
        merge(&mut status, vec![entry(2, Stored), entry(2, Recording), entry(1, Stored)]);
        assert_eq!(status.nodes, [entry(2, Stored)]);
        assert_eq!(progress(&status), Progress::Open(["b".into()].into()));
    }
}
