//! How far an order has come. The journal holds this, so a new field needs a default.

use std::collections::BTreeMap;
use std::time::Duration;

use gputrace_kineto::ProcessId;
use gputrace_protocol::limits::MAX_ATTEMPTS;
use gputrace_protocol::storage::{ArtifactKind, INFO, StorageState, TraceInfo};
use gputrace_protocol::{
    Candidate, CaptureKind, Failure, Order, ProcessRef, Purpose, Reason, Samples, StepMeasurement,
    TraceEntry, TraceState, Window, WithdrawalCause,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::artifacts::catalog::Origin;
use crate::artifacts::store::{self, Address, Stored};
use crate::capture::destination::Destination;
use crate::capture::tools::Tools;
use crate::change::Report;
use crate::host::process::from_wire;

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    /// Its candidates have moved into `processes`.
    pub order: Order,
    /// The journal works it out from the rest.
    #[serde(skip)]
    pub destination: Destination,
    #[serde(rename = "jobs")]
    pub processes: Vec<ProcessProgress>,
    pub warnings: Vec<String>,
    /// Why the request ended before its processes did.
    pub abandoned: Option<WithdrawalCause>,
    /// When it was admitted, or a process's part last ended.
    pub changed: Timestamp,
    /// When its first trace was stored.
    pub stored: Option<Timestamp>,
    #[serde(default)]
    pub upload_error: String,
}

/// One process's part of an order.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct ProcessProgress {
    #[serde(rename = "process")]
    pub candidate: Candidate,
    /// The trace folder, as the process names it.
    pub folder: String,
    pub holds_gpu: bool,
    /// When it got the config.
    pub handed: Option<Timestamp>,
    /// It got the config of an earlier attempt.
    #[serde(default)]
    pub was_handed_earlier: bool,
    /// The start and the length of the window that the trace says it recorded.
    pub recorded: Option<(Timestamp, Duration)>,
    pub entry: TraceEntry,
    /// Its profiler attaches at this trace, which may make it late.
    #[serde(default)]
    pub will_attach: bool,
    /// The memory that the trace may add to it, in bytes.
    #[serde(default)]
    pub memory_cost: u64,
    /// Its trace of an earlier attempt. It is listed again if this attempt gives none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fallback: Option<Box<Fallback>>,
    /// Nothing of it is left in the pod, and the process is free.
    pub released: bool,
}

/// A stored trace that a later attempt may replace.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Fallback {
    pub entry: TraceEntry,
    recorded: Option<(Timestamp, Duration)>,
}

/// Why a process gave nothing.
#[derive(Clone)]
pub struct Setback {
    pub failure: Failure,
    /// Another attempt may do better.
    pub is_retryable: bool,
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        Self::lasting(failure)
    }
}

impl Setback {
    /// One that another attempt would meet too.
    pub fn lasting(failure: Failure) -> Self {
        Self { failure, is_retryable: false }
    }

    /// One that is worth another attempt.
    pub fn passing(failure: Failure) -> Self {
        Self { failure, is_retryable: true }
    }
}

impl ProcessProgress {
    pub fn id(&self) -> ProcessId {
        from_wire(self.candidate.process)
    }

    pub fn fail(&mut self, Setback { failure, is_retryable }: Setback) {
        if let Some(fallback) = &self.fallback {
            self.entry = TraceEntry { retryable: is_retryable, ..fallback.entry.clone() };
            self.recorded = fallback.recorded;
            return;
        }
        self.candidate.samples.misses += i32::from(is_retryable);
        // It did get the request, and what looked like a dropped attempt was the beginning of its end.
        let Failure { reason, message } =
            if failure.reason == Reason::ProcessGone && self.was_handed_earlier { exited() } else { failure };
        self.entry = TraceEntry {
            state: TraceState::Failed,
            reason: Some(reason),
            message,
            retryable: is_retryable,
            trace_id: String::new(),
            ..self.entry.clone()
        };
    }

    /// Whether its entry names a file.
    fn has_trace(&self) -> bool {
        !self.entry.path.is_empty()
    }

