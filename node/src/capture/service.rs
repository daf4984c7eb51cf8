//! Takes orders and withdrawals, and remembers each order for a while.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use gputrace_protocol::limits::{MAX_DURATION, MAX_LISTED_PROCESSES};
use gputrace_protocol::storage::{FileKey, StorageState, is_name};
use gputrace_protocol::{
    Candidate, CaptureKind, Order, Purpose, RequestRef, Sampling, StepMeasurement, TraceState, Window,
    Withdrawal, WithdrawalCause, since,
};
use jiff::Timestamp;
use parking_lot::Mutex;

use crate::capture::destination::Destination;
use crate::capture::journal::Journal;
use crate::capture::kineto::part::Part;
use crate::capture::kineto::preflight::checks::{Examination, Preflight};
use crate::capture::kineto::waiter::{self, Beginning};
use crate::capture::kineto::withdrawal;
use crate::capture::progress::{Progress, Setback};
use crate::capture::state::Capture;
use crate::capture::tombstones::Tombstones;
use crate::capture::tools::Tools;
use crate::capture::uploads::{Location, StoredArtifact};
use crate::capture::{choice, inspection};
use crate::change::{Change, Report};
use crate::host::process;

/// How long a finished order is remembered, so that a repeated one traces nothing twice and an
/// operator that was away still gets its entry.
const REMEMBERED_FOR: Duration = Duration::from_hours(1);
/// With more orders than this, one whose outcome has arrived is remembered only as long as a
/// restart of the operator may take.
const MANY_ORDERS: usize = 100;
const REMEMBERED_AMONG_MANY: Duration = Duration::from_mins(2);

/// A request has at most one order of each sort here.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    Capture(String),
    Measurement(String),
}

impl Key {
    fn of(order: &Order) -> Self {
        let uid = order.request.uid.clone();
        if order.purpose == Purpose::Pacing { Self::Measurement(uid) } else { Self::Capture(uid) }
    }
}

pub struct Captures {
    all: Mutex<HashMap<Key, Arc<Capture>>>,
    /// Its lock also lets one order, withdrawal or clean-up through at a time, so that each sees
    /// what the others did. Nothing under it may touch a pod's files or memory.
    tombstones: Mutex<Tombstones>,
    journal: Journal,
    preflight: Preflight,
    tools: Arc<Tools>,
}

impl Captures {
    pub fn new(preflight: Preflight, tools: Tools) -> Self {
        let journal = Journal(tools.store.folder.clone());
        Self {
            all: Mutex::default(),
            tombstones: Mutex::default(),
            journal,
            preflight,
            tools: Arc::new(tools),
        }
    }

    /// Checks an order's processes, notes the order, and begins to capture each that passed.
    ///
    /// A repeated order changes nothing. One that is not taken gets a report of another attempt.
    pub fn accept(&self, order: Order, destination: Destination) -> anyhow::Result<Report> {
        validate(&order)?;
        if let Some(report) = self.standing_answer(&order, &self.tombstones.lock()) {
            return Ok(report);
        }
        // An inspection only reads, so it has nothing to check first.
        let mut examination =
            (order.kind == CaptureKind::Trace).then(|| self.preflight.examine(&order, &destination));
        let tombstones = self.tombstones.lock();
        if let Some(report) = self.standing_answer(&order, &tombstones) {
            return Ok(report);
        }
        if let Some(examination) = &mut examination {
            self.preflight.check_headroom(&order, examination);
        }
        let Order { request, attempt, purpose, kind, .. } = &order;
        tracing::info!(
            namespace = request.namespace,
            request = request.name,
            attempt,
            ?purpose,
            ?kind,
            "order"
        );
        let progress = Progress::new(order, destination);
        Ok(match examination {
            Some(examination) => self.begin_traces(progress, examination),
            None => self.begin_inspection(progress),
        })
    }

