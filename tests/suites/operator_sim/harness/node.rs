//! A simulated node's processes and orders, which outlive its agent. It follows the real agent's
//! rules, but a trace takes two steps of [`Node::advance`] whatever its window.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::time::Duration;

use gputrace_protocol::pace::Pace;
use gputrace_protocol::storage::TRACE;
use gputrace_protocol::{
    Candidate, Capability, Failure, NodeEntry, Order, PodRef, ProcessRef, Purpose, Reason, RequestRef,
    Roster, StepMeasurement, Survey, SurveyRequest, TraceEntry, TraceState, Window, Withdrawal,
    WithdrawalCause,
};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

use super::disk::Disk;

const POLL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Release {
    #[default]
    Current,
    /// It lists no capability, forgets a withdrawal of an unknown request, and ignores new fields.
    First,
    /// A later one that can list its orders and folders, and cannot trace.
    WithoutTraces,
}

impl Release {
    /// What its `GpuNode` lists.
    pub fn capabilities(self) -> Vec<Capability> {
        match self {
            Self::Current => Capability::CURRENT.to_vec(),
            Self::First => Vec::new(),
            Self::WithoutTraces => vec![Capability::Listing],
        }
    }

    pub fn can(self, capability: Capability) -> bool {
        self.capabilities().contains(&capability) || (self == Self::First && capability == Capability::Trace)
    }
}

/// How one trace of a process goes wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    /// libkineto drops the config, and nothing is recorded.
    DroppedStart,
    /// The process ends while it records.
    Exit,
}

pub struct Process {
    pub namespace: String,
    pub pod: PodRef,
    pub id: ProcessRef,
    pub rank: i32,
    /// One for each of its next orders.
    pub mishaps: VecDeque<Mishap>,
    /// The request's uid for each time that it began to record.
    pub traced_for: Vec<String>,
}

/// The latest order of a request.
pub struct Capture {
    pub order: Order,
    /// With one trace for each of the order's processes.
    pub entry: NodeEntry,
    pub withdrawn: Option<WithdrawalCause>,
}

impl Capture {
    fn is_open(&self) -> bool {
        self.entry.traces.iter().any(TraceEntry::is_open)
    }

    fn holds(&self, process: ProcessRef) -> bool {
        let mut parts = self.order.processes.iter().zip(&self.entry.traces);
        parts.any(|(ordered, trace)| ordered.process == process && trace.is_open())
    }

    /// Takes back the configs that no process has yet. The others go on recording.
    fn withdraw(&mut self, cause: WithdrawalCause) {
        if cause == WithdrawalCause::Erased || self.withdrawn.is_none() {
            self.withdrawn = Some(cause);
        }
        let (reason, what) = match self.withdrawn {
            Some(WithdrawalCause::TimedOut) => (Reason::Timeout, "The request timed out"),
            Some(WithdrawalCause::Paused) => (Reason::Paused, "All tracing was paused"),
            _ => (Reason::Cancelled, "The request was cancelled"),
        };
        for trace in self.entry.traces.iter_mut().filter(|trace| trace.is_open()) {
            if trace.state == TraceState::Waiting {
                fail(trace, reason.because(format!("{what}, before the process got it")));
            } else {
                let failure = reason.because(format!(
                    "{what}, but libkineto cannot be stopped: the process is still recording, and its trace is listed when it ends"
                ));
                (trace.reason, trace.message) = (Some(reason), failure.message);
            }
        }
    }
}

#[derive(Default)]
pub struct Node {
    pub name: String,
    pub release: Release,
    pub processes: Vec<Process>,
    /// By the request's uid.
    pub captures: BTreeMap<String, Capture>,
    /// The latest measurement of a step, by the request's uid.
    measurements: BTreeMap<String, StepMeasurement>,
    /// The uids of the requests that were withdrawn.
    tombstones: HashSet<String>,
    pub disk: Disk,
    pub roster: Roster,
    /// What it reports of each of its pods, again and again.
    pub pace: Option<Pace>,
    /// Traces go no further than this state, until a test clears it.
    pub pause_at: Option<TraceState>,
    /// The agent cannot write its entries into a status, until a test clears it.
    pub is_cut_off_from_api_server: bool,
    /// What each stored trace adds to its entry's warnings.
    pub warnings: Vec<String>,
}

impl Node {
    pub fn survey(&self, question: &SurveyRequest) -> Survey {
        let (now, request) = (Timestamp::now(), &question.request);
        let is_reached = |process: &&Process| {
            process.namespace == request.namespace
                && question.pods.as_ref().is_none_or(|pods| pods.contains(&process.pod))
        };
        let candidate = |process: &Process| Candidate {
            process: process.id,
            pod: process.pod.name.clone(),
            container: "main".into(),
            pid: process.id.host_pid,
            rank: Some(process.rank),
            held_by: self.holder(process.id).cloned(),
            next_poll: now + POLL_INTERVAL / 2,
            poll_interval: POLL_INTERVAL,
            ..Candidate::default()
        };
        Survey {
            asked: now,
            now,
            candidates: self.processes.iter().filter(is_reached).map(candidate).collect(),
            ordered: self.captures.get(&request.uid).map(|known| (known.order.attempt, known.order.window)),
            pacing: self.measurements.get(&request.uid).copied(),
            ..Survey::default()
        }
    }

