//! The cap on running requests in each namespace.

use std::collections::HashSet;
use std::sync::Arc;

use gputrace_protocol::Reason;
use gputrace_protocol::storage::is_automatic;
use jiff::Timestamp;
use kube::core::ObjectMeta;

use crate::cached_request::CachedRequest;

/// Puts people's requests before those of triggers, and then older ones first, in the same way on every replica.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueOrder {
    is_automatic: bool,
    created: Option<Timestamp>,
    /// Creation times are whole seconds, so the name breaks ties.
    name: Option<String>,
}

impl QueueOrder {
    pub fn of(request: &ObjectMeta) -> Self {
        Self {
            is_automatic: request.name.as_deref().is_some_and(is_automatic),
            created: request.creation_timestamp.as_ref().map(|time| time.0),
            name: request.name.clone(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Granted,
    /// The namespace runs as many requests as it may, or older ones are ahead.
    Refused,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Standing {
    Running,
    InLine,
    /// It has finished, or may wait for hours, and so keeps no other waiting.
    Aside,
}

pub struct Queue {
    max_running: usize,
    /// The uids of the requests that were granted a place. The cache shows that only later.
    granted: HashSet<String>,
}

impl Queue {
    pub fn new(max_running: usize) -> Self {
        Self { max_running, granted: HashSet::new() }
    }

    /// Grants the request a place, if its `neighbours` in the namespace leave one.
    pub fn take_place(&mut self, neighbours: &[Arc<CachedRequest>], request: &ObjectMeta) -> Place {
        let (uid, order) = (request.uid.clone().unwrap_or_default(), QueueOrder::of(request));
        let is_ahead = |other: &&CachedRequest| match self.standing(other) {
            Standing::Running => true,
            Standing::InLine => QueueOrder::of(&other.metadata) < order,
            Standing::Aside => false,
        };
        if self.granted.contains(&uid)
            || others(neighbours, request).filter(is_ahead).count() < self.max_running
        {
            self.granted.insert(uid);
            Place::Granted
        } else {
            Place::Refused
        }
    }

    pub fn leave_place(&mut self, uid: &str) {
        self.granted.remove(uid);
    }

    /// The requests that may start, now that `gone` has left its place.
    pub fn next_in_line<'a>(
        &self,
        neighbours: &'a [Arc<CachedRequest>],
        gone: &'a ObjectMeta,
    ) -> Vec<&'a CachedRequest> {
        let with = |standing| others(neighbours, gone).filter(move |other| self.standing(other) == standing);
        let mut in_line: Vec<_> = with(Standing::InLine).collect();
        in_line.sort_by_cached_key(|request| QueueOrder::of(&request.metadata));
        in_line.truncate(self.max_running.saturating_sub(with(Standing::Running).count()));
        in_line
    }

    fn standing(&self, request: &CachedRequest) -> Standing {
        let is_granted = request.metadata.uid.as_ref().is_some_and(|uid| self.granted.contains(uid));
        if is_granted && !request.status.phase.is_finished() {
            Standing::Running
        } else if stands_aside(request) {
            Standing::Aside
        } else if request.status.start_time.is_some() {
            Standing::Running
        } else {
            Standing::InLine
        }
    }
}

/// Whether the request's status says that it neither has a place nor wants one now.
pub fn stands_aside(request: &CachedRequest) -> bool {
    request.status.phase.is_finished()
        || matches!(request.status.reason, Some(Reason::WorkloadSuspended | Reason::WaitingToStart))
}

fn others<'a>(
    neighbours: &'a [Arc<CachedRequest>],
    request: &'a ObjectMeta,
) -> impl Iterator<Item = &'a CachedRequest> {
    neighbours.iter().map(Arc::as_ref).filter(|other| other.metadata.uid != request.uid)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::Place::{Granted, Refused};
    use super::*;

    const STARTED: &str = "2026-01-01T00:00:00.000000Z";

    fn request(name: &str, status: &Value) -> Arc<CachedRequest> {
        let request = json!({"metadata": {"namespace": "team", "name": name, "uid": name}, "status": status});
        Arc::new(serde_json::from_value(request).unwrap())
    }

    #[test]
    fn places_go_to_the_oldest() {
        let requests = [
            request("a", &json!({"phase": "Failed"})),
            request("b", &json!({"reason": "WorkloadSuspended"})),
            request("c", &json!({})),
            request("d", &json!({})),
            request("e", &json!({"startTime": STARTED})),
        ];
        let mut queue = Queue::new(2);
        let next = queue.next_in_line(&requests, &requests[0].metadata);
        assert_eq!(next.iter().map(|next| next.metadata.name.as_deref()).collect::<Vec<_>>(), [Some("c")]);
        assert_eq!(
            [3, 2].map(|index| queue.take_place(&requests, &requests[index].metadata)),
            [Refused, Granted]
        );
    }

    #[test]
    fn requests_whose_start_is_due_at_once_do_not_all_get_the_one_place() {
        let waiting = json!({"reason": "WaitingToStart", "startTime": STARTED});
        let requests = ["a", "b", "c"].map(|name| request(name, &waiting));
        let mut queue = Queue::new(1);
        let places = [1, 0, 2, 1].map(|index| queue.take_place(&requests, &requests[index].metadata));
        assert_eq!(places, [Granted, Refused, Refused, Granted]);
        queue.leave_place("b");
        assert_eq!(queue.take_place(&requests, &requests[0].metadata), Granted);
    }
}