    /// Whether its entry lists the trace of an earlier attempt.
    fn has_fallen_back(&self) -> bool {
        self.fallback.as_ref().is_some_and(|fallback| fallback.entry.trace_id == self.entry.trace_id)
    }

    /// `Stored` or the reason, for the log and the metrics.
    pub fn result(&self) -> &'static str {
        self.entry.reason.map_or("Stored", Into::into)
    }
}

impl Progress {
    pub fn new(mut order: Order, destination: Destination) -> Self {
        let waiting = |candidate: Candidate| {
            let Candidate { pod, container, pid, rank, .. } = candidate.clone();
            let entry = TraceEntry { pod, container, pid, rank, ..TraceEntry::default() };
            ProcessProgress { candidate, entry, ..ProcessProgress::default() }
        };
        Self {
            processes: std::mem::take(&mut order.processes).into_iter().map(waiting).collect(),
            order,
            destination,
            warnings: Vec::new(),
            abandoned: None,
            changed: Timestamp::now(),
            stored: None,
            upload_error: String::new(),
        }
    }

    /// Carries over what the attempt before has left: who got its config, and its traces or samples.
    pub fn follow_on(&mut self, earlier: &Self) {
        let mut earlier: BTreeMap<_, _> =
            earlier.processes.iter().map(|process| (process.id(), process)).collect();
        let fallback = |before: &ProcessProgress| {
            before
                .has_trace()
                .then(|| Box::new(Fallback { entry: before.entry.clone(), recorded: before.recorded }))
        };
        for process in &mut self.processes {
            let Some(before) = earlier.remove(&process.id()) else { continue };
            process.was_handed_earlier = before.handed.is_some() || before.was_handed_earlier;
            process.fallback = fallback(before);
        }
        let is_sampling = self.order.purpose == Purpose::Pacing;
        for before in earlier.into_values().filter(|before| is_sampling || before.has_trace()) {
            let mut kept = ProcessProgress { fallback: fallback(before), ..before.clone() };
            // Its trace is now from another time than those of the other nodes.
            kept.entry.retryable |= !is_sampling;
            self.processes.push(kept);
        }
    }

    /// Whether it still holds a process.
    pub fn is_open(&self) -> bool {
        self.processes.iter().any(|process| !process.released)
    }

    /// Whether its deadline has passed, and it has not been given up yet.
    pub fn is_overdue(&self, now: Timestamp) -> bool {
        self.abandoned.is_none() && now >= self.order.deadline && self.is_open()
    }

    pub fn awaits_upload(&self) -> bool {
        self.processes.iter().any(|process| process.entry.storage.awaits_upload())
    }

    fn artifact_kind(&self) -> ArtifactKind {
        match self.order.kind {
            CaptureKind::Trace => ArtifactKind::Trace,
            CaptureKind::Inspection => ArtifactKind::Inspection,
        }
    }

    /// Where the artifact of the process with this index is stored.
    pub fn address(&self, node: &str, index: usize) -> Address {
        let Order { request, namespace_uid, .. } = &self.order;
        Address {
            key: store::key(request, node, &self.processes[index].candidate, self.artifact_kind()),
            origin: Origin {
                request: Some(request.name.clone()),
                namespace_uid: namespace_uid.clone(),
                erase_with_request: self.order.erase_with_request,
                description: self.order.description.clone(),
            },
        }
    }

    /// The contents of that artifact's `.info` file.
    pub fn info(&self, node: &str, index: usize) -> TraceInfo {
        TraceInfo {
            node: node.to_owned(),
            trace: self.processes[index].entry.clone(),
            kind: self.artifact_kind(),
            request: Some(self.order.request.name.clone()),
            namespace_uid: self.order.namespace_uid.clone(),
            erase_with_request: self.order.erase_with_request,
            description: self.order.description.clone(),
        }
    }

