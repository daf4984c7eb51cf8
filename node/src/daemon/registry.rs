//! The config manager, and what the agent knows beside it of each polling process.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use gputrace_kineto::wire::{Kinds, NpuStatus};
use gputrace_kineto::{Config, ConfigManager, HostPid, JobId, Process, ProcessId, Refusal, TraceId};
use gputrace_protocol::since;
use jiff::Timestamp;
use parking_lot::Mutex;

use crate::change::{Change, Listener};
use crate::daemon::cadence::{Cadence, hold_back};
use crate::host::cgroup::Placement;
use crate::host::notifier::Wakeup;
use crate::host::process;
use crate::metrics::Metrics;

/// The most processes of one pod, so that it cannot fill the manager's table.
const MAX_PER_POD: usize = 1024;
/// libkineto reports itself busy while it frees the buffers of a trace that we already have.
const WIND_DOWN: Duration = Duration::from_secs(5);

pub struct Registry {
    tables: Mutex<Tables>,
    listener: Listener,
    metrics: Metrics,
}

#[derive(Default)]
struct Tables {
    manager: ConfigManager,
    clients: BTreeMap<ProcessId, Client>,
    followers: HashMap<ProcessId, Follower>,
}

#[derive(Clone, Debug, Default)]
pub struct Client {
    pub placements: Vec<Placement>,
    pub cadence: Cadence,
    /// A past tick of its profiler thread.
    pub tick: Option<Timestamp>,
    /// Its last poll said that its profiler is in use.
    pub busy: bool,
    /// What msMonitor last reported, by `NpuSubject`.
    pub npu: [Option<(Timestamp, NpuStatus)>; 2],
    socket: String,
    released: Option<Timestamp>,
}

impl Client {
    /// Whether it may call itself busy only because our last trace has just ended.
    pub fn winds_down(&self, now: Timestamp) -> bool {
        self.released.is_some_and(|at| now <= at + WIND_DOWN)
    }
}

/// A trace's interest in a process's polls.
pub struct Follower {
    /// Woken at each poll.
    pub wakeup: Wakeup,
    /// When the warm-up of a trace by duration begins.
    pub warmup_start: Option<Timestamp>,
    pub polls: Polls,
}

/// Keeps a process's polls followed. Dropping it also empties the process's slot.
pub struct Following {
    registry: Arc<Registry>,
    id: ProcessId,
}

impl Drop for Following {
    fn drop(&mut self) {
        let Tables { manager, clients, followers } = &mut *self.registry.tables.lock();
        manager.withdraw(self.id, Kinds::ACTIVITIES);
        if let (Some(follower), Some(client)) = (followers.remove(&self.id), clients.get_mut(&self.id))
            && follower.polls.handed.is_some()
        {
            client.released = Some(Timestamp::now());
        }
    }
}

/// A process's polls since a trace began to follow them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Polls {
    /// When it got the trace's config.
    pub handed: Option<Timestamp>,
    pub last_idle: Option<Timestamp>,
    /// The idle poll before that one.
    pub earlier_idle: Option<Timestamp>,
    pub last_busy: Option<Timestamp>,
}

/// A copy of what the daemon knows of one process.
#[derive(Clone)]
pub struct Polling {
    pub process: Process,
    pub client: Client,
}

pub struct Poll<'a> {
    pub id: ProcessId,
    pub job: JobId,
    pub kinds: Kinds,
    pub sent: Timestamp,
    pub socket: &'a str,
}

pub struct Answer {
    pub config: String,
    /// How long after the poll to send it.
    pub hold_back: Duration,
}

impl Registry {
    pub fn new(listener: Listener, metrics: Metrics) -> Self {
        Self { tables: Mutex::default(), listener, metrics }
    }

    /// The process that has polled from this pid and socket before. A socket's name is random, so
    /// a later process with the same pid has another.
    pub fn recognize(&self, pid: HostPid, socket: &str) -> Option<ProcessId> {
        let any_start = ProcessId { pid, start_time: 0 }..=ProcessId { pid, start_time: u64::MAX };
        self.tables
            .lock()
            .clients
            .range(any_start)
            .rev()
            .find(|(_, client)| client.socket == socket)
            .map(|(id, _)| *id)
    }

