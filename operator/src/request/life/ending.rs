//! How a request ends, and what is left to do afterwards.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gputrace_api::GpuTraceRequestStatus as Status;
use gputrace_protocol::headroom::spoken;
use gputrace_protocol::storage::{StorageState, StorageStatus};
use gputrace_protocol::{Failure, Missing, NodeEntry, Reason, WithdrawalCause, since};
use jiff::Timestamp;

use super::effect::{Effect, Reports};
use super::keeping;
use super::moment::{Moment, Transition};
use super::stage::Stage;
use crate::agents::{Interest, Outage, Replies};
use crate::policy;
use crate::request::expiry::{self, Expiry};
use crate::request::status::{self, Progress, merge, nodes_of_attempt, progress, warn};
use crate::results::{Summarized, Unreadable};

/// How long an agent that has answered a withdrawal gets to write its entry into the status.
const WAIT_FOR_ENTRY: Duration = Duration::from_secs(10);
const READ_AGAIN_INTERVAL: Duration = Duration::from_secs(2);

/// Ends a request of which nothing can be traced.
pub fn fail(mut moment: Moment<'_>, missing: Vec<Missing>) -> Transition {
    // What ended the request outweighs the faults of an earlier attempt, but not its traces.
    if !status::has_stored_traces(&moment.status) {
        (moment.status.missing, moment.status.target_nodes) = (missing, Vec::new());
        status::page_if_large(&mut moment.status, 0);
    }
    finish_settled(moment)
}

/// Takes a step of a large request whose manifest cannot be read. One that runs cannot know which nodes have its
/// order, and so sends none. It tries again until it must stop.
pub fn without_lists(mut moment: Moment<'_>, cause: &Unreadable) -> Transition {
    if moment.was_finished() {
        let gone =
            StorageStatus { state: StorageState::Expired, message: format!("{cause}. Apply a new request.") };
        let is_gone = matches!(cause, Unreadable::Gone);
        let storage = moment.status.storage.take().map(|shown| if is_gone { gone } else { shown });
        return after_locating(moment, storage);
    }
    if moment.cause_to_stop().is_none() {
        return moment.go_to(Stage::Waiting, vec![Effect::Sleep(Some(READ_AGAIN_INTERVAL))]);
    }
    let remedy = "Apply a new request. The chart value storage.url keeps that list in a bucket.";
    fail(moment, vec![Missing::new("", "", Reason::StorageFailed.with_remedy(cause, remedy))])
}

/// Ends a large request without its last few nodes, for which it has waited this long.
pub fn leave_behind(moment: Moment<'_>, outages: &BTreeMap<String, Outage>, waited: Duration) -> Transition {
    let slow = Reason::Timeout.with_remedy(
        format!("The node was not done {} after nearly all others were", spoken(waited)),
        "Its files are listed when they come. Check that node: it may be what holds the job up.",
    );
    finish(moment, |node| outages.get(node).map_or(&slow, |outage| &outage.failure).clone())
}

/// Ends a request that waits for no node.
pub fn finish_settled(moment: Moment<'_>) -> Transition {
    finish(moment, |_| silence())
}

/// Ends a request whose open nodes have all been out of reach for too long.
pub fn give_up(moment: Moment<'_>, outages: &BTreeMap<String, Outage>) -> Transition {
    finish(moment, |node| outages.get(node).map_or_else(silence, |outage| outage.failure.clone()))
}

fn silence() -> Failure {
    Reason::AgentUnreachable.because("The agent did not report")
}

pub fn withdraw(moment: Moment<'_>, cause: WithdrawalCause) -> Transition {
    let mut nodes = nodes_of_attempt(&moment.status);
    nodes.extend(moment.status.nodes.iter().map(|entry| entry.name.clone()));
    moment.go_to(Stage::Withdrawing(cause), vec![Effect::Withdraw { nodes, cause }])
}

pub fn after_withdrawal(mut moment: Moment<'_>, cause: WithdrawalCause, answers: Reports) -> Transition {
    let is_current = |entry: &&NodeEntry| entry.attempt == moment.status.attempt;
    let answered = answers.entries.iter().filter(is_current).map(|entry| entry.name.clone());
    let unlisted = if moment.status.batched { BTreeSet::new() } else { answered.collect() };
    merge(&mut moment.status, answers.entries);
    let until = moment.now + WAIT_FOR_ENTRY;
    await_entries(moment, cause, unlisted, until, &answers.outages)
}

/// Ends a withdrawn request, once the agents that write their own entries have done so. The phase
/// rests only on what the status lists.
pub fn await_entries(
    mut moment: Moment<'_>,
    cause: WithdrawalCause,
    mut unlisted: BTreeSet<String>,
    until: Timestamp,
    outages: &BTreeMap<String, Outage>,
) -> Transition {
    let progress = progress(&moment.status);
    unlisted.retain(|node| matches!(&progress, Progress::Open(open) if open.contains(node)));
    if !unlisted.is_empty() && moment.now < until {
        let sleep = Effect::Sleep(Some(since(moment.now, until)));
        return moment.go_to(Stage::Withdrawn { cause, unlisted, until }, vec![sleep]);
    }

    // An attempt that failed everywhere explains a timeout, but not a cancel or a pause.
    let is_first = moment.status.attempt == 0;
    if is_first || (progress == Progress::Retry && cause != WithdrawalCause::TimedOut) {
        let failure = awaited_until_timeout(&moment.status, cause).unwrap_or_else(|| failure_of(cause));
        (moment.status.missing, moment.status.target_nodes) =
            (vec![Missing::new("", "", failure)], Vec::new());
    }
    finish(moment, |node| match outages.get(node) {
        _ if unlisted.contains(node) => failure_of(cause).reason.with_remedy(
            "The request ended before the agent could write its entry into the status",
            "Its traces are listed when it can: check that the agent reaches the API server.",
        ),
        Some(outage) if cause == WithdrawalCause::TimedOut => {
            Reason::Timeout.with_remedy("The request timed out", &outage.failure.message)
        }
        _ => failure_of(cause),
    })
}