    /// The answer to an order that must change nothing.
    fn standing_answer(&self, order: &Order, tombstones: &Tombstones) -> Option<Report> {
        let is_withdrawn = tombstones.has(&order.request.uid);
        let Some(capture) = self.get(&Key::of(order)) else {
            return is_withdrawn
                .then(|| Report { attempt: order.attempt.wrapping_sub(1), ..Report::default() });
        };
        let stands = capture.read(|progress| {
            progress.order.attempt >= order.attempt || progress.abandoned.is_some() || progress.is_open()
        });
        (is_withdrawn || stands).then(|| capture.report())
    }

    fn begin_inspection(&self, mut progress: Progress) -> Report {
        progress.processes.iter_mut().for_each(|process| process.entry.state = TraceState::Recording);
        // It leaves nothing in a pod, so it can do without the journal.
        let (capture, _) = self.install(progress);
        inspection::order::start(&self.tools, &capture);
        capture.report()
    }

    /// Ends an order before its time.
    fn abandon(&self, capture: &Capture, cause: WithdrawalCause) {
        match capture.read(|progress| progress.order.kind) {
            CaptureKind::Trace => withdrawal::abandon(&self.tools, capture, cause),
            CaptureKind::Inspection => inspection::order::abandon(capture, cause),
        }
    }

    /// Whether an administrator allows inspections here.
    pub fn allows_inspection(&self) -> bool {
        self.tools.readers.is_some()
    }

    fn begin_traces(&self, mut progress: Progress, Examination { fits, warnings }: Examination) -> Report {
        if let Some(earlier) = self.get(&Key::of(&progress.order)) {
            earlier.read(|earlier| progress.follow_on(earlier));
        }
        progress.warnings = warnings;
        let mut beginnings = Vec::new();
        for (index, (process, fit)) in progress.processes.iter_mut().zip(fits).enumerate() {
            match fit {
                Ok(fit) => {
                    process.folder.clone_from(&fit.folder.path);
                    (process.will_attach, process.memory_cost) = (fit.will_attach, fit.memory_cost);
                    (process.holds_gpu, process.entry.trace_id) = (fit.holds_gpu, fit.trace.to_string());
                    beginnings.push((index, Beginning::Fresh { folder: fit.folder, trace: fit.trace }));
                }
                Err(setback) => {
                    process.fail(setback);
                    process.released = true;
                    self.tools.metrics.count_trace(process.result());
                }
            }
        }
        let (capture, saved) = self.install(progress);
        for (index, beginning) in beginnings {
            let part = self.part(&capture, index);
            match &saved {
                Ok(()) => waiter::start(&part, beginning),
                // Without the journal, a restarted agent would leave the trace in the pod.
                Err(error) => part.refuse(Setback::lasting(self.tools.store.failure(error))),
            }
        }
        if capture.read(Progress::awaits_upload) {
            (self.tools.listener)(Change::UploadDue);
        }
        capture.report()
    }

    /// Notes an order in the journal and in memory, in place of its earlier attempt.
    fn install(&self, progress: Progress) -> (Arc<Capture>, io::Result<()>) {
        let key = Key::of(&progress.order);
        let capture = self.get(&key).unwrap_or_else(|| {
            Arc::new(Capture::new(progress.clone(), self.journal.clone(), Arc::clone(&self.tools.listener)))
        });
        // Listed first, so that an operator that connects now misses no report.
        self.all.lock().insert(key, Arc::clone(&capture));
        let saved = capture.try_update(|current| *current = progress);
        (capture, saved)
    }

    fn part(&self, capture: &Arc<Capture>, index: usize) -> Part {
        Part { tools: Arc::clone(&self.tools), capture: Arc::clone(capture), index }
    }

