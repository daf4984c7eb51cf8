//! From the nodes' entries to the request's phase, reason, message and path.

use std::collections::{BTreeMap, HashSet};

use gputrace_api::manifest::FailureGroup;
use gputrace_api::{GpuTraceRequestStatus as Status, Mode, Phase};
use gputrace_protocol::limits::MAX_MESSAGE;
use gputrace_protocol::storage::StorageState;
use gputrace_protocol::{Failure, Missing, NodeEntry, Reason, TraceEntry, clip};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

use super::entries::{Progress, progress, stored_traces, traces};
use super::warnings::warn;
use crate::names::first_few;

/// How many processes or pods a message names.
const MAX_NAMED: usize = 4;
/// Begins the part of a finished request's message that names the processes that have not stopped.
const STILL_RECORDING: &str = " Still recording, or about to: ";

/// A process or a part of the target that gave no trace.
struct Loss<'a> {
    who: String,
    pod: &'a str,
    reason: Reason,
    message: &'a str,
}

/// Ends the request. `unsettled` says why a node that is still open gave nothing.
pub fn finish(status: &mut Status, mode: Mode, now: Timestamp, unsettled: impl Fn(&str) -> Failure) {
    if let Progress::Open(nodes) = progress(status) {
        status.missing.extend(nodes.iter().map(|node| Missing::new("", node, unsettled(node))));
    }
    let never_ordered = status.current_entries().filter(|entry| entry.traces.is_empty()).map(|entry| {
        Missing::new(
            "",
            &entry.name,
            Reason::AgentUnreachable.because("The order did not reach the agent in time"),
        )
    });
    status.missing.extend(never_ordered.collect::<Vec<_>>());
    let stored: Vec<_> = stored_traces(status).collect();
    let (losses, list) = (losses(status), list_of(status));

    let (done, files) = if mode.is_trace() { ("Traced", "traces") } else { ("Inspected", "files") };
    let (phase, summary) = match (&stored[..], losses.is_empty()) {
        ([], _) => (Phase::Failed, String::new()),
        ([(node, _)], true) => (Phase::Succeeded, format!("{done} 1 process on node {}.", node.name)),
        (_, true) => {
            (Phase::Succeeded, format!("{done} {} processes; {list} lists the {files}.", stored.len()))
        }
        (_, false) => {
            (Phase::PartiallySucceeded, format!("{done} {}, but not all. ", count_processes(stored.len())))
        }
    };
    let commonest = commonest(&losses);
    let explanation = commonest.map(|reason| explain(&losses, reason)).unwrap_or_default();
    let open: Vec<_> = traces(status)
        .filter(|(_, trace)| trace.is_open() && trace.is_settled())
        .map(|(_, trace)| name(trace))
        .collect();
    let recording =
        if open.is_empty() { String::new() } else { format!("{STILL_RECORDING}{}.", some_of(&open)) };
    let message = clip(&format!("{summary}{explanation}"), 2 * MAX_MESSAGE) + &recording;
    let several = stored.len() > 1;

    (status.phase, status.message, status.completion_time) = (phase, message, Some(MicroTime(now)));
    status.reason = commonest.or((phase == Phase::Failed).then_some(Reason::InternalError));
    set_path(status);
    for warning in status.current_entries().flat_map(|entry| entry.warnings.clone()).collect::<Vec<_>>() {
        warn(status, &warning);
    }
    if several {
        measure_skew(status);
    }
}

fn losses(status: &Status) -> Vec<Loss<'_>> {
    let failed = traces(status).filter_map(|(_, trace)| {
        let reason = trace.reason?;
        Some(Loss { who: name(trace), pod: &trace.pod, reason, message: &trace.message })
    });
    let missed = status.missing.iter().map(|missing| Loss {
        who: place(missing),
        pod: &missing.pod,
        reason: missing.reason,
        message: &missing.message,
    });
    failed.chain(missed).collect()
}

