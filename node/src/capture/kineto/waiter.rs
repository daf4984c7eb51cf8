//! One process's trace, from the config in its slot to the removal of its file.
//!
//! Each has a thread, because any look at a pod's files can hang. The thread sleeps until a file
//! appears, the process polls or ends, or a deadline passes.

use std::io;
use std::ops::ControlFlow;
use std::os::fd::OwnedFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use gputrace_kineto::{self as kineto, Config, ProcessId, TraceId};
use gputrace_protocol::schedule::{first_poll, start_time};
use gputrace_protocol::{Candidate, Purpose, Reason, TraceState, Window, WithdrawalCause, since};
use jiff::Timestamp;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::artifacts::store::Address;
use crate::capture::destination::Destination;
use crate::capture::kineto::collection::{self, Collector, Outcome};
use crate::capture::kineto::delivery::Delivery;
use crate::capture::kineto::digestion::{self, Sampling};
use crate::capture::kineto::explanation::{self, Handover};
use crate::capture::kineto::meter::Meter;
use crate::capture::kineto::output::{Output, TraceFiles};
use crate::capture::kineto::part::Part;
use crate::capture::kineto::verdict::{self, Fault, FileState, Next, Probe, Seen};
use crate::capture::kineto::withdrawal::abandon;
use crate::capture::kineto::{config, window};
use crate::capture::progress::{ProcessProgress, Setback};
use crate::daemon::registry::{Follower, Following, Polls};
use crate::host::folder::Folder;
use crate::host::notifier::Wakeup;
use crate::host::process;
use crate::pods::Owner;
use crate::processes::holds::{Hold, HoldGuard};

/// A trace by steps waits for three polls, and this much longer.
const POLL_MARGIN: Duration = Duration::from_secs(5);

/// How often to look whether libkineto has closed a file that was given up.
const CLOSE_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// How a waiter comes to its trace.
pub enum Beginning {
    /// The config is still to be handed over.
    Fresh { folder: Folder, trace: TraceId },
    /// An earlier agent began the trace.
    Resumed,
}

/// Keeps other requests from the process until it is dropped.
struct Claim {
    // The slot is emptied before the process is free.
    _following: Following,
    _hold: HoldGuard,
}

struct Waiter {
    part: Part,
    order: gputrace_protocol::Order,
    destination: Destination,
    /// As it was when the waiter began.
    process: ProcessProgress,
    id: ProcessId,
    address: Address,
    wakeup: Wakeup,
    is_resumed: bool,
    /// The uid of the process's pod. Once the process has ended, nothing tells it any more.
    pod_uid: Option<String>,
}

/// Holds the process, and starts its thread. This touches none of the pod's files.
pub fn start(part: &Part, beginning: Beginning) {
    let cannot_watch = |error: io::Error| {
        Setback::passing(
            Reason::InternalError.because(format!("The agent cannot watch the process: {error}")),
        )
    };
    let waiter = match Waiter::new(part, &beginning) {
        Ok(waiter) => waiter,
        Err(error) => return part.refuse(cannot_watch(error)),
    };
    let Some(claim) = waiter.claim() else {
        let failure = Reason::ProfilerBusy
            .with_remedy("Another request took the process first", "Apply a new request.");
        return part.refuse(Setback::passing(failure));
    };
    let started = part.tools.supervisor.spawn("waiter", move || {
        // A panic drops the claim and the pod's files on its way here.
        let (outcome, unfinished) = catch_unwind(AssertUnwindSafe(|| waiter.run(beginning, claim)))
            .unwrap_or_else(|_| {
                (
                    Some(Reason::InternalError.because("The agent failed while it watched the trace").into()),
                    None,
                )
            });
        let is_pod_deleted =
            waiter.pod_uid.as_ref().is_some_and(|uid| waiter.part.tools.pods.is_deleted(uid));
        waiter.part.conclude(if is_pod_deleted { outcome.map(explanation::in_deleted_pod) } else { outcome });
        while unfinished.as_ref().is_some_and(|files| files.are_open_in(waiter.id)) {
            std::thread::sleep(CLOSE_CHECK_INTERVAL);
        }
        Ok(())
    });
    if let Err(error) = started {
        part.refuse(cannot_watch(error));
    }
}

