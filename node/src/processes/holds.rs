//! Which request has each process, for each kind of capture. Kinds do not wait for each other.

use std::collections::BTreeMap;
use std::sync::Arc;

use gputrace_kineto::ProcessId;
use gputrace_protocol::{CaptureKind, RequestRef};
use jiff::Timestamp;
use parking_lot::Mutex;

use crate::change::{Change, Listener};

/// A request's exclusive use of a process, from the order until its files have left the pod.
#[derive(Clone, Debug)]
pub struct Hold {
    pub request: RequestRef,
    /// The memory that the capture may add to the process, in bytes.
    pub memory_cost: u64,
    /// Since when the process waits for optimizer steps for a request that has ended.
    pub blocked_since: Option<Timestamp>,
}

pub struct Holds {
    table: Mutex<BTreeMap<ProcessId, BTreeMap<CaptureKind, Hold>>>,
    listener: Listener,
}

/// Releases its hold when dropped, and so also when its thread panics.
pub struct HoldGuard {
    holds: Arc<Holds>,
    id: ProcessId,
    kind: CaptureKind,
}

impl Holds {
    pub fn new(listener: Listener) -> Self {
        Self { table: Mutex::default(), listener }
    }

    /// Holds a process, unless another request has it for this kind.
    pub fn take(self: &Arc<Self>, id: ProcessId, kind: CaptureKind, hold: Hold) -> Option<HoldGuard> {
        let mut table = self.table.lock();
        let of_process = table.entry(id).or_default();
        if of_process.contains_key(&kind) {
            return None;
        }
        of_process.insert(kind, hold);
        Some(HoldGuard { holds: Arc::clone(self), id, kind })
    }

    pub fn of(&self, id: ProcessId) -> BTreeMap<CaptureKind, Hold> {
        self.table.lock().get(&id).cloned().unwrap_or_default()
    }

    /// The memory that the captures under way may add to each process.
    pub fn memory_costs(&self) -> Vec<(ProcessId, u64)> {
        let table = self.table.lock();
        table.iter().map(|(&id, holds)| (id, holds.values().map(|hold| hold.memory_cost).sum())).collect()
    }

    /// Notes that this request has ended, and that its hold still lasts. The first such time stays.
    pub fn mark_blocked(&self, id: ProcessId, request: &RequestRef, since: Timestamp) {
        let mut table = self.table.lock();
        let holds = table.get_mut(&id).into_iter().flat_map(BTreeMap::values_mut);
        for hold in holds.filter(|hold| hold.request == *request) {
            hold.blocked_since.get_or_insert(since);
        }
    }
}

impl Drop for HoldGuard {
    fn drop(&mut self) {
        let mut table = self.holds.table.lock();
        if let Some(of_process) = table.get_mut(&self.id) {
            of_process.remove(&self.kind);
            if of_process.is_empty() {
                table.remove(&self.id);
            }
        }
        (self.holds.listener)(Change::Processes);
    }
}
