//! Runs the checks for all of an order's processes.

use std::sync::Arc;
use std::time::Duration;

use gputrace_inspect::read::Readers;
use gputrace_kineto::{ProcessId, TraceId};
use gputrace_protocol::headroom::Price;
use gputrace_protocol::plan::{self, Length, Plan, Wish};
use gputrace_protocol::{
    Candidate, Failure, Missing, Order, Reason, RecordOptions, RequestRef, Resource, Window,
};
use jiff::Timestamp;

use crate::artifacts::store::Store;
use crate::capture::destination::Destination;
use crate::capture::kineto::preflight::attach::Profiler;
use crate::capture::kineto::preflight::folder::trace_folder;
use crate::capture::kineto::preflight::limits::limit;
use crate::capture::kineto::preflight::memory::Memory;
use crate::capture::kineto::preflight::storage::RecentUse;
use crate::capture::kineto::preflight::teardown::{self, Teardown};
use crate::capture::kineto::preflight::{headroom, warnings};
use crate::capture::progress::{Setback, gone};
use crate::daemon::base_config::BaseConfig;
use crate::host::environment::Environment;
use crate::host::folder::Folder;
use crate::host::watchdog::{NoAnswer, Pending, Subject, Watchdog};
use crate::host::{devices, process};
use crate::pods::{Owner, Pods};
use crate::processes::holds::Holds;
use crate::processes::learned::Learned;
use crate::telemetry::gpus::Gpus;

/// The name of libkineto's profiler thread, as far as Linux keeps it.
const PROFILER_THREAD: &str = "Kineto Activity";

/// A waiting request is surveyed each second, and a count may walk many files. Its order counts them afresh.
const RECOUNT_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Preflight {
    /// The node's name.
    pub node: String,
    pub pods: Arc<Pods>,
    pub base_config: Arc<BaseConfig>,
    pub recent_storage_use: Arc<RecentUse>,
    pub holds: Arc<Holds>,
    pub learned: Arc<Learned>,
    pub store: Arc<Store>,
    pub gpus: Gpus,
    /// Absent where inspections are turned off.
    pub readers: Option<Arc<Readers>>,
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
    /// Its trace should have GPU events.
    pub holds_gpu: bool,
    /// Its profiler attaches at this trace.
    pub will_attach: bool,
    /// The memory that the trace may add to it, in bytes.
    pub memory_cost: u64,
    /// With its limits, and what it has learned of its profiler.
    process: Candidate,
    id: ProcessId,
    owner: Owner,
    warnings: Vec<String>,
    /// Whether the use below each of its limits could be read, or why it is not safe to go on without.
    are_limits_known: Result<bool, Failure>,
}

/// Whether a look at a process also finds what a trace may do to it, for which it reads the process's libraries.
#[derive(Clone, Copy)]
enum Hazards {
    Find,
    Skip,
}

/// What a default request would meet.
#[derive(Default)]
pub struct Rehearsal {
    pub problems: Vec<Missing>,
    pub warnings: Vec<String>,
}

impl Preflight {
    /// Makes the checks that look into the pods. Each has a deadline, but call this with no lock held.
    pub(crate) fn examine(&self, order: &Order, destination: &Destination) -> Examination {
        let mut fits = self.look_at_all(&order.request, &order.processes, Hazards::Find);
        let is_stored = matches!(destination, Destination::Status | Destination::Operator);
        let room = if is_stored { self.store.check_room(0) } else { Ok(()) };
        if let Err(failure) = room.and_then(|()| check_start(order)) {
            refuse_all(&mut fits, &Setback::lasting(failure));
        }
        if !order.ignore_headroom {
            self.add_storage_limits(&mut fits, &order.request, Duration::ZERO);
        }
        let mut warnings = Vec::new();
        for warning in fits.iter().flatten().flat_map(|fit| &fit.warnings) {
            if !warnings.contains(warning) {
                warnings.push(warning.clone());
            }
        }
        Examination { fits, warnings }
    }

    /// Adds to each process its limits, and what its profiler needs. One that a request holds stays as it
    /// is, and so does one that cannot be traced: an order for it will say why.
    pub fn appraise(&self, request: &RequestRef, processes: &mut [Candidate]) {
        let mut free: Vec<_> = processes.iter_mut().filter(|process| process.held_by.is_none()).collect();
        let mut fits = self.look_at_all(request, free.iter().map(|process| &**process), Hazards::Skip);
        self.add_storage_limits(&mut fits, request, RECOUNT_INTERVAL);
        self.add_memory_limits(&mut fits);
        for (process, fit) in free.iter_mut().zip(fits) {
            match fit {
                Ok(fit) => **process = fit.process,
                // It may have ended since its last trace. Nobody must wait for a dead process's CUPTI teardown.
                Err(_) => process.is_resting = false,
            }
        }
    }

