//! One simulated agent: its orders and its files. It reports each change of each process, as a real one does.

use std::collections::HashMap;
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use gputrace_analysis::{Context, Digested};
use gputrace_protocol::pace::Pace;
use gputrace_protocol::storage::{DIGEST, FileKey, INFO, INSPECTION, TRACE, TraceInfo};
use gputrace_protocol::{
    Candidate, CaptureKind, Event, FileSelection, Member, NodeEntry, Order, PodRef, ProcessRef, Roster,
    RosterPod, Sampling, Survey, TraceEntry, TraceState, Window, Worker, since,
};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, Time};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::sync::{broadcast, watch};

use super::inspections::inspection;
use super::job::{EXPORT_TIME, Job};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    None,
    /// It keeps its connection, and answers no call.
    Frozen,
    /// It answers, and its processes never finish recording.
    Stuck,
    /// It refuses every call, and has no files.
    Gone,
    /// It takes no file of a manifest, and serves those that it has.
    DiskFull,
}

pub struct Agent {
    job: Arc<Job>,
    index: usize,
    namespace: String,
    pod: PodRef,
    /// Thousands of real nodes would each work theirs out at the same time.
    pub(super) inspection_outline: gputrace_inspect::Digest,
    pub(super) events: broadcast::Sender<Event>,
    pub(super) fault: watch::Sender<Fault>,
    pub(super) state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    /// By the request's uid.
    pub captures: HashMap<String, (Order, NodeEntry)>,
    /// Those that the operator has sent, by their keys.
    pub manifest_files: HashMap<String, Vec<u8>>,
    pub log: Option<FileKey>,
    times_ordered: usize,
}

impl Agent {
    pub(super) fn new(job: &Arc<Job>, index: usize, namespace: &str, pod: PodRef) -> Self {
        Self {
            inspection_outline: inspection_digest(job, index).outline(),
            job: Arc::clone(job),
            index,
            namespace: namespace.into(),
            pod,
            events: broadcast::Sender::new(4 * job.ranks_of(index).len() + 16),
            fault: watch::Sender::new(Fault::None),
            state: Mutex::default(),
        }
    }

    pub fn name(&self) -> String {
        Job::node_name(self.index)
    }

    pub fn ranks(&self) -> Range<usize> {
        self.job.ranks_of(self.index)
    }

    pub fn set(&self, fault: Fault) {
        self.fault.send_replace(fault);
    }

    /// How many orders with processes in them it has taken.
    pub fn times_ordered(&self) -> usize {
        self.state.lock().times_ordered
    }

    /// The traces that it still has, of all requests.
    pub fn kept_traces(&self) -> usize {
        self.state
            .lock()
            .captures
            .values()
            .flat_map(|(_, entry)| &entry.traces)
            .filter(|trace| trace.is_kept())
            .count()
    }

    pub fn has_manifest_file(&self, name: &str) -> bool {
        self.state.lock().manifest_files.keys().any(|key| key.ends_with(name))
    }

    pub(super) fn knows_its_log(&self) -> bool {
        self.state.lock().log.is_some()
    }

    /// An operator that is not listening gets the same when it connects.
    pub(super) fn announce(&self, event: Event) {
        let _ = self.events.send(event);
    }

    pub(super) fn workers(&self) -> impl Iterator<Item = Worker> {
        let worker = |(gpu, rank): (i64, usize)| Worker {
            id: format!("{}-1", 100 + rank),
            rank: rank.try_into().ok(),
            pod: self.pod.name.clone(),
            container: "pytorch".into(),
            node: self.name(),
            pid: (100 + rank).try_into().unwrap(),
            start_time: Some(Time(Timestamp::constant(1_600_000_000, 0))),
            alive: true,
            gpus: vec![gpu],
            ..Worker::default()
        };
        (0..).zip(self.ranks()).map(worker)
    }

    pub(super) fn is_culprit(&self, worker: &Worker) -> bool {
        worker.rank == self.job.culprit.try_into().ok()
    }

