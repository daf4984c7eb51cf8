//! A caller's trace from its first order to its outcomes, with the orders that the operator would give.

use std::time::Duration;

use gputrace_kineto::TICK;
use gputrace_kineto::rpc::{self, Outcome};
use gputrace_node::capture::destination::{Caller, Destination};
use gputrace_node::capture::kineto::survey;
use gputrace_node::capture::service::Captures;
use gputrace_node::change::Report;
use gputrace_node::processes::census::Census;
use gputrace_protocol::limits::{DEFAULT_TIMEOUT, MAX_ATTEMPTS};
use gputrace_protocol::plan::{Extent, Plan};
use gputrace_protocol::schedule::start_time;
use gputrace_protocol::{
    Candidate, CaptureKind, Order, Purpose, Reason, SurveyRequest, TraceEntry, TraceState, Window, since,
};
use jiff::Timestamp;

use crate::planning::{chosen_start, plan, record};

pub struct Running<'a> {
    pub census: &'a Census,
    pub captures: &'a Captures,
    pub question: SurveyRequest,
    pub caller: Caller,
    pub ignore_headroom: bool,
    pub processes: Vec<Candidate>,
    /// Those that could not have written the file.
    pub refused: Vec<Outcome>,
    /// The latest attempt that was ordered, or 0.
    pub attempt: i32,
    pub warnings: Vec<String>,
}

impl Running<'_> {
    /// Gives the first order, and the outcomes as far as they are known by then.
    pub fn start(&mut self) -> anyhow::Result<Vec<Outcome>> {
        let ordered = if self.processes.is_empty() { None } else { self.advance()? };
        let waiting = |process: &Candidate| TraceEntry { pid: process.pid, ..TraceEntry::default() };
        let pending = || Report { traces: self.processes.iter().map(waiting).collect(), ..Report::default() };
        Ok(self.outcomes(&ordered.unwrap_or_else(pending)))
    }

    /// Waits for the outcomes. It orders again after a sample, and when a process has missed its start.
    pub fn finish(mut self) -> Vec<Outcome> {
        let uid = self.question.request.uid.clone();
        loop {
            let report = self.captures.wait_until_settled(&uid).unwrap_or_default();
            let may_do_better = report.traces.iter().all(|trace| trace.retryable)
                || report.traces.iter().any(TraceEntry::missed_its_start);
            let may_retry = self.attempt < MAX_ATTEMPTS && chosen_start(&self.caller.settings).is_none();
            if !(self.attempt == 0 || (may_retry && may_do_better)) {
                return self.outcomes(&report);
            }
            if let Err(error) = self.order_again() {
                tracing::warn!(%error, "cannot order the trace");
                let failed = |process: &Candidate| Outcome {
                    pid: process.pid,
                    error: Some(format!("{}: {error}", Reason::InternalError)),
                    ..Outcome::default()
                };
                return if self.attempt == 0 {
                    self.processes.iter().map(failed).collect()
                } else {
                    self.outcomes(&report)
                };
            }
        }
    }

    /// Goes on with samples until the next attempt is ordered.
    fn order_again(&mut self) -> anyhow::Result<()> {
        let give_up = Timestamp::now() + DEFAULT_TIMEOUT;
        loop {
            self.captures.wait_for_samples(&self.question.request.uid);
            let groups = self.census.take(&self.census.scan(), &self.question);
            for found in survey::matches(&groups, &self.question.pids) {
                // One that has ended stays, so that its order says so.
                if let Some(known) =
                    self.processes.iter_mut().find(|known| known.process == found.candidate.process)
                {
                    *known = found.candidate;
                }
            }
            if self.advance()?.is_some() {
                return Ok(());
            }
            anyhow::ensure!(Timestamp::now() < give_up, "the samples did not end in time");
            if !self.captures.sampling(&self.question.request.uid).is_running {
                std::thread::sleep(TICK / 4);
            }
        }
    }

    /// Makes the next move. Gives the report if that was an attempt.
    fn advance(&mut self) -> anyhow::Result<Option<Report>> {
        self.captures.appraise(&self.question.request, &mut self.processes);
        let settings = &self.caller.settings;
        let extent = match plan(settings, self.ignore_headroom, self.attempt + 1, &mut self.processes) {
            Plan::Wait => return Ok(None),
            Plan::Sample { processes, extent, .. } => {
                let sampled = processes.into_iter().map(|index| self.processes[index].clone()).collect();
                let attempt = self.captures.sampling(&self.question.request.uid).round + 1;
                let order = Order {
                    attempt,
                    purpose: Purpose::Pacing,
                    awaits_choice: false,
                    inspection: None,
                    is_planned: true,
                    ..self.order(sampled, extent)
                };
                self.captures.accept(order, Destination::Measurement)?;
                return Ok(None);
            }
            Plan::Trace { extent, warning } => {
                self.warnings = Vec::from_iter(warning);
                extent
            }
            Plan::Refuse(failure) | Plan::Crowded(failure) => {
                self.processes.iter_mut().for_each(|process| process.refusal = Some(failure.clone()));
                Extent::Calls { count: 1, align: 1 }
            }
        };
        let order = self.order(self.processes.clone(), extent);
        let report = self.captures.accept(order, Destination::Caller(self.caller.clone().into()))?;
        anyhow::ensure!(report.attempt > self.attempt, "the last attempt still holds a process");
        self.attempt = report.attempt;
        Ok(Some(report))
    }

    /// The next attempt's order for these processes.
    fn order(&self, processes: Vec<Candidate>, extent: Extent) -> Order {
        let (now, attempt, all) = (Timestamp::now(), self.attempt + 1, Vec::from_iter(&processes));
        let window = match (extent, chosen_start(&self.caller.settings)) {
            (Extent::Time { duration, warmup }, Some(start)) => {
                // The caller's time holds, even if that leaves less of the warm-up.
                let room = since(start_time(&all, Duration::ZERO, now, Duration::ZERO, attempt), start);
                Window::Timed { start, warmup: warmup.min(Duration::from_secs(room.as_secs())), duration }
            }
            _ => extent.schedule(&all, now, Duration::ZERO, attempt).0,
        };
        let end = match window {
            Window::Timed { start, duration, .. } => start.max(now) + duration,
            Window::Steps { .. } => now,
        };
        Order {
            namespace_uid: None,
            erase_with_request: false,
            description: gputrace_protocol::storage::Description::default(),
            kind: CaptureKind::Trace,
            request: self.question.request.clone(),
            attempt,
            purpose: Purpose::BatchedTrace,
            processes,
            window,
            whole_steps_after: None,
            record: record(&self.caller.settings),
            ignore_headroom: self.ignore_headroom,
            awaits_choice: false,
            inspection: None,
            is_planned: false,
            deadline: end + DEFAULT_TIMEOUT,
        }
    }

    fn outcomes(&self, report: &Report) -> Vec<Outcome> {
        let outcome = |trace: &TraceEntry| {
            let message =
                report.traces.iter().find(|other| other.reason == trace.reason && !other.message.is_empty());
            let error = trace
                .reason
                .map(|reason| format!("{reason}: {}", message.map_or("", |other| &other.message)));
            let file = if trace.state == TraceState::Stored {
                trace.path.clone()
            } else {
                rpc::trace_file(&self.caller.file, trace.pid)
            };
            Outcome {
                pid: trace.pid,
                file: error.is_none().then_some(file),
                error,
                warnings: [&self.warnings[..], &report.warnings].concat(),
            }
        };
        report.traces.iter().map(outcome).chain(self.refused.clone()).collect()
    }
}