/// The obstacle that a request was waiting for when it timed out. It says more than the timeout does.
fn awaited_until_timeout(status: &Status, cause: WithdrawalCause) -> Option<Failure> {
    let reason = status.reason.filter(|reason| cause == WithdrawalCause::TimedOut && !reason.is_a_wait())?;
    Some(Failure { reason, message: format!("{} It was so until the timeout.", status.message) })
}

fn failure_of(cause: WithdrawalCause) -> Failure {
    match cause {
        WithdrawalCause::Cancelled | WithdrawalCause::Deleted | WithdrawalCause::Erased => {
            Reason::Cancelled.because("The request was cancelled")
        }
        WithdrawalCause::Paused => policy::paused(),
        WithdrawalCause::TimedOut => Reason::Timeout.because("The request timed out"),
    }
}

/// Decides the phase. `unsettled` says why a node that is still open gave nothing.
fn finish(mut moment: Moment<'_>, unsettled: impl Fn(&str) -> Failure) -> Transition {
    let mode = moment.spec().mode;
    status::finish(&mut moment.status, mode, moment.now, unsettled);
    moment.go_to(Stage::Summarizing, vec![Effect::ReleaseClaim, Effect::Summarize])
}

pub fn after_summary(mut moment: Moment<'_>, summarized: Summarized) -> Transition {
    let Summarized { summary, highlights, warning, to_keep } = summarized;
    let keeps_all = moment.spec().keep_traces.is_all();
    if moment.status.manifest.is_some() || !keeps_all {
        moment.status.highlights = highlights;
    }
    moment.status.summary = summary;
    if let Some(warning) = warning {
        warn(&mut moment.status, &warning);
    }
    if keeps_all {
        return locate(moment);
    }
    let discards = keeping::discards(&moment.reference(), &moment.status, &to_keep);
    moment.go_to(Stage::Choosing, vec![Effect::Discard(discards)])
}

pub fn after_choice(mut moment: Moment<'_>, replies: Replies<Option<NodeEntry>>) -> Transition {
    let (mut entries, mut unconfirmed) = (Vec::new(), BTreeMap::new());
    for (node, reply) in replies {
        match reply {
            Ok(reply) => entries.extend(reply.answer.map(|entry| NodeEntry { name: node, ..entry })),
            Err(outage) => _ = unconfirmed.insert(node, outage.failure),
        }
    }
    merge(&mut moment.status, entries);
    keeping::note_outcome(&mut moment.status, &unconfirmed);
    locate(moment)
}

pub fn listen_for_late_entries(moment: Moment<'_>) -> Transition {
    let listen = listen_to_busy_nodes(&moment);
    moment.go_to(Stage::Finished, vec![listen])
}

pub fn after_late_entries(mut moment: Moment<'_>, entries: Vec<NodeEntry>) -> Transition {
    merge(&mut moment.status, entries);
    status::note_stopped_recording(&mut moment.status);
    locate(moment)
}

fn locate(mut moment: Moment<'_>) -> Transition {
    status::set_path(&mut moment.status);
    let listen = listen_to_busy_nodes(&moment);
    moment.go_to(Stage::Finished, vec![listen, Effect::LocateTraces])
}

/// Stays subscribed to the nodes that still record or upload, have given no entry, or may yet delete traces, so that
/// we can withdraw on deletion and bring the entries up to date.
fn listen_to_busy_nodes(moment: &Moment<'_>) -> Effect {
    let status = &moment.status;
    let is_busy = |entry: &&NodeEntry| {
        entry.traces.iter().any(|trace| trace.is_open() || trace.storage.awaits_upload())
    };
    let mut nodes: BTreeSet<_> =
        status.nodes.iter().filter(is_busy).map(|entry| entry.name.clone()).collect();
    if let Progress::Open(open) = progress(status) {
        nodes.extend(open);
    }
    if !moment.spec().keep_traces.is_all() {
        nodes.extend(keeping::nodes_with_other_traces(status).cloned());
    }
    Effect::Listen { nodes, interest: Interest::Entries }
}

/// Writes the finished status, or deletes a request whose time is up.
pub fn after_locating(mut moment: Moment<'_>, storage: Option<StorageStatus>) -> Transition {
    moment.status.storage = storage;
    let finished = moment.status.completion_time.as_ref().map_or(moment.now, |time| time.0);
    let pause = match expiry::of(moment.facts.request, finished) {
        Expiry::Never => None,
        Expiry::Ignored(warning) => {
            warn(&mut moment.status, &warning);
            None
        }
        // The outcome is written first, however short the time, so that watchers see it.
        Expiry::At(time) if moment.now < time || !moment.was_finished() => Some(since(moment.now, time)),
        Expiry::At(_) => return moment.go_to(Stage::Finished, vec![Effect::Delete, Effect::Sleep(None)]),
    };
    let leave = (!moment.was_finished()).then_some(Effect::LeavePlace);
    let effects = [Effect::WriteStatus].into_iter().chain(leave).chain([Effect::Sleep(pause)]).collect();
    moment.go_to(Stage::Finished, effects)
}
