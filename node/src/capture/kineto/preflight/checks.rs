//! Runs the checks for all of an order's processes.

use std::sync::Arc;

use gputrace_kineto::{ProcessId, TraceId};
use gputrace_protocol::limits::{DEFAULT_DURATION, DEFAULT_WARMUP};
use gputrace_protocol::{
    Candidate, CaptureKind, Missing, Order, Purpose, Reason, RecordOptions, RequestRef, Window,
};
use jiff::Timestamp;

use crate::artifacts::store::Store;
use crate::capture::destination::Destination;
use crate::capture::kineto::preflight::cost::Cost;
use crate::capture::kineto::preflight::folder::trace_folder;
use crate::capture::kineto::preflight::memory::MemoryBudget;
use crate::capture::kineto::preflight::storage::StorageBudget;
use crate::capture::kineto::preflight::warnings;
use crate::capture::progress::{Setback, gone};
use crate::host::environment::Environment;
use crate::host::folder::Folder;
use crate::host::watchdog::{NoAnswer, Pending, Subject, Watchdog};
use crate::host::{devices, process};
use crate::pods::{Owner, Pods};
use crate::processes::holds::Holds;
use crate::telemetry::gpus::Gpus;

#[derive(Clone)]
pub struct Preflight {
    pub pods: Arc<Pods>,
    pub holds: Arc<Holds>,
    pub store: Arc<Store>,
    pub gpus: Gpus,
    pub watchdog: Arc<Watchdog>,
}

/// What the checks have found so far.
pub(crate) struct Examination {
    /// One for each process of the order.
    pub fits: Vec<Result<Fit, Setback>>,
    pub warnings: Vec<String>,
}

/// A process that can be traced, as far as has been checked.
pub(crate) struct Fit {
    pub folder: Folder,
    pub trace: TraceId,
    pub holds_gpu: bool,
    id: ProcessId,
    owner: Owner,
    is_folder_in_memory: bool,
    warnings: Vec<String>,
    /// Whether the use below its storage limits is known, or why the trace does not fit there.
    storage: Result<bool, gputrace_protocol::Failure>,
}

/// What a default request would meet.
pub struct Rehearsal {
    pub problems: Vec<Missing>,
    pub warnings: Vec<String>,
}

impl Preflight {
    /// Makes the checks that look into the pods. Each has a deadline, but call this with no lock held.
    pub(crate) fn examine(&self, order: &Order, destination: &Destination) -> Examination {
        let looks: Vec<_> =
            order.processes.iter().map(|candidate| self.look_at(candidate, &order.request)).collect();
        let room = if destination.caller().is_some() { Ok(()) } else { self.store.check_room(0) };
        let finish = |look: Result<Pending<Result<Fit, Setback>>, Setback>| {
            let fit = look?.wait().map_err(|NoAnswer| hangs())??;
            room.clone().map(|()| fit).map_err(Setback::lasting)
        };
        let mut examination =
            Examination { fits: looks.into_iter().map(finish).collect(), warnings: Vec::new() };
        for warning in examination.fits.iter().flatten().flat_map(|fit| &fit.warnings) {
            if !examination.warnings.contains(warning) {
                examination.warnings.push(warning.clone());
            }
        }
        if !order.ignore_headroom {
            let mut budget = StorageBudget::default();
            for fit in examination.fits.iter().flatten() {
                budget.claim(&fit.owner, &fit.folder.path, Cost::of(order.window).file);
            }
            budget.measure(&self.pods, &self.watchdog);
            for fit in examination.fits.iter_mut().flatten() {
                fit.storage = budget.check(&fit.owner, &fit.folder.path);
            }
        }
        examination
    }