/// What gave no trace, by its reason and the commonest first.
pub fn failure_groups(status: &Status) -> Vec<FailureGroup> {
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    for loss in losses(status) {
        by_reason.entry(loss.reason).or_default().push(loss);
    }
    let group = |(reason, losses): (Reason, Vec<Loss<'_>>)| {
        let (concerns, message) = describe(losses.iter());
        let count = losses.len().try_into().unwrap_or(i64::MAX);
        FailureGroup { reason, count, concerns, message: clip(message, MAX_MESSAGE) }
    };
    let mut groups: Vec<_> = by_reason.into_iter().map(group).collect();
    groups.sort_by_key(|group| std::cmp::Reverse(group.count));
    groups
}

/// Where the request's processes are listed.
fn list_of(status: &Status) -> &'static str {
    if status.manifest.is_some() { "its manifest" } else { "`nodes`" }
}

/// Whether a finished request's message says that some process is still recording.
pub fn mentions_recording(message: &str) -> bool {
    message.contains(STILL_RECORDING)
}

/// Corrects such a message once every process has stopped.
pub fn note_stopped_recording(status: &mut Status) {
    let Some((explanation, _)) = status.message.split_once(STILL_RECORDING) else { return };
    if traces(status).any(|(_, trace)| trace.is_open()) {
        return;
    }
    // With these reasons, the explanation is the agent's word that the process is still recording.
    let explanation = match status.reason {
        Some(Reason::Cancelled) => "The request was cancelled.",
        Some(Reason::Timeout) => "The request timed out.",
        Some(Reason::Paused) => "All tracing was paused.",
        _ => explanation,
    };
    let stored = stored_traces(status).count();
    status.message = format!(
        "{explanation} Every process has stopped since, and {} lists the traces of {}.",
        list_of(status),
        count_processes(stored)
    );
}