impl Waiter {
    fn new(part: &Part, beginning: &Beginning) -> io::Result<Self> {
        let wakeup = Wakeup::new()?;
        let owner =
            part.tools.pods.owner_of(part.capture.read(|progress| progress.processes[part.index].id().pid));
        Ok(part.capture.read(|progress| Self {
            pod_uid: owner.as_ref().and_then(Owner::pod).map(|pod| pod.uid.clone()),
            part: part.clone(),
            order: progress.order.clone(),
            destination: progress.destination.clone(),
            process: progress.processes[part.index].clone(),
            id: progress.processes[part.index].id(),
            address: progress.address(&part.tools.node, part.index),
            wakeup,
            is_resumed: matches!(beginning, Beginning::Resumed),
        }))
    }

    /// Holds the process and follows its polls, unless another request has it.
    fn claim(&self) -> Option<Claim> {
        let (tools, window) = (&self.part.tools, self.order.window);
        let hold = Hold {
            request: self.order.request.clone(),
            memory_cost: self.process.memory_cost,
            blocked_since: None,
        };
        let hold = tools.holds.take(self.id, self.order.kind, hold)?;
        let warmup_start = match window {
            Window::Timed { start, warmup, .. } => Some(start - warmup),
            Window::Steps { .. } => None,
        };
        // Whether the earlier agent got to hand the config over is not always known, so assume it.
        let polls = Polls {
            handed: self.process.handed.or(self.is_resumed.then(Timestamp::now)),
            ..Polls::default()
        };
        let follower = Follower { wakeup: self.wakeup.clone(), warmup_start, polls };
        Some(Claim { _following: tools.registry.follow(self.id, follower), _hold: hold })
    }

    /// Sees the trace through. Gives no outcome when a withdrawal has settled it. It also gives the files
    /// if libkineto may still be writing them: they must stay until it has closed them.
    fn run(&self, beginning: Beginning, claim: Claim) -> (Option<Outcome>, Option<TraceFiles>) {
        let tools = &self.part.tools;
        // The earlier agent may have stored the trace, and not got to note that.
        let may_have_stored = self.is_resumed && self.order.purpose != Purpose::Pacing;
        let stored = may_have_stored.then(|| tools.store.describe(&self.address.key).ok()).flatten();
        let earlier_attempts = self.process.fallback.as_ref().map(|fallback| &fallback.entry.sha256);
        let stored = stored.filter(|stored| Some(&stored.sha256) != earlier_attempts);
        let stored = stored.map(|stored| Outcome::Stored(stored, None));
        let (folder, trace) = match beginning {
            Beginning::Fresh { folder, trace } => (Ok(folder), Some(trace)),
            Beginning::Resumed => (Folder::open(self.id, &self.process.folder), None),
        };
        let Ok(folder) = folder else {
            let failure = Reason::ProcessExited.because("The process ended while the agent was restarting");
            return (stored.or(Some(failure.into())), None);
        };
        let (files, mut sampling) =
            (TraceFiles::new(folder, &self.process.entry.trace_id, &self.order), None);
        let outcome = match stored {
            None if self.process.entry.is_open() => self.follow(&files, trace, &mut sampling),
            stored => stored,
        };
        // libkineto keeps a file open after it has given it up too, but then it has been busy and is idle again.
        let Polls { last_busy, last_idle, .. } = tools.registry.polls(self.id);
        let has_stopped = last_busy.is_some() && last_idle > last_busy;
        let unfinished = Some(files).filter(|files| !has_stopped && files.are_open_in(self.id));
        drop(claim);
        // Not for a trace that an earlier agent stored: a digest that killed it must not kill this one.
        if let Some(Outcome::Stored(_, Some(contents))) = &outcome {
            let surroundings = sampling.map(|sampling| sampling.finish(contents)).unwrap_or_default();
            digestion::digest(&tools.store, &tools.node, &self.address, &self.process, &surroundings);
        }
        (outcome, unfinished)
    }