    fn holder(&self, process: ProcessRef) -> Option<&RequestRef> {
        self.captures.values().find(|capture| capture.holds(process)).map(|capture| &capture.order.request)
    }

    pub fn open_orders(&self) -> Vec<RequestRef> {
        let open = self.captures.values().filter(|capture| capture.is_open());
        open.map(|capture| capture.order.request.clone()).collect()
    }

    pub fn admit(&mut self, mut order: Order) -> NodeEntry {
        let uid = order.request.uid.clone();
        let mut entry = NodeEntry { name: self.name.clone(), ..NodeEntry::default() };
        if let Some(known) = self.captures.get(&uid)
            && (known.order.attempt >= order.attempt || known.withdrawn.is_some() || known.is_open())
        {
            return known.entry.clone();
        }
        if self.release == Release::First {
            (order.namespace_uid, order.erase_with_request) = (None, false);
        } else if self.tombstones.contains(&uid) {
            return entry;
        }
        entry.attempt = order.attempt;
        if let (Purpose::Pacing, Window::Steps { align, .. }) = (order.purpose, order.window) {
            let (round, start, step) = (order.attempt, Timestamp::now(), POLL_INTERVAL);
            self.measurements.insert(uid, StepMeasurement::Measured { round, align, start, step });
            return entry;
        }
        for Candidate { process, pod, container, pid, rank, .. } in order.processes.clone() {
            let trace_id = format!("{uid}-{}-{pid}", order.attempt);
            let mut trace = TraceEntry { pod, container, pid, rank, trace_id, ..TraceEntry::default() };
            if self.holder(process).is_some() {
                fail(&mut trace, Reason::ProfilerBusy.because("Another request has the process"));
            }
            entry.traces.push(trace);
        }
        self.captures.insert(uid, Capture { order, entry: entry.clone(), withdrawn: None });
        entry
    }

    pub fn withdraw(&mut self, Withdrawal { request, cause }: &Withdrawal) -> Option<NodeEntry> {
        self.tombstones.insert(request.uid.clone());
        if *cause == WithdrawalCause::Erased {
            self.disk.folders.remove(&request.folder());
        }
        let capture = self.captures.get_mut(&request.uid)?;
        capture.withdraw(*cause);
        Some(capture.entry.clone())
    }

    /// Takes up what an earlier agent left open. No config is handed over again.
    pub fn recover(&mut self) {
        let traces = self.captures.values_mut().flat_map(|capture| &mut capture.entry.traces);
        traces.filter(|trace| trace.state == TraceState::Waiting).for_each(drop_start);
    }

    /// Takes each open trace one state further.
    pub fn advance(&mut self, now: Timestamp) {
        for capture in self.captures.values_mut().filter(|capture| capture.is_open()) {
            if now >= capture.order.deadline {
                capture.withdraw(WithdrawalCause::TimedOut);
            }
            let Capture { order, entry, withdrawn } = capture;
            for (ordered, trace) in order.processes.iter().zip(&mut entry.traces) {
                if !trace.is_open() || self.pause_at == Some(trace.state) {
                    continue;
                }
                let process =
                    self.processes.iter_mut().find(|process| process.id == ordered.process).unwrap();
                if trace.state == TraceState::Waiting {
                    start(process, trace, &order.request);
                } else if process.mishaps.pop_front().is_some() {
                    fail(
                        trace,
                        Reason::ProcessExited.because("The process ended before its trace was complete"),
                    );
                } else if *withdrawn == Some(WithdrawalCause::Erased) {
                    fail(trace, Reason::Cancelled.because("The request was deleted"));
                } else {
                    let folder = self.disk.folder_for(order);
                    folder.request = (self.release != Release::First).then(|| order.request.name.clone());
                    let key = order.request.file(&format!("{}_main_pid{}{TRACE}", trace.pod, trace.pid));
                    (trace.state, trace.reason, trace.message) = (TraceState::Stored, None, String::new());
                    trace.path = format!("/var/lib/gputrace/{key}");
                    folder.store(&self.name, trace);
                    entry.stored_time = Some(MicroTime(folder.stored));
                    entry.warnings.clone_from(&self.warnings);
                    if let Window::Timed { start, duration, .. } = order.window {
                        (entry.first_start, entry.last_start) =
                            (Some(MicroTime(start)), Some(MicroTime(start)));
                        entry.first_end = Some(MicroTime(start + duration));
                    }
                }
            }
        }
    }
}

fn start(process: &mut Process, trace: &mut TraceEntry, request: &RequestRef) {
    if process.mishaps.pop_front_if(|mishap| *mishap == Mishap::DroppedStart).is_some() {
        drop_start(trace);
    } else {
        process.traced_for.push(request.uid.clone());
        trace.state = TraceState::Recording;
    }
}

fn drop_start(trace: &mut TraceEntry) {
    fail(trace, Reason::RequestDropped.because("The process did not start the trace"));
    trace.retryable = true;
}

fn fail(trace: &mut TraceEntry, Failure { reason, message }: Failure) {
    (trace.state, trace.reason, trace.message) = (TraceState::Failed, Some(reason), message);
    trace.trace_id.clear();
}
