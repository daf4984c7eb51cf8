//! The table of polling processes, and the configs that wait for them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::config::{Config, TraceId};
use crate::process::{JobId, Process, ProcessId, Selection};
use crate::wire::Kinds;

/// A process that is silent for longer than this is forgotten.
pub const KEEP_ALIVE: Duration = Duration::from_mins(1);

/// The most that each table holds.
#[derive(Clone, Copy, Debug)]
pub struct Caps {
    pub processes: usize,
    pub jobs: usize,
    /// Pairs of a process and a GPU, from `ctxt` messages.
    pub contexts: usize,
}

impl Default for Caps {
    fn default() -> Self {
        Self { processes: 8192, jobs: 4096, contexts: 8192 }
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the table of {table} is full, at {cap}")]
    Full { table: &'static str, cap: usize },
    #[error("the process has not polled in the last minute")]
    Unknown,
    #[error("another config is waiting for the process")]
    Busy,
}

/// A config for the processes that a selection matches.
#[derive(Clone, Debug)]
pub struct Offer {
    pub selection: Selection,
    pub config: Config,
    /// The slots to put the config in.
    pub kinds: Kinds,
    /// The most processes to trigger, for each kind.
    pub process_limit: usize,
}

/// What became of an [`Offer`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Triggered {
    /// Every match, also those past the limit.
    pub matched: Vec<ProcessId>,
    pub activities: Vec<(ProcessId, TraceId)>,
    pub activities_busy: Vec<ProcessId>,
    pub events: Vec<ProcessId>,
    pub events_busy: Vec<ProcessId>,
}

/// What a poll is answered with.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Handover {
    /// Empty when there is nothing to do.
    pub text: String,
    /// The trace that the text starts.
    pub trace: Option<TraceId>,
}

#[derive(Debug)]
struct Entry {
    process: Process,
    last_poll: Instant,
    activities: Option<(Config, TraceId)>,
    events: Option<Config>,
}

/// Knows which processes poll, and holds each one's next config until it asks.
#[derive(Debug, Default)]
pub struct ConfigManager {
    caps: Caps,
    entries: BTreeMap<ProcessId, Entry>,
    jobs: BTreeMap<JobId, usize>,
    /// When each `ctxt` came.
    contexts: BTreeMap<(JobId, i32, ProcessId), Instant>,
}

impl ConfigManager {
    pub fn new(caps: Caps) -> Self {
        Self { caps, ..Self::default() }
    }

    /// Notes a poll, and takes from the process's slots what `kinds` asks for.
    pub fn poll(&mut self, process: &Process, kinds: Kinds, now: Instant) -> Result<Handover, Refusal> {
        if self.process(process.id).is_none_or(|known| known.job != process.job) {
            self.admit(process, now)?;
        }
        let entry = self.entries.get_mut(&process.id).ok_or(Refusal::Unknown)?;
        entry.last_poll = now;
        let events = entry.events.take_if(|_| kinds.contains(Kinds::EVENTS));
        let activities = entry.activities.take_if(|_| kinds.contains(Kinds::ACTIVITIES));

        let mut handover = Handover::default();
        if let Some(config) = events {
            handover.text.extend([config.as_str(), "\n"]);
        }
        if let Some((config, trace)) = activities {
            handover.text.extend([config.as_str(), "\nREQUEST_TRACE_ID=", &trace.to_string(), "\n"]);
            handover.trace = Some(trace);
        }
        Ok(handover)
    }

    fn admit(&mut self, process: &Process, now: Instant) -> Result<(), Refusal> {
        self.remove(process.id);
        if self.entries.len() >= self.caps.processes {
            return Err(Refusal::Full { table: "processes", cap: self.caps.processes });
        }
        if !self.jobs.contains_key(&process.job) && self.jobs.len() >= self.caps.jobs {
            return Err(Refusal::Full { table: "jobs", cap: self.caps.jobs });
        }
        *self.jobs.entry(process.job).or_default() += 1;
        let entry = Entry { process: process.clone(), last_poll: now, activities: None, events: None };
        self.entries.insert(process.id, entry);
        Ok(())
    }