    /// Notes a known process's poll, and gives its answer. `None` means that it is safer to send nothing.
    pub fn poll(&self, poll: &Poll<'_>) -> Result<Option<Answer>, Refusal> {
        let Tables { manager, clients, followers } = &mut *self.tables.lock();
        let process = Process { job: poll.job, ..manager.process(poll.id).ok_or(Refusal::Unknown)?.clone() };
        let client = clients.get_mut(&poll.id).ok_or(Refusal::Unknown)?;
        let follower = followers.get_mut(&poll.id);
        let now = Timestamp::now();
        client.cadence.note(poll.sent, now);
        client.busy = !poll.kinds.contains(Kinds::ACTIVITIES);

        let awaited = follower.as_ref().is_some_and(|follower| follower.polls.handed.is_none());
        let answered = client.cadence.should_answer(since(poll.sent, now), awaited);
        let handover =
            manager.poll(&process, if answered { poll.kinds } else { Kinds::NONE }, Instant::now())?;

        let mut answer = Answer { config: handover.text, hold_back: Duration::ZERO };
        if let Some(Follower { wakeup, warmup_start, polls }) = follower {
            if poll.kinds.contains(Kinds::ACTIVITIES) {
                polls.earlier_idle = polls.last_idle.replace(poll.sent);
            } else if polls.handed.is_some() || !client.winds_down(poll.sent) {
                polls.last_busy = Some(poll.sent);
            }
            if handover.trace.is_some() {
                polls.handed.get_or_insert(poll.sent);
                if client.tick.is_none() {
                    answer.hold_back =
                        warmup_start.map_or(Duration::ZERO, |start| hold_back(poll.sent, start));
                    client.tick = Some(poll.sent + answer.hold_back);
                }
            }
            wakeup.wake();
        }
        Ok(answered.then_some(answer))
    }

    /// Learns of a process from a poll that was answered with nothing.
    pub fn admit(&self, poll: &Poll<'_>) -> Result<(), Refusal> {
        // Its first polls can come before the first is followed up, and a process can open a new socket.
        if let Some(client) = self.tables.lock().clients.get_mut(&poll.id) {
            poll.socket.clone_into(&mut client.socket);
            return Ok(());
        }
        let placements = process::placements(poll.id.pid).map_err(|_| Refusal::Unknown)?;
        let process = Process { id: poll.id, job: poll.job, lineage: process::lineage(poll.id.pid) };
        let mut tables = self.tables.lock();
        if let Some(home) = placements.first() {
            let is_neighbour =
                |client: &&Client| client.placements.first().is_some_and(|p| p.pod_uid == home.pod_uid);
            if tables.clients.values().filter(is_neighbour).count() >= MAX_PER_POD {
                return Err(Refusal::Full { table: "one pod's processes", cap: MAX_PER_POD });
            }
        }
        tables.manager.poll(&process, Kinds::NONE, Instant::now())?;
        let busy = !poll.kinds.contains(Kinds::ACTIVITIES);
        let mut client = Client { placements, busy, socket: poll.socket.to_owned(), ..Client::default() };
        client.cadence.note(poll.sent, Timestamp::now());
        tables.clients.insert(poll.id, client);
        self.metrics.processes.inc();
        (self.listener)(Change::Processes);
        tracing::debug!(pid = %poll.id.pid, job = poll.job.0, "a process polls");
        Ok(())
    }

    /// Notes a `ctxt` message, and counts the job's processes on that GPU.
    pub fn context(&self, id: ProcessId, job: JobId, gpu: i32) -> Result<usize, Refusal> {
        self.tables.lock().manager.context(id, job, gpu, Instant::now())
    }

    /// Forgets the processes that have not polled for a minute.
    pub fn expire(&self) {
        let mut tables = self.tables.lock();
        for id in tables.manager.expire(Instant::now()) {
            tables.clients.remove(&id);
            self.metrics.processes.dec();
        }
    }

    /// Every process that has polled in the last minute.
    pub fn pollers(&self) -> Vec<Polling> {
        let tables = self.tables.lock();
        let polling = |process: &Process| {
            Some(Polling { process: process.clone(), client: tables.clients.get(&process.id)?.clone() })
        };
        tables.manager.processes().filter_map(polling).collect()
    }

    /// The names of the sockets that have polled.
    pub fn heard_sockets(&self) -> HashSet<String> {
        self.tables.lock().clients.values().map(|client| client.socket.clone()).collect()
    }

    pub fn update(&self, id: ProcessId, change: impl FnOnce(&mut Client)) {
        if let Some(client) = self.tables.lock().clients.get_mut(&id) {
            change(client);
        }
    }

    /// Follows a process's polls for the trace that holds it.
    pub fn follow(self: &Arc<Self>, id: ProcessId, follower: Follower) -> Following {
        self.tables.lock().followers.insert(id, follower);
        Following { registry: Arc::clone(self), id }
    }

    /// Puts a config in a process's slot.
    pub fn offer(&self, id: ProcessId, config: Config, trace: TraceId) -> Result<(), Refusal> {
        self.tables.lock().manager.assign(id, config, trace)
    }

    /// Empties the slot. True if the process never got the trace's config, and now never will.
    pub fn take_back(&self, id: ProcessId) -> bool {
        let mut tables = self.tables.lock();
        tables.manager.withdraw(id, Kinds::ACTIVITIES);
        tables.followers.get(&id).is_none_or(|follower| follower.polls.handed.is_none())
    }

    pub fn polls(&self, id: ProcessId) -> Polls {
        self.tables.lock().followers.get(&id).map(|follower| follower.polls).unwrap_or_default()
    }

    /// Wakes the thread that follows the process.
    pub fn wake(&self, id: ProcessId) {
        if let Some(follower) = self.tables.lock().followers.get(&id) {
            follower.wakeup.wake();
        }
    }
}