    /// Takes back what no process has yet, and refuses the request's later orders. Gives its report, if it has one.
    pub fn withdraw(&self, Withdrawal { request, cause }: &Withdrawal) -> Option<Report> {
        let mut tombstones = self.tombstones.lock();
        if is_name(&request.uid) {
            tombstones.add(&request.uid);
        }
        let [_, report] = [Key::Measurement, Key::Capture].map(|key| {
            let capture = self.get(&key(request.uid.clone()))?;
            self.abandon(&capture, *cause);
            Some(capture.report())
        });
        if *cause == WithdrawalCause::Erased
            && let Err(error) = self.tools.store.catalog.remove(&request.folder(), |_| true)
        {
            tracing::warn!(%error, request = request.name, "its traces stay until they expire");
        }
        report
    }

    /// Deletes a request's traces with these names, and keeps its others. Gives its report, if it has one.
    pub fn discard(&self, uid: &str, files: &[String]) -> Option<Report> {
        let _no_new_attempt = self.tombstones.lock();
        let capture = self.get(&Key::Capture(uid.into()))?;
        choice::discard(&self.tools, &capture, files);
        Some(capture.report())
    }

    /// Takes up what an earlier agent left open. No config is handed over again.
    pub fn recover(&self) {
        for progress in self.journal.read_all() {
            progress.learned_ranks().for_each(|(id, rank)| self.tools.learned.note_rank(id, rank));
            let processes = progress.processes.iter().enumerate();
            let open: Vec<_> =
                processes.filter(|(_, process)| !process.released).map(|(index, _)| index).collect();
            let (kind, (capture, _)) = (progress.order.kind, self.install(progress));
            if kind == CaptureKind::Inspection {
                inspection::order::end_interrupted(&capture);
                continue;
            }
            for index in open {
                waiter::start(&self.part(&capture, index), Beginning::Resumed);
            }
        }
    }

    /// Ends the orders that are past their deadlines, and forgets those that are long over.
    ///
    /// `is_in_status` says whether the status of the request with this uid has its latest report.
    pub fn sweep(&self, now: Timestamp, is_in_status: impl Fn(&str) -> bool) {
        let _no_new_attempt = self.tombstones.lock();
        let all = self.list();
        for capture in &all {
            // A process's own thread sees to the deadline too, unless the pod's files hang.
            if capture.read(|progress| progress.is_overdue(now)) {
                self.abandon(capture, WithdrawalCause::TimedOut);
            }
            capture.save_again();
            let forgotten = capture.read(|progress| {
                let has_arrived = match progress.destination {
                    Destination::Status => is_in_status(&progress.order.request.uid),
                    Destination::Caller(_) => true,
                    Destination::Operator | Destination::Measurement => false,
                };
                let limit = if all.len() > MANY_ORDERS && has_arrived {
                    REMEMBERED_AMONG_MANY
                } else {
                    REMEMBERED_FOR
                };
                let is_needed = progress.is_open()
                    || progress.awaits_upload()
                    || since(progress.changed, now) < limit
                    || progress.learned_ranks().any(|(id, _)| process::is_alive(id));
                (!is_needed).then(|| {
                    self.journal.remove(progress);
                    progress.order.clone()
                })
            });
            if let Some(order) = forgotten {
                self.all.lock().remove(&Key::of(&order));
                (self.tools.listener)(Change::Forgotten { uid: order.request.uid, purpose: order.purpose });
            }
        }
    }

    fn get(&self, key: &Key) -> Option<Arc<Capture>> {
        self.all.lock().get(key).cloned()
    }

    fn list(&self) -> Vec<Arc<Capture>> {
        self.all.lock().values().cloned().collect()
    }

    /// The number and the window of a request's latest attempt.
    pub fn latest_attempt(&self, uid: &str) -> Option<(i32, Window)> {
        Some(
            self.get(&Key::Capture(uid.into()))?
                .read(|progress| (progress.order.attempt, progress.order.window)),
        )
    }

    /// A request's latest measurement of a step.
    pub fn measurement(&self, uid: &str) -> Option<StepMeasurement> {
        Some(self.get(&Key::Measurement(uid.into()))?.read(Progress::measurement))
    }