    /// Notes a `ctxt` message, and counts the job's processes on that GPU.
    pub fn context(
        &mut self,
        process: ProcessId,
        job: JobId,
        gpu: i32,
        now: Instant,
    ) -> Result<usize, Refusal> {
        let key = (job, gpu, process);
        if !self.contexts.contains_key(&key) && self.contexts.len() >= self.caps.contexts {
            return Err(Refusal::Full { table: "contexts", cap: self.caps.contexts });
        }
        self.contexts.insert(key, now);
        Ok(self.contexts.keys().filter(|key| (key.0, key.1) == (job, gpu)).count())
    }

    /// Puts a config in the free slots of the matching processes, lowest pids first.
    pub fn offer(&mut self, offer: &Offer) -> Triggered {
        let mut result = Triggered::default();
        for (&id, entry) in &mut self.entries {
            if !offer.selection.matches(&entry.process) {
                continue;
            }
            result.matched.push(id);
            if offer.kinds.contains(Kinds::EVENTS) && result.events.len() < offer.process_limit {
                if entry.events.is_some() {
                    result.events_busy.push(id);
                } else {
                    entry.events = Some(offer.config.clone());
                    result.events.push(id);
                }
            }
            if offer.kinds.contains(Kinds::ACTIVITIES) && result.activities.len() < offer.process_limit {
                if entry.activities.is_some() {
                    result.activities_busy.push(id);
                } else {
                    let trace = TraceId::unique();
                    entry.activities = Some((offer.config.clone(), trace));
                    result.activities.push((id, trace));
                }
            }
        }
        result
    }

    /// Puts a config in one process's activity slot, for a caller that must store the trace's id
    /// before the process can get it.
    pub fn assign(&mut self, process: ProcessId, config: Config, trace: TraceId) -> Result<(), Refusal> {
        let entry = self.entries.get_mut(&process).ok_or(Refusal::Unknown)?;
        if entry.activities.is_some() {
            return Err(Refusal::Busy);
        }
        entry.activities = Some((config, trace));
        Ok(())
    }

    /// Empties the slots of these kinds. False when nothing was waiting in them.
    pub fn withdraw(&mut self, process: ProcessId, kinds: Kinds) -> bool {
        self.entries.get_mut(&process).is_some_and(|entry| {
            let events = entry.events.take_if(|_| kinds.contains(Kinds::EVENTS));
            let activities = entry.activities.take_if(|_| kinds.contains(Kinds::ACTIVITIES));
            events.is_some() || activities.is_some()
        })
    }

    /// Forgets the processes that were silent for more than [`KEEP_ALIVE`], and returns them.
    pub fn expire(&mut self, now: Instant) -> BTreeSet<ProcessId> {
        let stale = |heard: Instant| now.saturating_duration_since(heard) > KEEP_ALIVE;
        let silent: BTreeSet<_> =
            self.entries.iter().filter(|(_, entry)| stale(entry.last_poll)).map(|(&id, _)| id).collect();
        for &id in &silent {
            self.remove(id);
        }
        self.contexts.retain(|key, heard| self.entries.contains_key(&key.2) || !stale(*heard));
        silent
    }

    fn remove(&mut self, id: ProcessId) {
        let Some(entry) = self.entries.remove(&id) else { return };
        if let Some(count) = self.jobs.get_mut(&entry.process.job) {
            *count -= 1;
            if *count == 0 {
                self.jobs.remove(&entry.process.job);
            }
        }
    }

    pub fn process(&self, id: ProcessId) -> Option<&Process> {
        self.entries.get(&id).map(|entry| &entry.process)
    }

    /// Every known process, lowest pid first.
    pub fn processes(&self) -> impl ExactSizeIterator<Item = &Process> {
        self.entries.values().map(|entry| &entry.process)
    }

    /// The jobs that have a process.
    pub fn jobs(&self) -> impl ExactSizeIterator<Item = JobId> {
        self.jobs.keys().copied()
    }

    pub fn process_count(&self, job: JobId) -> usize {
        self.jobs.get(&job).copied().unwrap_or(0)
    }
}