fn count_by_reason(losses: &[Loss<'_>]) -> BTreeMap<Reason, usize> {
    let mut counts = BTreeMap::new();
    for loss in losses {
        *counts.entry(loss.reason).or_default() += 1;
    }
    counts
}

fn commonest(losses: &[Loss<'_>]) -> Option<Reason> {
    // On a tie, the earlier link of the chain is the likelier cause of the other.
    count_by_reason(losses).into_iter().rev().max_by_key(|&(_, count)| count).map(|(reason, _)| reason)
}

/// Names who was lost for `reason`, gives the first message for it, and counts the other losses.
fn explain(losses: &[Loss<'_>], reason: Reason) -> String {
    let explained: Vec<_> = losses.iter().filter(|loss| loss.reason == reason).collect();
    // A deleted pod and its peers end for one reason, and either may have caused the other's end. So each gets its
    // own message. A node says a message only once, but it holds for the whole pod.
    let deleted: HashSet<_> = explained
        .iter()
        .filter(|loss| Failure::tells_of_deleted_pod(loss.message))
        .map(|loss| loss.pod)
        .collect();
    let (in_deleted_pods, rest): (Vec<_>, Vec<_>) =
        explained.into_iter().partition(|loss| deleted.contains(loss.pod));
    let sentences = [in_deleted_pods, rest].map(|losses| match describe(losses.into_iter()) {
        (who, message) if who.is_empty() || message.is_empty() => format!("{who}{message}"),
        (who, message) => format!("{who}: {message}"),
    });
    let mut others = count_by_reason(losses);
    others.remove(&reason);
    let counts: Vec<_> = others.iter().map(|(reason, count)| format!("{count} with {reason}")).collect();
    let more =
        if counts.is_empty() { String::new() } else { format!(" Others failed too: {}.", counts.join(", ")) };
    format!("{}{more}", sentences.join(" ").trim())
}

/// The first few names, and the first message.
fn describe<'a>(losses: impl Iterator<Item = &'a Loss<'a>> + Clone) -> (String, &'a str) {
    let message =
        losses.clone().map(|loss| loss.message).find(|message| !message.is_empty()).unwrap_or_default();
    let who: Vec<_> = losses.map(|loss| loss.who.clone()).filter(|who| !who.is_empty()).collect();
    (some_of(&who), message)
}

fn name(trace: &TraceEntry) -> String {
    let pod = if trace.pod.is_empty() { String::new() } else { format!("pod/{} ", trace.pod) };
    trace.rank.map_or_else(|| format!("{pod}pid {}", trace.pid), |rank| format!("{pod}rank {rank}"))
}

fn place(missing: &Missing) -> String {
    match (missing.pod.as_str(), missing.node.as_str()) {
        ("", "") => String::new(),
        ("", node) => format!("node/{node}"),
        (pod, _) => format!("pod/{pod}"),
    }
}

/// The first few of these names, and how many more there are.
pub fn some_of(names: &[String]) -> String {
    first_few(names.iter().map(|name| clip(name, 100)), MAX_NAMED)
}

pub fn count_processes(processes: usize) -> String {
    if processes == 1 { "1 process".to_owned() } else { format!("{processes} processes") }
}

/// Sets `tracePath` to the file, or to the folder of several: the nodes' until all are in the bucket.
pub fn set_path(status: &mut Status) {
    let stored: Vec<_> = traces(status).map(|(_, trace)| trace).filter(|trace| trace.is_kept()).collect();
    let uploaded = stored.iter().all(|trace| trace.storage == StorageState::Uploaded);
    let mut these = stored.iter().filter(|trace| uploaded || trace.storage != StorageState::Uploaded);
    // An entry that an earlier write cut down to a file name says nothing of the folder.
    if let Some((path, (folder, _))) =
        these.find_map(|trace| Some((&trace.path, trace.path.rsplit_once('/')?)))
    {
        status.trace_path = if stored_traces(status).nth(1).is_some() { folder } else { path }.to_owned();
    }
}

/// Sets `startSkewMicroseconds`, and warns of traces that do not overlap.
fn measure_skew(status: &mut Status) {
    let times = |field: fn(&NodeEntry) -> &Option<MicroTime>| {
        status.current_entries().filter_map(move |entry| Some(field(entry).as_ref()?.0))
    };
    let (Some(first), Some(last)) =
        (times(|entry| &entry.first_start).min(), times(|entry| &entry.last_start).max())
    else {
        return;
    };
    let apart = times(|entry| &entry.first_end).min().is_some_and(|end| end <= last);
    status.start_skew_microseconds = last.duration_since(first).as_micros().try_into().ok();
    if apart {
        warn(status, "The traces do not all overlap in time, so they do not show the same steps.");
    }
}

#[cfg(test)]
mod tests {
    use gputrace_protocol::TraceState;

    use super::*;

    fn stored(rank: i32) -> TraceEntry {
        let path = format!("/data/ns/req/rank{rank}.gz");
        TraceEntry {
            pod: "p".into(),
            rank: Some(rank),
            state: TraceState::Stored,
            path,
            ..TraceEntry::default()
        }
    }

    fn failed(reason: Reason, retryable: bool) -> TraceEntry {
        TraceEntry {
            state: TraceState::Failed,
            reason: Some(reason),
            message: "Why. How.".into(),
            retryable,
            path: String::new(),
            ..stored(9)
        }
    }

    fn status(nodes: Vec<Vec<TraceEntry>>) -> Status {
        let entry = |(index, traces)| NodeEntry {
            name: format!("n{index}"),
            attempt: 2,
            traces,
            ..NodeEntry::default()
        };
        let nodes: Vec<_> = nodes.into_iter().enumerate().map(entry).collect();
        Status {
            attempt: 2,
            target_nodes: nodes.iter().map(|entry| entry.name.clone()).collect(),
            nodes,
            ..Status::default()
        }
    }

    fn finished(mut status: Status) -> Status {
        finish(&mut status, Mode::Trace, Timestamp::UNIX_EPOCH, |_| Reason::Timeout.because("Late"));
        status
    }

    #[test]
    fn one_trace_gives_its_file_and_several_their_folder() {
        let one = finished(status(vec![vec![stored(0)]]));
        assert_eq!(
            (one.phase, one.reason, one.trace_path.as_str()),
            (Phase::Succeeded, None, "/data/ns/req/rank0.gz")
        );
        assert_eq!(finished(status(vec![vec![stored(0)], vec![stored(1)]])).trace_path, "/data/ns/req");
        let uploaded =
            || TraceEntry { path: "s3://b/ns/req/a".into(), storage: StorageState::Uploaded, ..stored(0) };
        let path = |traces| finished(status(vec![traces])).trace_path;
        assert_eq!(
            [path(vec![uploaded(), stored(1)]), path(vec![uploaded(); 2])],
            ["/data/ns/req", "s3://b/ns/req"]
        );
    }

    #[test]
    fn a_loss_beside_a_trace_is_a_partial_success_that_names_it() {
        let partial = finished(status(vec![vec![stored(0), failed(Reason::ProcessExited, false)]]));
        assert_eq!((partial.phase, partial.reason), (Phase::PartiallySucceeded, Some(Reason::ProcessExited)));
        assert_eq!(partial.message, "Traced 1 process, but not all. pod/p rank 9: Why. How.");
    }

    #[test]
    fn an_old_attempt_or_a_strangers_entry_is_no_trace() {
        let mut status = status(vec![vec![stored(0)], vec![stored(1)]]);
        status.nodes[0].attempt = 1;
        status.target_nodes.pop();
        assert_eq!(progress(&status), Progress::Open(["n0".into()].into()));
        let status = finished(status);
        assert_eq!(
            (status.phase, status.reason, status.trace_path.as_str()),
            (Phase::Failed, Some(Reason::Timeout), "")
        );
    }

    #[test]
    fn only_a_request_of_which_nothing_was_recorded_is_tried_again() {
        let dropped = || failed(Reason::RequestDropped, true);
        assert_eq!(progress(&status(vec![vec![dropped()], vec![dropped()]])), Progress::Retry);
        assert_eq!(progress(&status(vec![vec![dropped()], vec![stored(0)]])), Progress::Settled);
        assert_eq!(
            progress(&status(vec![vec![dropped(), failed(Reason::NothingRecorded, false)]])),
            Progress::Settled
        );
    }

    #[test]
    fn the_skew_spans_the_nodes_and_windows_that_do_not_overlap_get_a_warning() {
        let skew = |second_start: i64| {
            let mut status = status(vec![vec![stored(0)], vec![stored(1)]]);
            for (entry, start) in status.nodes.iter_mut().zip([0, second_start]) {
                let at = |micros| Some(MicroTime(Timestamp::from_microsecond(micros).unwrap()));
                (entry.first_start, entry.last_start, entry.first_end) =
                    (at(start), at(start), at(start + 500));
            }
            let status = finished(status);
            (status.start_skew_microseconds, status.warnings.len())
        };
        assert_eq!((skew(40), skew(900)), ((Some(40), 0), (Some(900), 1)));
    }

    #[test]
    fn a_deleted_pod_and_the_pods_that_ended_with_it_each_get_their_message() {
        let lost = |pod: &str, reason, message: &str| TraceEntry {
            pod: pod.into(),
            message: message.into(),
            ..failed(reason, false)
        };
        let deleted = Failure::of_deleted_pod(Reason::ProcessExited).message;
        let ended = finished(status(vec![
            vec![lost("a", Reason::ProcessExited, "See its log."), lost("a", Reason::ProfilerBusy, "Busy.")],
            vec![lost("b", Reason::ProcessExited, &deleted), lost("b", Reason::ProcessExited, "")],
        ]));
        let (of_b, of_a) = ended.message.split_once(&deleted).unwrap();
        assert!(of_b.starts_with("pod/b") && !of_b.contains("pod/a"), "{of_b}");
        assert!(
            of_a.starts_with(" pod/a")
                && of_a.ends_with("See its log. Others failed too: 1 with ProfilerBusy."),
            "{of_a}"
        );
    }
}