    /// How far a request's samples have come. Ask before the processes are listed: once the samples
    /// no longer run, the processes are free.
    pub fn sampling(&self, uid: &str) -> Sampling {
        let of =
            |progress: &Progress| Sampling { round: progress.order.attempt, is_running: progress.is_open() };
        self.get(&Key::Measurement(uid.into())).map(|capture| capture.read(of)).unwrap_or_default()
    }

    /// Adds to each process all that a plan needs: its limits, and what this request's samples have shown.
    pub fn appraise(&self, request: &RequestRef, processes: &mut [Candidate]) {
        self.preflight.appraise(request, processes);
        let Some(capture) = self.get(&Key::Measurement(request.uid.clone())) else { return };
        let mut samples = capture.read(Progress::samples);
        for process in processes {
            (process.samples, process.refusal) = samples.remove(&process.process).unwrap_or_default();
        }
    }

    /// Waits until a request's latest samples have freed their processes, or have been given up.
    pub fn wait_for_samples(&self, uid: &str) {
        if let Some(capture) = self.get(&Key::Measurement(uid.into())) {
            capture.wait_for(|progress| !progress.is_open() || progress.abandoned.is_some());
        }
    }

    /// Waits until every process of a request's latest attempt is settled.
    pub fn wait_until_settled(&self, uid: &str) -> Option<Report> {
        let capture = self.get(&Key::Capture(uid.into()))?;
        Some(capture.wait_for(|progress| progress.processes.iter().all(|process| process.entry.is_settled())))
    }

    /// The reports that the operator takes from the event stream.
    pub fn reports_for_operator(&self) -> Vec<(RequestRef, Report)> {
        let report = |progress: &Progress| {
            matches!(progress.destination, Destination::Operator)
                .then(|| (progress.order.request.clone(), progress.report()))
        };
        self.list().iter().filter_map(|capture| capture.read(report)).collect()
    }

    /// The requests that still hold a process here.
    pub fn open_requests(&self) -> Vec<RequestRef> {
        let request = |progress: &Progress| progress.is_open().then(|| progress.order.request.clone());
        let mut open: Vec<_> = self.list().iter().filter_map(|capture| capture.read(request)).collect();
        open.sort_by(|one, other| one.uid.cmp(&other.uid));
        open.dedup();
        open
    }

    /// The artifacts that wait for their upload. New ones come first, since someone is waiting for them.
    pub fn due_uploads(&self) -> Vec<StoredArtifact> {
        let mut due = self.artifacts(StorageState::awaits_upload);
        due.sort_by_key(|artifact| artifact.info.trace.storage);
        due
    }

    /// Notes in its entry that a file that should be on the node is not.
    pub fn mark_lost(&self, key: &FileKey) {
        let on_node = self.artifacts(|state| state == StorageState::OnNode || state.awaits_upload());
        on_node
            .iter()
            .filter(|artifact| artifact.key == *key)
            .for_each(|artifact| _ = artifact.mark(Location::Lost));
    }

    fn artifacts(&self, is_wanted: fn(StorageState) -> bool) -> Vec<StoredArtifact> {
        self.list()
            .iter()
            .flat_map(|capture| StoredArtifact::of(capture, &self.tools.node, is_wanted))
            .collect()
    }
}

/// Refuses an order that is too large, or whose names could leave their folder.
fn validate(Order { request, processes, inspection, .. }: &Order) -> anyhow::Result<()> {
    ensure!(inspection.is_none_or(|terms| terms.duration <= MAX_DURATION), "the duration is too long");
    let of_processes = processes
        .iter()
        .flat_map(|process| [&process.pod, &process.container])
        .filter(|name| !name.is_empty());
    let mut names = [&request.namespace, &request.name, &request.uid].into_iter().chain(of_processes);
    ensure!(names.all(|name| is_name(name)), "a name is not valid");
    ensure!(processes.len() <= MAX_LISTED_PROCESSES, "more than {MAX_LISTED_PROCESSES} processes");
    Ok(())
}