    pub(super) fn roster(&self) -> Roster {
        let member = |worker: Worker| Member {
            process: ProcessRef { host_pid: worker.pid, start_time: 1 },
            is_worker: true,
            worker,
        };
        let (namespace, name, log) =
            (self.namespace.clone(), self.pod.name.clone(), self.state.lock().log.clone());
        let pod = RosterPod { namespace, name, members: self.workers().map(member).collect(), log };
        Roster { pods: [(self.pod.uid.clone(), pod)].into() }
    }

    pub(super) async fn report_paces(self: Arc<Self>) {
        for steps in (0..).step_by(2) {
            let (namespace, pod) = (self.namespace.clone(), self.pod.name.clone());
            let pace = Pace {
                namespace,
                pod,
                step_seconds: Some(0.5),
                steps,
                silent_seconds: Some(0.1),
                ..Pace::default()
            };
            self.announce(Event::Paces { pods: vec![pace] });
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    /// Its processes have no limit on their memory, so no trace needs a sample first.
    pub(super) fn survey(&self) -> Survey {
        let now = Timestamp::now();
        let candidate = |Worker { rank, pod, container, pid, .. }| {
            let phase = POLL_INTERVAL * (u32::try_from(pid).unwrap() * 37 % 1000) / 1000;
            Candidate {
                process: ProcessRef { host_pid: pid, start_time: 1 },
                next_poll: now + phase,
                poll_interval: POLL_INTERVAL,
                tick: Some(now - phase),
                shows_training: true,
                uses_gpu: true,
                pod,
                container,
                pid,
                rank,
                ..Candidate::default()
            }
        };
        let candidates = self.workers().map(candidate).collect();
        Survey { asked: now, now, candidates, sampling: Some(Sampling::default()), ..Survey::default() }
    }

    pub(super) fn admit(self: &Arc<Self>, mut order: Order) -> NodeEntry {
        let (mut state, uid) = (self.state.lock(), order.request.uid.clone());
        if let Some((_, entry)) = state.captures.get(&uid).filter(|(_, entry)| entry.attempt >= order.attempt)
        {
            return entry.clone();
        }
        let waiting = |Candidate { pod, container, pid, rank, .. }| TraceEntry {
            pod,
            container,
            pid,
            rank,
            trace_id: format!("{uid}-{pid}"),
            ..TraceEntry::default()
        };
        let traces: Vec<_> = std::mem::take(&mut order.processes).into_iter().map(waiting).collect();
        state.times_ordered += usize::from(!traces.is_empty());
        let entry = NodeEntry { name: self.name(), attempt: order.attempt, traces, ..NodeEntry::default() };
        tokio::spawn(Arc::clone(self).capture(order.clone(), entry.traces.len()));
        state.captures.insert(uid, (order, entry.clone()));
        entry
    }

    async fn capture(self: Arc<Self>, order: Order, processes: usize) {
        let (start, end, suffix) = match (order.inspection, order.window) {
            (Some(terms), _) => (Timestamp::now(), Timestamp::now() + terms.duration, INSPECTION),
            (None, Window::Timed { start, duration, .. }) => (start, start + duration + EXPORT_TIME, TRACE),
            (None, Window::Steps { .. }) => panic!("the simulated job is traced only by duration"),
        };
        let change = |change: &dyn Fn(&mut NodeEntry)| {
            let mut state = self.state.lock();
            let entry = &mut state.captures.get_mut(&order.request.uid).unwrap().1;
            change(entry);
            self.announce(Event::Entry { request: order.request.clone(), entry: entry.clone() });
        };
        tokio::time::sleep(since(Timestamp::now(), start)).await;
        if order.kind == CaptureKind::Trace {
            (0..processes)
                .for_each(|index| change(&|entry| entry.traces[index].state = TraceState::Recording));
        }
        tokio::time::sleep(since(Timestamp::now(), end)).await;
        drop(self.fault.subscribe().wait_for(|&fault| fault == Fault::None).await);
        let store = |trace: &mut TraceEntry| {
            let (key, bytes) = (
                order.request.file(&format!("{}_pytorch_pid{}{suffix}", trace.pod, trace.pid)),
                small_file(trace),
            );
            (trace.state, trace.path) = (TraceState::Stored, format!("/var/lib/gputrace/{key}"));
            (trace.size_bytes, trace.sha256) =
                (bytes.len().try_into().ok(), hex::encode(Sha256::digest(&bytes)));
        };
        if order.kind == CaptureKind::Trace {
            (0..processes).for_each(|index| change(&|entry| store(&mut entry.traces[index])));
        }
        change(&|entry| {
            entry.traces.iter_mut().filter(|trace| !trace.is_settled()).for_each(store);
            entry.stored_time = Some(MicroTime(end));
        });
    }

    pub(super) fn discard(&self, FileSelection { request, files }: &FileSelection) -> Option<NodeEntry> {
        let mut state = self.state.lock();
        let (order, entry) = state.captures.get_mut(&request.uid)?;
        let is_first = std::mem::take(&mut order.awaits_choice);
        for trace in entry
            .traces
            .iter_mut()
            .filter(|trace| is_first && files.iter().any(|file| file == trace.file_name()))
        {
            (trace.discarded, trace.path, trace.sha256, trace.size_bytes) =
                (true, trace.file_name().into(), String::new(), None);
        }
        self.announce(Event::Entry { request: request.clone(), entry: entry.clone() });
        Some(entry.clone())
    }

    /// The digest of the trace with this name.
    pub(super) fn digested(&self, file: &str) -> Digested {
        let pid: usize = file.rsplit("pid").next().unwrap().trim_end_matches(TRACE).parse().unwrap();
        let context = Context {
            node: Some(self.name()),
            pod: Some(self.pod.name.clone()),
            holds_gpu: true,
            ..Context::default()
        };
        Digested { context, digest: Some(self.job.digests.digest(pid - 100)) }
    }

    pub(super) fn read(&self, key: &FileKey) -> Option<Vec<u8>> {
        let state = self.state.lock();
        if let Some(bytes) = state.manifest_files.get(&key.to_string()) {
            return Some(bytes.clone());
        }
        let (order, entry) =
            state.captures.values().find(|(order, _)| order.request.folder() == key.folder)?;
        let own =
            entry.traces.iter().find_map(|trace| Some((trace, key.file.strip_prefix(trace.file_name())?)));
        match own.filter(|(trace, _)| trace.state == TraceState::Stored)? {
            (trace, "") => trace.is_kept().then(|| small_file(trace)),
            (trace, INFO) => {
                let namespace_uid = order.namespace_uid.clone();
                serde_json::to_vec(&TraceInfo {
                    node: self.name(),
                    trace: trace.clone(),
                    namespace_uid,
                    ..TraceInfo::default()
                })
                .ok()
            }
            (trace, DIGEST) if order.kind == CaptureKind::Trace => {
                serde_json::to_vec(&self.digested(trace.file_name())).ok()
            }
            (_, DIGEST) => serde_json::to_vec(&inspection_digest(&self.job, self.index)).ok(),
            _ => None,
        }
    }
}

fn inspection_digest(job: &Job, node: usize) -> gputrace_inspect::Digest {
    gputrace_inspect::Digest::of(
        &job.ranks_of(node).map(|rank| inspection(job, node, rank)).collect::<Vec<_>>(),
    )
}

/// A gzipped trace with one event. It also stands for an inspection's file.
fn small_file(trace: &TraceEntry) -> Vec<u8> {
    let event = r#"{"ph":"X","cat":"cpu_op","name":"aten::mm","pid":1,"tid":1,"ts":0,"dur":800}"#;
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    let rank = trace.rank.unwrap_or_default();
    gzip.write_all(format!(r#"{{"distributedInfo":{{"rank":{rank}}},"traceEvents":[{event}]}}"#).as_bytes())
        .unwrap();
    gzip.finish().unwrap()
}