    /// Offers the config, if there is one, and watches until the trace has an outcome.
    fn follow(
        &self,
        files: &TraceFiles,
        trace: Option<TraceId>,
        sampling: &mut Option<Sampling>,
    ) -> Option<Outcome> {
        let Part { tools, capture, index } = &self.part;
        let folder = &files.folder;
        let delivery = match self.destination.caller().map(|caller| Delivery::open(self.id.pid, &caller.file))
        {
            Some(Err(failure)) => return Some(failure.into()),
            opened => opened.and_then(Result::ok),
        };
        let Some(pidfd) = self.pidfd() else { return Some(self.explain(Fault::Gone, folder)) };
        let (mut output, mut probe) = (files.trace(), files.probe());
        // Without inotify, each poll still makes us look.
        let _subscription = tools.notifier.subscribe(&folder.handle(), &output.name, self.wakeup.clone());
        if let Some(trace) = trace {
            let handover = first_poll(&self.present_candidate(), Timestamp::now());
            let window = window::for_libkineto(&self.order, &self.process.candidate, handover);
            let config = self.config(folder, &output, window);
            // Under the progress's lock, so that a withdrawal comes wholly before or after.
            if capture
                .read(|progress| progress.processes[*index].entry.is_open() && !self.offer(config, trace))
            {
                return Some(self.explain(Fault::NoPollInTime, folder));
            }
            tracing::debug!(pid = %self.id.pid, "the config waits for a poll");
        }

        let poll_by = Timestamp::now() + self.process.candidate.poll_interval * 3 + POLL_MARGIN;
        let (mut exited, mut last_probe) = (false, None);
        let mut meter = Meter::new(self.id.pid, self.order.window);
        loop {
            let polls = tools.registry.polls(self.id);
            let (file, probe_file) = match (output.look(folder), probe.look(folder)) {
                (Ok(file), Ok(probe_file)) => (file, probe_file),
                (Err(_), _) | (_, Err(_)) if exited => {
                    return Some(self.explain(Fault::Exited, folder));
                }
                (Err(error), _) | (_, Err(error)) => return Some(collection::unreadable(&error).into()),
            };
            if sampling.is_none() && file != FileState::Absent {
                *sampling = Some(Sampling::start(
                    &tools.gpus,
                    tools.readers.as_ref().filter(|_| self.wants_lines()),
                    self.id,
                ));
            }
            let next_sample = sampling.as_mut().and_then(Sampling::read);
            let deadline = self.note(polls.handed, file).continue_value()?;
            let is_metered = self.order.purpose == Purpose::Pacing && file != FileState::Absent;
            let next_reading = is_metered.then(|| meter.read()).flatten();
            let seen = Seen {
                window: self.order.window,
                poll_by,
                polls,
                file,
                probe_file,
                last_probe,
                exited,
                will_attach: self.process.will_attach,
                holds_gpu: self.process.holds_gpu,
            };
            match verdict::next(&seen, Timestamp::now()) {
                Next::Wait(until) => {
                    let wake = until.into_iter().chain(deadline).chain(next_reading).chain(next_sample).min();
                    exited = self.wakeup.wait(&pidfd, wake.map(|time| since(Timestamp::now(), time)));
                }
                Next::Probe => last_probe = Some(self.offer_probe(folder, &probe, last_probe)),
                Next::Collect => {
                    let collector = Collector {
                        tools,
                        folder,
                        process: &self.process,
                        window: self.order.window,
                        meter: &meter,
                        destination: &self.destination,
                        delivery: delivery.as_ref(),
                        address: &self.address,
                        has_exited: exited,
                    };
                    return Some(self.collect(&collector, output.file()?));
                }
                // A poll may have taken the config just now.
                Next::Fail(_) if polls.handed.is_none() && !tools.registry.take_back(self.id) => {}
                Next::Fail(fault) => {
                    if let Some(probe) = last_probe.filter(|_| probe_file != FileState::Absent) {
                        self.note_tick(probe.start);
                    }
                    return Some(self.explain(fault, folder));
                }
            }
        }
    }

    /// Whether stacks from outside could name a straggler's line, which the trace itself would not.
    fn wants_lines(&self) -> bool {
        let is_stored = matches!(self.destination, Destination::Status | Destination::Operator);
        is_stored && self.process.candidate.shows_training && !self.order.record.stacks
    }

