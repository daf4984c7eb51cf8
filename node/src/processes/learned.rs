//! What was once seen of a process, and cannot be read from it again.

use std::collections::HashMap;

use gputrace_kineto::ProcessId;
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

    pub fn forget_ended(&self) {
        self.0.lock().retain(|&id, _| process::is_alive(id));
    }
}