    fn look_at_all<'a>(
        &self,
        request: &RequestRef,
        processes: impl IntoIterator<Item = &'a Candidate>,
        hazards: Hazards,
    ) -> Vec<Result<Fit, Setback>> {
        let looks: Vec<_> =
            processes.into_iter().map(|candidate| self.look_at(candidate, request, hazards)).collect();
        looks.into_iter().map(|look| look?.wait().map_err(|NoAnswer| hangs())?).collect()
    }

    /// Begins to check one process.
    fn look_at(
        &self,
        candidate: &Candidate,
        request: &RequestRef,
        hazards: Hazards,
    ) -> Result<Pending<Result<Fit, Setback>>, Setback> {
        if let Some(refusal) = &candidate.refusal {
            return Err(Setback::lasting(refusal.clone()));
        }
        let id = process::from_wire(candidate.process);
        let owner = self.pods.owner_of(id.pid).filter(|_| process::is_alive(id));
        let owner = owner.ok_or_else(|| Setback::lasting(gone()))?;
        if !self.pods.may_reach(&request.namespace, &owner) {
            let failure =
                Reason::ProcessGone.because("The process is not in a pod of the request's namespace");
            return Err(Setback::lasting(failure));
        }
        let (has_context, has_nvml) = (!self.gpus.held_by(id.pid).is_empty(), self.gpus.are_known());
        let (node, learned, candidate) = (self.node.clone(), self.learned.of(id), candidate.clone());
        let readers = self.readers.clone();
        let always_records_stacks = self.base_config.get().options.stacks;
        Ok(self.watchdog.start(Subject::Files(id), move || {
            let environment =
                Environment::effective(id.pid, owner.container().map(|container| &container.environment));
            let folder = trace_folder(id, &environment).map_err(Setback::lasting)?;
            let profiler = Profiler {
                uses_gpu: has_context || devices::has_gpu_open(id.pid),
                tears_down: environment.get("TEARDOWN_CUPTI") == Some("1"),
                was_traced_by_earlier_agent: candidate.tick.is_none()
                    && process::thread_names(id.pid).iter().any(|name| name == PROFILER_THREAD),
                learned,
            };
            // Any importer of torch has the device files open, so they count only where NVML cannot tell.
            let holds_gpu = has_context || (profiler.uses_gpu && !has_nvml);
            let warnings = match hazards {
                Hazards::Find => {
                    let teardown = if profiler.tears_down {
                        teardown::check(readers.as_ref(), id)?
                    } else {
                        Teardown::Off
                    };
                    warnings::before_trace(id.pid, holds_gpu, teardown, &environment)
                }
                Hazards::Skip => Vec::new(),
            };
            let place = format!("in the trace folder {}", folder.path);
            let process = Candidate {
                uses_gpu: profiler.uses_gpu,
                attach_time: profiler.attach_time(),
                is_resting: profiler.is_resting(Timestamp::now()),
                limits: vec![limit(&node, folder.device(), Resource::Volume, folder.free_bytes(), place)],
                always_records_stacks,
                writes_to_memory: folder.is_in_memory(),
                ..candidate
            };
            Ok(Fit {
                folder,
                trace: TraceId::unique(),
                holds_gpu,
                will_attach: profiler.will_attach(),
                memory_cost: 0,
                process,
                id,
                owner,
                warnings,
                are_limits_known: Ok(true),
            })
        }))
    }

    /// Adds the kubelet's limits. It counts the pods' files, within a deadline, unless this request's last count is within `max_age`.
    fn add_storage_limits(&self, fits: &mut [Result<Fit, Setback>], request: &RequestRef, max_age: Duration) {
        let folders = fits.iter().flatten().map(|fit| (&fit.owner, fit.folder.path.as_str()));
        let used =
            self.recent_storage_use.measure(folders, &self.pods, &self.watchdog, &request.uid, max_age);
        for fit in fits.iter_mut().flatten() {
            fit.are_limits_known =
                used.limits(&self.node, &fit.owner, &fit.folder.path).map(|(limits, is_known)| {
                    fit.process.limits.extend(limits);
                    is_known
                });
        }
    }

    /// Adds the memory limits, less what the traces under way may take. It touches no pod.
    fn add_memory_limits(&self, fits: &mut [Result<Fit, Setback>]) {
        let claims = self.holds.memory_costs().into_iter().map(|(id, bytes)| (id.pid, bytes));
        let mut memory = Memory::now(&self.node, claims);
        for fit in fits.iter_mut().flatten() {
            let (limits, is_known) = memory.limits(fit.id.pid);
            fit.process.limits.extend(limits);
            if let Ok(is_all_known) = &mut fit.are_limits_known {
                *is_all_known &= is_known;
            }
        }
    }

    /// Refuses all of an order's processes if its traces may pass a limit of any. It counts the traces
    /// that are under way, so call it for one order at a time. It touches no pod.
    pub(crate) fn check_headroom(&self, order: &Order, Examination { fits, warnings }: &mut Examination) {
        for fit in fits.iter_mut().flatten() {
            let length = headroom::length(order, &fit.process);
            fit.memory_cost = Price::of(&fit.process, order.record).memory(length);
        }
        if order.ignore_headroom {
            return;
        }
        self.add_memory_limits(fits);
        if fits.iter().flatten().any(|fit| fit.are_limits_known == Ok(false)) {
            warnings.push(
                "The agent could not read how near a process is to its memory or storage limit, and traced it anyway."
                    .to_owned(),
            );
        }
        for outcome in fits.iter_mut() {
            if let Ok(Fit { are_limits_known: Err(failure), .. }) = outcome {
                *outcome = Err(Setback::lasting(failure.clone()));
            }
        }
        let processes: Vec<_> = fits.iter().flatten().map(|fit| &fit.process).collect();
        if let Err(failure) = headroom::check(order, &processes) {
            // It fitted when it was planned, so the next attempt is planned with what is free now.
            refuse_all(fits, &Setback { failure, is_retryable: order.is_planned });
        }
    }

    /// Makes every check of a default request for these processes, and writes to the data folder as it would.
    pub fn rehearse(&self, request: &RequestRef, processes: &[Candidate]) -> Rehearsal {
        let mut fits = self.look_at_all(request, processes, Hazards::Find);
        self.add_storage_limits(&mut fits, request, Duration::ZERO);
        self.add_memory_limits(&mut fits);
        let appraised =
            fits.iter().flatten().map(|fit| Candidate { is_resting: false, ..fit.process.clone() });
        let mut appraised: Vec<_> = appraised.collect();
        let wish = Wish {
            length: Length::AtMost(plan::default_duration(&appraised)),
            warmup: None,
            record: RecordOptions::default(),
            ignore_headroom: false,
            is_one_job: false,
            attempt: 1,
            time_left: Duration::MAX,
        };
        // A request would wait for the traces under way, so they are no problem.
        let refusal =
            if let Plan::Refuse(failure) = plan::plan(&wish, &mut appraised) { Some(failure) } else { None };
        let unwritable = self.store.check_writable().err().map(|error| self.store.failure(&error));
        let of_all = self.store.check_room(0).err().or(refusal).or(unwritable);

        let warnings = fits.iter().flatten().flat_map(|fit| fit.warnings.clone()).collect();
        let problem = |(fit, candidate): (Result<Fit, Setback>, &Candidate)| {
            let own = fit.map_or_else(|setback| Some(setback.failure), |fit| fit.are_limits_known.err());
            Some(Missing::new(&candidate.pod, "", own.or_else(|| of_all.clone())?))
        };
        Rehearsal { problems: fits.into_iter().zip(processes).filter_map(problem).collect(), warnings }
    }
}

fn refuse_all(fits: &mut [Result<Fit, Setback>], setback: &Setback) {
    fits.iter_mut().filter(|fit| fit.is_ok()).for_each(|fit| *fit = Err(setback.clone()));
}

/// Refuses a start that lies past the deadline. libkineto would keep it, and take no other request until then.
fn check_start(order: &Order) -> Result<(), Failure> {
    match order.window {
        Window::Timed { start, .. } if start >= order.deadline => Err(Reason::Timeout
            .because("The trace could not have started before the timeout, so the process was left alone")),
        _ => Ok(()),
    }
}

/// Another attempt is worth it: this process then fails at once, and no longer makes the others miss their start.
fn hangs() -> Setback {
    Setback::passing(Reason::TraceFolderNotWritable.with_remedy(
        "The process's trace folder, or another file system that it uses, does not answer",
        "Check the pod's network mounts, or name a local folder in KINETO_ONDEMAND_TRACE_DIR.",
    ))
}