    /// Begins to check one process.
    fn look_at(
        &self,
        candidate: &Candidate,
        request: &RequestRef,
    ) -> Result<Pending<Result<Fit, Setback>>, Setback> {
        let id = process::from_wire(candidate.process);
        let owner = self.pods.owner_of(id.pid).filter(|_| process::is_alive(id));
        let owner = owner.ok_or_else(|| Setback::lasting(gone()))?;
        if !self.pods.may_reach(&request.namespace, &owner) {
            let failure =
                Reason::ProcessGone.because("The process is not in a pod of the request's namespace");
            return Err(Setback::lasting(failure));
        }
        let has_context = !self.gpus.held_by(id.pid).is_empty();
        Ok(self.watchdog.start(Subject::Files(id), move || {
            let environment =
                Environment::effective(id.pid, owner.container().map(|container| &container.environment));
            let folder = trace_folder(id, &environment).map_err(Setback::lasting)?;
            let holds_gpu = has_context || devices::has_gpu_open(id.pid);
            Ok(Fit {
                is_folder_in_memory: folder.is_in_memory(),
                folder,
                trace: TraceId::unique(),
                holds_gpu,
                id,
                owner,
                warnings: warnings::before_trace(id.pid, holds_gpu, &environment),
                storage: Ok(true),
            })
        }))
    }

    /// Refuses the processes that the trace may take past a limit. It counts the traces that are
    /// under way, so call it for one order at a time. It touches no pod.
    pub(crate) fn check_headroom(&self, order: &Order, examination: &mut Examination) {
        if order.ignore_headroom {
            return;
        }
        let (cost, mut memory) = (Cost::of(order.window), MemoryBudget::default());
        for (id, bytes) in self.holds.memory_costs() {
            memory.claim(id.pid, bytes);
        }
        for fit in examination.fits.iter().flatten() {
            memory.claim(fit.id.pid, cost.memory + if fit.is_folder_in_memory { cost.file } else { 0 });
        }
        let mut is_all_known = true;
        for outcome in &mut examination.fits {
            let Ok(fit) = outcome else { continue };
            match memory.check(fit.id.pid).and_then(|is_known| Ok(fit.storage.clone()? && is_known)) {
                Ok(is_known) => is_all_known &= is_known,
                Err(failure) => *outcome = Err(Setback::lasting(failure)),
            }
        }
        if !is_all_known {
            examination.warnings.push(
                "The agent could not read how near a process is to its memory or storage limit, and traced it anyway."
                    .to_owned(),
            );
        }
    }

    /// Makes every check of a default request for these processes, and writes to the data folder as it would.
    pub fn rehearse(&self, request: &RequestRef, processes: Vec<Candidate>) -> Rehearsal {
        let now = Timestamp::now();
        let order = Order {
            request: request.clone(),
            namespace_uid: None,
            erase_with_request: false,
            kind: CaptureKind::Trace,
            attempt: 0,
            purpose: Purpose::Trace,
            processes,
            window: Window::Timed { start: now, warmup: DEFAULT_WARMUP, duration: DEFAULT_DURATION },
            record: RecordOptions::default(),
            ignore_headroom: false,
            deadline: now,
        };
        let mut examination = self.examine(&order, &Destination::Status);
        self.check_headroom(&order, &mut examination);
        let unwritable = self.store.check_writable().err().map(|error| self.store.failure(&error));
        let problem = |(fit, candidate): (Result<Fit, Setback>, &Candidate)| {
            let failure = fit.err().map(|setback| setback.failure).or_else(|| unwritable.clone())?;
            Some(Missing::new(&candidate.pod, "", failure))
        };
        let problems = examination.fits.into_iter().zip(&order.processes).filter_map(problem).collect();
        Rehearsal { problems, warnings: examination.warnings }
    }
}

/// Another attempt is worth it: this process then fails at once, and no longer makes the others miss their start.
fn hangs() -> Setback {
    Setback::passing(Reason::TraceFolderNotWritable.with_remedy(
        "The process's trace folder, or another file system that it uses, does not answer",
        "Check the pod's network mounts, or name a local folder in KINETO_ONDEMAND_TRACE_DIR.",
    ))
}
