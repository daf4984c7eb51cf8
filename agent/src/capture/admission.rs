//! Checks an order's processes, notes the order, and starts a waiter for each that passed.

use std::sync::Arc;

use anyhow::ensure;
use gputrace_api::agent::{Candidate, Order, Purpose, RequestRef, Window};
use gputrace_api::limits::{DEFAULT_DURATION, DEFAULT_WARMUP, MAX_PROCESSES};
use gputrace_api::storage::is_name;
use gputrace_api::{Failure, Missing, NodeEntry, Reason};
use gputrace_kineto::TraceId;
use jiff::Timestamp;

use super::journal::{Local, Record};
use super::{install, waiter};
use crate::agent::Agent;
use crate::host::{self, Environment, Folder, process};
use crate::pods::Owner;
use crate::preflight::{self, Cost, MemoryBudget, StorageBudget};

/// A process that can be traced, as far as has been checked.
struct Fit {
    owner: Owner,
    folder: Folder,
    trace: TraceId,
}

pub fn accept(agent: &Arc<Agent>, order: Order, local: Option<Local>) -> anyhow::Result<NodeEntry> {
    let request = &order.request;
    let names = order
        .processes
        .iter()
        .flat_map(|process| [&process.pod, &process.container])
        .filter(|name| !name.is_empty());
    ensure!(
        [&request.namespace, &request.name, &request.uid].into_iter().chain(names).all(|name| is_name(name)),
        "a name is not valid"
    );
    ensure!(order.processes.len() <= MAX_PROCESSES, "more than {MAX_PROCESSES} processes");

    let _one_at_a_time = agent.captures.admitting.lock();
    if let Some(capture) = agent.captures.get(&request.uid, order.purpose == Purpose::Pacing) {
        let record = capture.record.lock();
        let is_open = record.jobs.iter().any(|job| !job.released);
        if record.order.attempt >= order.attempt || record.abandoned.is_some() || is_open {
            return Ok(record.entry(&agent.node));
        }
    }

    let mut record = Record::new(order, local);
    let checked = check_all(agent, &mut record);
    for (job, outcome) in record.jobs.iter_mut().zip(&checked) {
        if let Err(failure) = outcome {
            agent.metrics.count_trace(failure.reason.into());
            job.fail(failure.clone(), false);
            job.released = true;
        }
    }
    let Order { request, attempt, purpose, .. } = &record.order;
    tracing::info!(namespace = request.namespace, request = request.name, attempt, ?purpose, "order");

    let (capture, noted) = install(agent, record);
    for (index, fit) in checked.into_iter().enumerate().filter_map(|(index, fit)| Some((index, fit.ok()?))) {
        match &noted {
            Ok(()) => waiter::start(agent, &capture, index, fit.folder, fit.trace),
            // Without the note, a restarted agent would leave the trace in the pod.
            Err(error) => waiter::refuse(agent, &capture, index, agent.store.failure(error), false),
        }
    }
    capture.publish(agent, &capture.record.lock());
    Ok(capture.entry.borrow().clone())
}

/// The problems and the warnings that a default request for these processes would get.
pub fn rehearse(
    agent: &Agent,
    request: &RequestRef,
    processes: Vec<Candidate>,
) -> (Vec<Missing>, Vec<String>) {
    let now = Timestamp::now();
    let mut record = Record::new(
        Order {
            namespace_uid: None,
            kind: gputrace_protocol::CaptureKind::Trace,
            request: request.clone(),
            attempt: 0,
            purpose: Purpose::Trace,
            processes,
            window: Window::Timed { start: now, warmup: DEFAULT_WARMUP, duration: DEFAULT_DURATION },
            record: gputrace_api::Record::default(),
            ignore_headroom: false,
            deadline: now,
        },
        None,
    );
    let checked = check_all(agent, &mut record).into_iter().zip(&record.jobs);
    let problems = checked.filter_map(|(fit, job)| Some(Missing::new(&job.process.pod, "", fit.err()?)));
    (problems.collect(), record.warnings)
}

fn check_all(agent: &Agent, record: &mut Record) -> Vec<Result<Fit, Failure>> {
    let mut checked: Vec<_> = (0..record.jobs.len()).map(|index| check(agent, record, index)).collect();
    if !record.order.ignore_headroom {
        check_headroom(agent, record, &mut checked);
    }
    checked
}

fn check(agent: &Agent, record: &mut Record, index: usize) -> Result<Fit, Failure> {
    let id = record.jobs[index].id();
    let placements =
        host::placements(id.pid).ok().filter(|_| process::is_alive(id)).ok_or_else(preflight::gone)?;
    let owner = agent.pods.owner(&placements);
    if !owner.is_open_to(&record.order.request.namespace, &agent.namespace) {
        return Err(Reason::ProcessGone.because("The process is not in a pod of the request's namespace"));
    }
    let environment = Environment::effective(id.pid, owner.container());
    let folder = preflight::trace_folder(id, &environment)?;
    if record.local.is_none() {
        agent.store.check_room(0)?;
    }

    let (trace, holds_gpu) =
        (TraceId::unique(), !agent.gpus.held_by(id.pid).is_empty() || process::holds_gpu(id.pid));
    let job = &mut record.jobs[index];
    (job.folder, job.holds_gpu, job.entry.trace_id) = (folder.path.clone(), holds_gpu, trace.to_string());
    for warning in preflight::before_trace(id.pid, holds_gpu, &environment) {
        record.warn(warning);
    }
    Ok(Fit { owner, folder, trace })
}

fn check_headroom(agent: &Agent, record: &mut Record, checked: &mut [Result<Fit, Failure>]) {
    let cost = Cost::of(record.order.window);
    let (mut memory, mut storage) = (MemoryBudget::default(), StorageBudget::default());
    for (id, cost) in agent.registry.costs() {
        memory.claim(id.pid, cost.memory);
    }
    for (job, fit) in record.jobs.iter().zip(checked.iter()) {
        if let Ok(Fit { owner, folder, .. }) = fit {
            memory.claim(job.id().pid, cost.memory + if folder.is_in_memory() { cost.file } else { 0 });
            storage.claim(owner, &folder.path, cost.file);
        }
    }
    let mut all_known = true;
    for (job, fit) in record.jobs.iter().zip(checked) {
        let Ok(Fit { owner, folder, .. }) = fit else { continue };
        match memory
            .check(job.id().pid)
            .and_then(|known| Ok(storage.check(&agent.pods, owner, &folder.path)? && known))
        {
            Ok(known) => all_known &= known,
            Err(failure) => *fit = Err(failure),
        }
    }
    if !all_known {
        record.warn("The agent could not read how near a process is to its memory or storage limit, and traced it anyway.".to_owned());
    }
}