    /// Lists a file that the store has taken, in the entry of the process with this index and in its `.info` file.
    pub fn note_stored(&mut self, tools: &Tools, index: usize, Stored { path, size, sha256 }: Stored) {
        let entry = &mut self.processes[index].entry;
        (entry.path, entry.size_bytes, entry.sha256) = (path, size.try_into().ok(), sha256);
        let address = self.address(&tools.node, index);
        tools.store.annotate(&address, INFO, &self.info(&tools.node, index));
        self.stored = self.stored.or(tools.store.catalog.stored(&address.key.folder));
        self.processes[index].entry.storage =
            if self.order.awaits_choice { StorageState::OnNode } else { tools.first_storage_state };
    }

    pub fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// What the user is told of it.
    pub fn report(&self) -> Report {
        let any_stored = self.processes.iter().any(|process| process.entry.state == TraceState::Stored);
        // A parent or helper that was traced only because its role was unsure is not missed.
        let was_idle = |process: &&ProcessProgress| {
            use Reason::{NoOptimizerSteps, NothingRecorded, ProcessExited, ProcessGone};
            process.candidate.unsure
                && matches!(
                    process.entry.reason,
                    Some(NothingRecorded | NoOptimizerSteps | ProcessExited | ProcessGone)
                )
        };
        let shown = self.processes.iter().filter(|process| !(any_stored && was_idle(process)));
        let mut traces: Vec<_> = shown.map(|process| process.entry.clone()).collect();
        let mut said = std::collections::HashSet::new();
        for trace in &mut traces {
            if !said.insert(trace.message.clone()) {
                trace.message.clear();
            }
        }
        let starts = || self.processes.iter().filter_map(|process| Some(process.recorded?.0));
        let mut warnings = self.warnings.clone();
        if self.processes.iter().any(ProcessProgress::has_fallen_back) {
            warnings.push(
                "A process gave no trace at the last attempt, so its trace of an earlier attempt is listed."
                    .to_owned(),
            );
        }
        Report {
            attempt: self.order.attempt,
            traces,
            warnings,
            stored: self.stored,
            upload_error: self.upload_error.clone(),
            first_start: starts().min(),
            last_start: starts().max(),
            first_end: self
                .processes
                .iter()
                .filter_map(|process| process.recorded)
                .filter_map(|(start, length)| start.checked_add(length).ok())
                .min(),
        }
    }

    /// What an order for samples, and those before it, have shown of each process, and why it cannot be traced.
    pub fn samples(&self) -> BTreeMap<ProcessRef, (Samples, Option<Failure>)> {
        let of = |ProcessProgress { candidate, entry, .. }: &ProcessProgress| {
            let is_final = !entry.retryable || candidate.samples.misses >= MAX_ATTEMPTS;
            let failure = entry
                .reason
                .filter(|_| is_final)
                .map(|reason| Failure { reason, message: entry.message.clone() });
            (candidate.process, (candidate.samples, failure))
        };
        self.processes.iter().map(of).collect()
    }

    /// The outcome of an order that only measures a step, for an operator of release 1.
    pub fn measurement(&self) -> StepMeasurement {
        match (self.processes.first(), self.order.window) {
            (Some(process), _) if !process.entry.is_settled() => StepMeasurement::Running,
            (Some(&ProcessProgress { recorded: Some((start, step)), .. }), Window::Steps { align, .. }) => {
                StepMeasurement::Measured { round: self.order.attempt, align, start, step }
            }
            _ => StepMeasurement::Failed,
        }
    }

    /// The ranks that only a trace told us.
    pub fn learned_ranks(&self) -> impl Iterator<Item = (ProcessId, i32)> {
        self.processes
            .iter()
            .filter(|process| process.candidate.rank.is_none())
            .filter_map(|process| Some((process.id(), process.entry.rank?)))
    }
}

/// The failure of a process whose request has ended. `how` ends the sentence.
pub fn ended(cause: WithdrawalCause, how: &str) -> Failure {
    match cause {
        WithdrawalCause::Cancelled | WithdrawalCause::Deleted | WithdrawalCause::Erased => {
            Reason::Cancelled.because(format!("The request was cancelled, {how}"))
        }
        WithdrawalCause::TimedOut => Reason::Timeout.because(format!("The request timed out, {how}")),
        WithdrawalCause::Paused => Reason::Paused.because(format!("All tracing was paused, {how}")),
    }
}

