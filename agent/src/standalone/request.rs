//! `setKinetOnDemandRequest`: from a caller's config to orders, as the operator would give them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use gputrace_api::agent::{Candidate, Order, Purpose, Question, RequestRef, Window, since};
use gputrace_api::limits::{DEFAULT_DURATION, DEFAULT_TIMEOUT, DEFAULT_WARMUP, MAX_ATTEMPTS, MAX_WAIT};
use gputrace_api::schedule::start_time;
use gputrace_api::{NodeEntry, Record, TraceEntry, TraceState};
use gputrace_kineto::rpc::{self, OnDemand, Outcome, Reply};
use gputrace_kineto::{Config, TICK, TraceId};
use jiff::Timestamp;

use super::NAMESPACE;
use crate::agent::Agent;
use crate::capture::{self, Destination, Local};
use crate::host::{self, process};
use crate::survey::{self, Match};

/// libkineto's.
const DEFAULT_FILE: &str = "/tmp/libkineto_activities.json";

pub struct Running {
    agent: Arc<Agent>,
    question: Question,
    local: Local,
    ignore_headroom: bool,
    processes: Vec<Candidate>,
    /// Those that could not have written the file.
    refused: Vec<Outcome>,
}

/// Gives the reply, and the trace if one is being watched.
pub fn begin(
    agent: &Arc<Agent>,
    call: &OnDemand,
    ignore_headroom: bool,
) -> anyhow::Result<(Reply, Option<Running>)> {
    ensure!(!call.config.trim().is_empty(), "the config is empty");
    let request =
        RequestRef { namespace: NAMESPACE.into(), name: "dyno".into(), uid: TraceId::unique().to_string() };
    let question =
        Question { request, pids: call.pids.clone(), job_id: Some(call.job_id), ..Question::default() };
    let matches = survey::matches(agent, &question);
    let is_npu = !matches.is_empty() && matches.iter().all(|found| found.is_npu);
    let (mut reply, processes) = choose(matches, call.process_limit);
    if is_npu {
        pass_on(agent, &call.config, &processes, &mut reply);
        return Ok((reply, None));
    }
    let base = agent.base.get();
    let settings = base.clone().and(&call.config).map_err(|error| anyhow!("the config: {error}"))?;
    let pid = |process: &Candidate| process::from_wire(process.process).pid;
    let (mut processes, foreign): (Vec<_>, Vec<_>) =
        processes.into_iter().partition(|process| host::open_in_root(pid(process), "/").is_ok());

    let file = settings.file.clone().unwrap_or_else(|| DEFAULT_FILE.to_owned());
    // Any user may call, so a name must not be able to replace a file, or mean something to the system.
    ensure!(
        file.strip_suffix(".json").is_some(),
        "the log file's name must end in .json, before which the pid goes"
    );
    if let Some(start) = settings.start.map(at).filter(|_| settings.iterations.is_none()) {
        let now = Timestamp::now();
        ensure!(
            start > now && since(now, start) <= MAX_WAIT,
            "PROFILE_START_TIME must lie within the next day"
        );
    }
    pass_on(agent, &format!("{}\n{}", base.defaults(), call.config), &foreign, &mut reply);

    // Here, a folder that hangs holds up only this call.
    let mut outcomes = Vec::new();
    processes.retain(|process| {
        let error = Destination::open(pid(process), &file)
            .err()
            .map(|failure| format!("{}: {}", failure.reason, failure.message));
        outcomes.extend(error.clone().map(|error| Outcome {
            pid: process.pid,
            error: Some(error),
            ..Outcome::default()
        }));
        error.is_none()
    });

    let ignore_headroom = ignore_headroom || call.gputrace.is_some_and(|wishes| wishes.ignore_headroom);
    let (local, refused) = (Local { file, settings }, outcomes.clone());
    let running = Running { agent: Arc::clone(agent), question, local, ignore_headroom, processes, refused };
    if !running.processes.is_empty() {
        outcomes = running.outcomes(&running.order(1)?);
    }
    let watched = || outcomes.iter().filter(|outcome| outcome.error.is_none()).map(|outcome| outcome.pid);
    let is_watched = watched().next().is_some();
    reply.activity_profilers_triggered.extend(watched());
    // dynolog's own client prints the reply, and has no other way to show why.
    reply.gputrace = (call.gputrace.is_some() || outcomes.iter().any(|outcome| outcome.error.is_some()))
        .then_some(outcomes);
    Ok((reply, is_watched.then_some(running)))
}

