//! An attempt under way: the agents' answers, and the wait for their entries.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gputrace_protocol::limits::MAX_ATTEMPTS;
use gputrace_protocol::{Missing, NodeEntry, Reason, TraceEntry, since};
use jiff::Timestamp;

use super::effect::{Effect, Reports};
use super::moment::{Moment, Transition};
use super::stage::Stage;
use super::{ending, ordering, preparing};
use crate::agents::{Interest, Outage, Replies, WAIT_FOR_THE_LAST, are_the_last_few};
use crate::request::status::{Progress, Setbacks, merge, nodes_of_attempt, progress, setbacks};

/// How often a request that is tracing looks for agents that have gone.
const AGENT_CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// How soon a node that has not answered its order is asked again.
const ASK_AGAIN_INTERVAL: Duration = Duration::from_secs(1);
/// How long an agent may be away during a trace. A restart takes far less.
const MAX_AGENT_OUTAGE: Duration = Duration::from_mins(1);
/// How long a request waits for its traces to reach the bucket. They are listed either way.
const WAIT_FOR_UPLOAD: Duration = Duration::from_mins(1);

/// How long a large request waits for the traces of its last few nodes. They are listed when they come.
const WAIT_FOR_LAST_TRACES: Duration = Duration::from_secs(30);

/// Begins a step of a request that has an attempt, by finding out what its nodes have said.
pub fn listen(moment: Moment<'_>, stage: Stage) -> Transition {
    let nodes = nodes_of_attempt(&moment.status);
    moment.go_to(stage, vec![Effect::Listen { nodes, interest: Interest::Entries }])
}

pub fn after_reports(
    mut moment: Moment<'_>,
    mut unanswered: BTreeSet<String>,
    nearly_done_since: Option<Timestamp>,
    reports: Reports,
) -> Transition {
    merge(&mut moment.status, reports.entries);
    for entry in moment.status.current_entries() {
        unanswered.remove(&entry.name);
    }
    let can_do_better = moment.status.attempt < MAX_ATTEMPTS
        && setbacks(&moment.status, moment.spec().iterations) != Setbacks::None;
    let progress = progress(&moment.status);
    let nearly_done_since =
        is_nearly_done(&moment, &progress).then(|| nearly_done_since.unwrap_or(moment.now));
    let patience = if moment.spec().mode.is_trace() { WAIT_FOR_LAST_TRACES } else { WAIT_FOR_THE_LAST };
    let time_left = nearly_done_since.map_or(Duration::MAX, |then| since(moment.now, then + patience));
    let wait = |moment, unanswered, pause: Duration| {
        rest(moment, unanswered, nearly_done_since, pause.min(time_left))
    };
    match (progress, moment.cause_to_stop()) {
        (Progress::Open(_) | Progress::Retry, Some(cause)) => ending::withdraw(moment, cause),
        (Progress::Open(_), None) if time_left.is_zero() => {
            ending::leave_behind(moment, &reports.outages, patience)
        }
        (Progress::Open(_), None) if !unanswered.is_empty() => {
            let orders = unanswered.into_iter().map(|node| (node, ordering::empty_order(&moment))).collect();
            moment.go_to(
                Stage::Ordering { outages: reports.outages, nearly_done_since },
                vec![Effect::Order(orders)],
            )
        }
        (Progress::Open(nodes), None) if are_all_lost(&moment, &nodes, &reports.outages) => {
            ending::give_up(moment, &reports.outages)
        }
        (Progress::Open(_), None) => wait(moment, unanswered, AGENT_CHECK_INTERVAL),
        (Progress::Retry, None) if moment.status.attempt < MAX_ATTEMPTS => preparing::begin(moment),
        (Progress::Settled, None) if is_uploading(&moment) => wait(moment, unanswered, AGENT_CHECK_INTERVAL),
        (Progress::Settled, None) if can_do_better => preparing::begin(moment),
        (Progress::Retry | Progress::Settled, _) => ending::finish_settled(moment),
    }
}

/// Takes in the answers to the orders. A node that gave none may still have its order, so it stays in
/// the attempt, and keeps the request from trying again until it has said.
pub fn after_answers(
    mut moment: Moment<'_>,
    replies: Replies<NodeEntry>,
    mut outages: BTreeMap<String, Outage>,
    nearly_done_since: Option<Timestamp>,
) -> Transition {
    let wait = |moment, unanswered, pause| rest(moment, unanswered, nearly_done_since, pause);
    let (mut entries, mut unanswered) = (Vec::new(), BTreeSet::new());
    for (node, reply) in replies {
        match reply {
            Ok(reply) if reply.answer.attempt == moment.status.attempt => {
                entries.push(NodeEntry { name: node, ..reply.answer });
            }
            Ok(_) => {
                let refusal = Reason::Timeout.because("The agent has given the request up");
                moment.status.missing.push(Missing::new("", &node, refusal));
                moment.status.target_nodes.retain(|target| *target != node);
            }
            Err(outage) => {
                outages.entry(node.clone()).or_insert(outage);
                unanswered.insert(node);
            }
        }
    }
    merge(&mut moment.status, entries);
    match progress(&moment.status) {
        Progress::Open(nodes) if are_all_lost(&moment, &nodes, &outages) => ending::give_up(moment, &outages),
        Progress::Open(_) if unanswered.is_empty() => wait(moment, unanswered, AGENT_CHECK_INTERVAL),
        Progress::Open(_) => wait(moment, unanswered, ASK_AGAIN_INTERVAL),
        Progress::Retry | Progress::Settled => wait(moment, unanswered, Duration::ZERO),
    }
}

/// The agents hold the processes from here on, so the claim on them ends.
fn rest(
    moment: Moment<'_>,
    unanswered: BTreeSet<String>,
    nearly_done_since: Option<Timestamp>,
    pause: Duration,
) -> Transition {
    let stage = Stage::Capturing { attempt: moment.status.attempt, unanswered, nearly_done_since };
    moment.rest_in(stage, vec![Effect::ReleaseClaim], pause)
}

/// Whether a large request waits for only its last few nodes.
fn is_nearly_done(moment: &Moment<'_>, progress: &Progress) -> bool {
    moment.status.manifest.is_some()
        && matches!(progress, Progress::Open(open) if are_the_last_few(open.len(), nodes_of_attempt(&moment.status).len()))
}

fn are_all_lost(moment: &Moment<'_>, nodes: &BTreeSet<String>, outages: &BTreeMap<String, Outage>) -> bool {
    nodes
        .iter()
        .all(|node| outages.get(node).is_some_and(|outage| outage.length(moment.now) >= MAX_AGENT_OUTAGE))
}

/// A large request does not wait, since its uploads can take far longer than its verdict.
fn is_uploading(moment: &Moment<'_>) -> bool {
    moment.status.manifest.is_none()
        && moment.status.current_entries().any(|entry| {
            let is_new = entry
                .stored_time
                .as_ref()
                .is_some_and(|stored| since(stored.0, moment.now) < WAIT_FOR_UPLOAD);
            is_new && !entry.traces.iter().all(TraceEntry::is_at_rest)
        })
}