pub fn gone() -> Failure {
    Reason::ProcessGone.because("The process ended before it got the request")
}

pub fn exited() -> Failure {
    Reason::ProcessExited.because("The process ended before its trace was complete")
}

/// A journal file as release 0.1 writes it.
#[cfg(test)]
pub const FIRST_RELEASE: &str = r#"{"order": {"request": {"namespace": "team", "name": "slow", "uid": "u1"}, "attempt": 2,
        "purpose": "trace", "processes": [], "window": {"steps": {"count": 3, "align": 1}}, "record": {},
        "ignoreHeadroom": false, "deadline": "2026-01-01T00:05:00Z"},
        "jobs": [{"process": {"process": {"hostPid": 70, "startTime": 9}, "pod": "p", "container": "c", "pid": 1,
            "rank": null, "unsure": false, "heldBy": null, "nextPoll": "2026-01-01T00:00:01Z",
            "pollInterval": {"secs": 1, "nanos": 0}, "tick": null}, "folder": "/tmp", "holdsGpu": false,
            "handed": "2026-01-01T00:00:01Z", "recorded": ["2026-01-01T00:00:02Z", {"secs": 1, "nanos": 0}],
            "entry": {"pod": "p", "pid": 1, "rank": 4, "state": "Stored", "path": "/a"}, "released": true}],
        "warnings": [], "abandoned": null, "changed": "2026-01-01T00:00:04Z"}"#;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unsure_process_that_recorded_nothing_shows_only_when_no_other_did() {
        let mut progress: Progress = serde_json::from_str(FIRST_RELEASE).unwrap();
        for unsure in [true, false, false] {
            let mut process = ProcessProgress::default();
            process.candidate.unsure = unsure;
            process.fail(Setback::lasting(Reason::NothingRecorded.because("Nothing")));
            progress.processes.push(process);
        }
        let has_message = |progress: &Progress| {
            progress.report().traces.iter().map(|t| !t.message.is_empty()).collect::<Vec<_>>()
        };
        assert_eq!(has_message(&progress), [false, true, false]);
        progress.processes.remove(0);
        assert_eq!(has_message(&progress), [true, false, false]);
    }

    #[test]
    fn a_trace_stays_listed_until_a_later_attempt_replaces_it() {
        let first: Progress = serde_json::from_str(FIRST_RELEASE).unwrap();
        let retry = |processes| {
            let mut retry = Progress::new(Order { processes, ..first.order.clone() }, Destination::Status);
            retry.follow_on(&first);
            retry
        };
        let mut dropped = retry(vec![first.processes[0].candidate.clone()]);
        assert_eq!(dropped.report().traces[0].state, TraceState::Waiting);
        dropped.processes[0].fail(Setback::passing(Reason::RequestDropped.because("Dropped")));
        for report in [dropped.report(), retry(Vec::new()).report()] {
            let [trace] = &report.traces[..] else { panic!("{report:?}") };
            assert_eq!((trace.state, trace.path.as_str(), trace.retryable), (TraceState::Stored, "/a", true));
            assert!(report.warnings[0].contains("earlier attempt") && report.first_start.is_some());
        }
    }

    #[test]
    fn a_process_that_is_gone_at_the_retry_did_get_the_request() {
        let mut earlier: Progress = serde_json::from_str(FIRST_RELEASE).unwrap();
        earlier.processes[0].entry.path.clear();
        let processes = vec![earlier.processes[0].candidate.clone(), Candidate::default()];
        let mut retry = Progress::new(Order { processes, ..earlier.order.clone() }, Destination::Status);
        retry.follow_on(&earlier);
        retry.processes.iter_mut().for_each(|process| process.fail(Setback::lasting(gone())));
        assert_eq!([0, 1].map(|index| retry.processes[index].result()), ["ProcessExited", "ProcessGone"]);
    }
}