/// As with dynolog, a busy process does not count against the limit.
fn choose(matches: Vec<Match>, limit: usize) -> (Reply, Vec<Candidate>) {
    let processes_matched = matches.iter().map(|found| found.candidate.pid).collect();
    let (mut reply, mut chosen) = (Reply { processes_matched, ..Reply::default() }, Vec::new());
    for Match { candidate, is_busy, .. } in matches.into_iter().filter(|found| found.is_wanted) {
        match (chosen.len() < limit, is_busy) {
            (true, true) => reply.activity_profilers_busy += 1,
            (true, false) => chosen.push(candidate),
            (false, _) => {}
        }
    }
    (reply, chosen)
}

/// Hands over what we cannot watch: msMonitor's commands, and the traces of other users' processes.
fn pass_on(agent: &Agent, config: &str, processes: &[Candidate], reply: &mut Reply) {
    let lines: Vec<_> =
        config.lines().filter(|line| !line.trim_start().starts_with("PROFILE_MEMORY")).collect();
    for process in processes {
        match agent.registry.offer(
            process::from_wire(process.process),
            Config::trusted(&lines.join("\n")),
            TraceId::unique(),
        ) {
            Ok(()) => reply.activity_profilers_triggered.push(process.pid),
            Err(_) => reply.activity_profilers_busy += 1,
        }
    }
}

fn at(millis: u64) -> Timestamp {
    Timestamp::from_millisecond(millis.cast_signed()).unwrap_or_default()
}

impl Running {
    fn order(&self, attempt: i32) -> anyhow::Result<NodeEntry> {
        let (now, settings) = (Timestamp::now(), &self.local.settings);
        let (warmup, duration) =
            (settings.warmup.unwrap_or(DEFAULT_WARMUP), settings.duration.unwrap_or(DEFAULT_DURATION));
        let earliest = |warmup| {
            start_time(&self.processes.iter().collect::<Vec<_>>(), warmup, now, Duration::ZERO, attempt)
        };
        let (window, end) = match (settings.iterations, settings.start.map(at)) {
            (Some(count), _) => (Window::Steps { count, align: settings.align.unwrap_or(1).max(1) }, now),
            (None, Some(start)) => {
                // The caller's time holds, even if that leaves less of the warm-up.
                let room =
                    TICK * since(earliest(Duration::ZERO), start).as_secs().try_into().unwrap_or(u32::MAX);
                (Window::Timed { start, warmup: warmup.min(room), duration }, start.max(now) + duration)
            }
            (None, None) => {
                (Window::Timed { start: earliest(warmup), warmup, duration }, earliest(warmup) + duration)
            }
        };
        let order = Order {
            namespace_uid: None,
            kind: gputrace_protocol::CaptureKind::Trace,
            request: self.question.request.clone(),
            attempt,
            purpose: Purpose::BatchedTrace,
            processes: self.processes.clone(),
            window,
            record: Record::default(),
            ignore_headroom: self.ignore_headroom,
            deadline: end + DEFAULT_TIMEOUT,
        };
        capture::accept(&self.agent, order, Some(self.local.clone()))
    }

    fn outcomes(&self, entry: &NodeEntry) -> Vec<Outcome> {
        let outcome = |trace: &TraceEntry| {
            let message =
                entry.traces.iter().find(|other| other.reason == trace.reason && !other.message.is_empty());
            let error = trace
                .reason
                .map(|reason| format!("{reason}: {}", message.map_or("", |other| &other.message)));
            let file = if trace.state == TraceState::Stored {
                trace.path.clone()
            } else {
                rpc::trace_file(&self.local.file, trace.pid)
            };
            Outcome {
                pid: trace.pid,
                file: error.is_none().then_some(file),
                error,
                warnings: entry.warnings.clone(),
            }
        };
        entry.traces.iter().map(outcome).chain(self.refused.clone()).collect()
    }

    pub async fn finish(mut self) -> Vec<Outcome> {
        let Some(mut entries) = self.agent.captures.watch(&self.question.request.uid) else {
            return Vec::new();
        };
        for attempt in 1.. {
            let settled = entries.wait_for(|entry| {
                entry.attempt == attempt && entry.traces.iter().all(TraceEntry::is_settled)
            });
            let Ok(entry) = settled.await.map(|entry| entry.clone()) else { break };
            let may_retry = attempt < MAX_ATTEMPTS
                && self.local.settings.start.is_none()
                && entry.traces.iter().all(|trace| trace.retryable);
            if !may_retry || !tokio::task::block_in_place(|| self.again(attempt + 1)) {
                return self.outcomes(&entry);
            }
        }
        Vec::new()
    }

    fn again(&mut self, attempt: i32) -> bool {
        let fresh = survey::matches(&self.agent, &self.question).into_iter().map(|found| found.candidate);
        self.processes =
            fresh.filter(|found| self.processes.iter().any(|old| old.process == found.process)).collect();
        !self.processes.is_empty() && self.order(attempt).is_ok_and(|entry| entry.attempt == attempt)
    }
}
