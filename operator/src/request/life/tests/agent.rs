//! A model of an agent with one process. It keeps the rules that the operator relies on.

use std::time::Duration;

use gputrace_protocol::{
    Candidate, NodeEntry, Order, Purpose, Reason, Sampling, Survey, TraceEntry, TraceState, WithdrawalCause,
};
use jiff::Timestamp;

/// From an order to the start of its recording.
const HANDOVER: Duration = Duration::from_secs(2);
const RECORDING: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, Default)]
pub struct Agent {
    pub name: String,
    /// Since when the operator cannot reach it.
    pub cut_off: Option<Timestamp>,
    /// It cannot write to the API server.
    pub is_mute: bool,
    /// How many more starts its process will drop.
    pub drops: u32,
    /// It is of this release, and so keeps a trace until a later attempt replaces it.
    pub is_current: bool,
    /// The attempts in which its process began to record.
    pub recorded: Vec<i32>,
    capture: Option<Capture>,
    is_withdrawn: bool,
}

#[derive(Clone, Debug)]
struct Capture {
    order: Order,
    taken: Timestamp,
    /// The trace of an earlier attempt.
    fallback: Option<TraceEntry>,
    traces: Vec<TraceEntry>,
}

impl Agent {
    pub fn new(name: String) -> Self {
        Self { name, ..Self::default() }
    }

    pub fn survey(&self, now: Timestamp) -> Survey {
        let held_by =
            self.capture.as_ref().filter(|_| self.is_open()).map(|capture| capture.order.request.clone());
        let process = Candidate { pod: self.name.clone(), next_poll: now, held_by, ..Candidate::default() };
        let sampling = self.is_current.then(Sampling::default);
        Survey { asked: now, now, candidates: vec![process], sampling, ..Survey::default() }
    }

    pub fn order(&mut self, order: Order, now: Timestamp) -> NodeEntry {
        let is_new = self.capture.as_ref().is_none_or(|capture| capture.order.attempt < order.attempt);
        if is_new && !self.is_withdrawn && !self.is_open() {
            let waiting =
                |process: &Candidate| TraceEntry { pod: process.pod.clone(), ..TraceEntry::default() };
            let mut earlier = self.capture.iter().flat_map(|capture| &capture.traces);
            let fallback =
                earlier.find(|trace| self.is_current && trace.state == TraceState::Stored).cloned();
            let mut traces: Vec<_> = order.processes.iter().map(waiting).collect();
            if traces.is_empty() {
                traces.extend(fallback.clone().map(|trace| TraceEntry { retryable: true, ..trace }));
            }
            self.capture = Some(Capture { order, taken: now, fallback, traces });
        }
        self.entry().unwrap_or_default()
    }

    pub fn withdraw(&mut self, cause: WithdrawalCause) -> Option<NodeEntry> {
        self.is_withdrawn = true;
        let reason = if cause == WithdrawalCause::TimedOut { Reason::Timeout } else { Reason::Cancelled };
        let fallback = self.capture.as_ref().and_then(|capture| capture.fallback.clone());
        for trace in self.capture.iter_mut().flat_map(|capture| &mut capture.traces) {
            match trace.state {
                TraceState::Waiting if let Some(earlier) = &fallback => *trace = earlier.clone(),
                TraceState::Waiting => (trace.state, trace.reason) = (TraceState::Failed, Some(reason)),
                TraceState::Recording => {
                    (trace.reason, trace.message) = (Some(reason), "The process is still recording.".into());
                }
                TraceState::Stored | TraceState::Failed => {}
            }
        }
        self.entry()
    }

    /// Lets the process do what is due by `now`.
    pub fn advance(&mut self, now: Timestamp) {
        let Some(Capture { order, taken, fallback, traces }) = &mut self.capture else { return };
        for trace in traces {
            if trace.state == TraceState::Waiting && now >= *taken + HANDOVER {
                if self.drops > 0 {
                    self.drops -= 1;
                    (trace.state, trace.reason, trace.retryable) =
                        (TraceState::Failed, Some(Reason::RequestDropped), true);
                    if let Some(earlier) = fallback {
                        *trace = TraceEntry { retryable: true, ..earlier.clone() };
                    }
                } else {
                    trace.state = TraceState::Recording;
                    self.recorded.push(order.attempt);
                }
            }
            if trace.state == TraceState::Recording && now >= *taken + HANDOVER + RECORDING {
                let path = format!("/traces/{}", self.name);
                *trace = TraceEntry {
                    state: TraceState::Stored,
                    path,
                    pod: trace.pod.clone(),
                    ..TraceEntry::default()
                };
            }
        }
    }

    pub fn is_open(&self) -> bool {
        self.capture.iter().flat_map(|capture| &capture.traces).any(TraceEntry::is_open)
    }

    /// Its entry, if the order had this purpose.
    pub fn entry_for(&self, purpose: Purpose) -> Option<NodeEntry> {
        self.entry().filter(|_| self.capture.as_ref().is_some_and(|capture| capture.order.purpose == purpose))
    }

    fn entry(&self) -> Option<NodeEntry> {
        let Capture { order, traces, .. } = self.capture.clone()?;
        Some(NodeEntry { name: self.name.clone(), attempt: order.attempt, traces, ..NodeEntry::default() })
    }
}