    /// Offers the next probe, with a start that is planned like that of a trace by duration.
    fn offer_probe(&self, folder: &Folder, output: &Output, last: Option<Probe>) -> Probe {
        let number = last.map_or(1, |probe| probe.number.saturating_add(1));
        let process = self.present_candidate();
        let start = start_time(&[&process], Duration::ZERO, Timestamp::now(), Duration::ZERO, number.into());
        self.offer(
            self.config(folder, output, kineto::Window::ProbeAt { start: start.into() }),
            TraceId::unique(),
        );
        Probe { number, start }
    }

    /// The process, with its next poll and its tick as they are now.
    fn present_candidate(&self) -> Candidate {
        let mut process = self.process.candidate.clone();
        self.part.tools.registry.update(self.id, |client| {
            (process.next_poll, process.tick) = (client.cadence.next_poll(), client.tick);
        });
        process
    }

    /// Notes the end of a timed trace, from which the profiler thread counts its ticks.
    fn note_tick(&self, end: Timestamp) {
        self.part.tools.registry.update(self.id, |client| client.tick = Some(end));
    }

    fn collect(&self, collector: &Collector<'_>, file: &std::fs::File) -> Outcome {
        if let Window::Timed { start, duration, .. } = self.order.window {
            self.note_tick(start + duration);
        }
        tracing::debug!(pid = %self.id.pid, "the file is complete");
        if self.part.capture.read(|progress| progress.abandoned == Some(WithdrawalCause::Erased)) {
            return Reason::Cancelled.because("The request was deleted").into();
        }
        collector.collect(file).unwrap_or_else(Outcome::Failed)
    }

    fn pidfd(&self) -> Option<OwnedFd> {
        let pidfd = pidfd_open(Pid::from_raw(self.id.pid.0)?, PidfdFlags::empty()).ok()?;
        process::is_alive(self.id).then_some(pidfd)
    }

    /// The config that makes libkineto write this output.
    fn config(&self, folder: &Folder, output: &Output, window: kineto::Window) -> Option<Config> {
        let settings = match &self.destination {
            Destination::Caller(caller) => caller.settings.clone(),
            _ => self.part.tools.base_config.get(),
        };
        config::build(settings, self.order.record, folder, &output.name, window)
    }

    /// Puts a config in the process's slot, and says whether that worked.
    fn offer(&self, config: Option<Config>, trace: TraceId) -> bool {
        config.is_some_and(|config| self.part.tools.registry.offer(self.id, config, trace).is_ok())
    }

    /// Brings the progress up to date, and enforces the order's deadline. It breaks when a
    /// withdrawal has ended the trace, and otherwise gives the deadline if that is still ahead.
    fn note(&self, handed: Option<Timestamp>, file: FileState) -> ControlFlow<(), Option<Timestamp>> {
        let Part { tools, capture, index } = &self.part;
        let (process, abandoned) =
            capture.read(|progress| (progress.processes[*index].clone(), progress.abandoned));
        if !process.entry.is_open() {
            return ControlFlow::Break(());
        }
        let begins = process.entry.state == TraceState::Waiting && file != FileState::Absent;
        if begins {
            // A probe that still waits in the slot would come after the trace.
            tools.registry.take_back(self.id);
        }
        if begins || (process.handed != handed && !self.is_resumed) {
            capture.update(|progress| {
                let process = &mut progress.processes[*index];
                process.handed = process.handed.or(handed.filter(|_| !self.is_resumed));
                if begins && process.entry.is_open() {
                    process.entry.state = TraceState::Recording;
                }
            });
        }
        match abandoned {
            None if Timestamp::now() < self.order.deadline => {
                return ControlFlow::Continue(Some(self.order.deadline));
            }
            None => abandon(tools, capture, WithdrawalCause::TimedOut),
            Some(_) if matches!(self.order.window, Window::Steps { .. }) => {
                tools.holds.mark_blocked(self.id, &self.order.request, Timestamp::now());
            }
            Some(_) => {}
        }
        ControlFlow::Continue(None)
    }

    fn explain(&self, fault: Fault, folder: &Folder) -> Outcome {
        let handover = match (self.is_resumed, self.process.handed) {
            (false, _) => Handover::ByThisAgent,
            (true, Some(_)) => Handover::ByEarlierAgent,
            (true, None) => Handover::Unknown,
        };
        explanation::explain(fault, handover, self.id, folder)
    }
}
