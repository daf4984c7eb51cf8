//! What was once seen of a process, and cannot be read from it again.

use std::collections::HashMap;
use std::time::Duration;

use gputrace_kineto::ProcessId;
use jiff::Timestamp;
use parking_lot::Mutex;

use crate::host::process;

#[derive(Default)]
pub struct Learned(Mutex<HashMap<ProcessId, Facts>>);

#[derive(Clone, Copy, Default)]
pub struct Facts {
    /// The rank that one of its traces named.
    pub rank: Option<i32>,
    /// It had a DataLoader worker. Those come and go with each epoch.
    pub has_had_loaders: bool,
    /// When its profiler last finished a trace.
    pub last_traced: Option<Timestamp>,
    /// The longest that its profiler took to attach, of the times when that made it late.
    pub slowest_attach: Duration,
}

impl Learned {
    pub fn of(&self, id: ProcessId) -> Facts {
        self.0.lock().get(&id).copied().unwrap_or_default()
    }

    pub fn note_rank(&self, id: ProcessId, rank: i32) {
        self.0.lock().entry(id).or_default().rank = Some(rank);
    }

    pub fn note_loaders(&self, id: ProcessId) {
        self.0.lock().entry(id).or_default().has_had_loaders = true;
    }

    /// Notes a finished trace. `attach` is zero unless the profiler was late.
    pub fn note_trace(&self, id: ProcessId, finished: Timestamp, attach: Duration) {
        let mut all = self.0.lock();
        let facts = all.entry(id).or_default();
        (facts.last_traced, facts.slowest_attach) = (Some(finished), facts.slowest_attach.max(attach));
    }

    pub fn forget_ended(&self) {
        self.0.lock().retain(|&id, _| process::is_alive(id));
    }
}
