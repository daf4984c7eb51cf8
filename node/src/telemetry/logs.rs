//! The GPU log of each run that has a process here, as `.logs/NAMESPACE_RUN-UID.csv`.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use gputrace_gpu::{GpuLog, Inventory, Sample};
use gputrace_kineto::{HostPid, JobId};
use gputrace_protocol::retention::Retention;
use gputrace_protocol::storage::FileKey;
use jiff::Timestamp;
use parking_lot::Mutex;

use crate::artifacts::data_folder::{LOGS, list};
use crate::artifacts::store::Store;

/// The most that all logs take together. The longest unwritten go first.
const MAX_BYTES: u64 = 256 << 20;

pub struct Logs {
    store: Arc<Store>,
    /// The pids whose samples go to each log, as the operator has assigned them.
    assigned: Mutex<HashMap<PathBuf, Vec<i32>>>,
    open: Mutex<HashMap<PathBuf, GpuLog>>,
}

impl Logs {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, assigned: Mutex::default(), open: Mutex::default() }
    }

    fn folder(&self) -> PathBuf {
        self.store.folder.join(LOGS)
    }

    /// A namespace has no `_` in it, so no two keys share a file.
    fn path(&self, key: &FileKey) -> PathBuf {
        self.folder().join(format!("{}_{}.csv", key.namespace, key.folder))
    }

    /// Reads a run's log.
    pub fn read(&self, key: &FileKey) -> std::io::Result<Vec<u8>> {
        if key.is_valid() { GpuLog::read(&self.path(key)) } else { Err(std::io::ErrorKind::NotFound.into()) }
    }

    /// Says which log each process's samples go to from now on.
    pub fn assign<'a>(&self, processes: impl Iterator<Item = (&'a FileKey, HostPid)>) {
        let mut assigned = HashMap::<_, Vec<_>>::new();
        for (log, pid) in processes {
            assigned.entry(self.path(log)).or_default().push(pid.0);
        }
        *self.assigned.lock() = assigned;
    }

    /// Logs a sample for the assigned processes, and for these processes by their Slurm jobs.
    pub fn append(&self, inventory: &Inventory, sample: &Sample, by_job: &[(JobId, HostPid)]) {
        let mut runs = self.assigned.lock().clone();
        for (job, pid) in by_job {
            runs.entry(self.folder().join(format!("job-{}.csv", job.0))).or_default().push(pid.0);
        }
        let mut open = self.open.lock();
        open.retain(|path, _| runs.contains_key(path));
        if runs.is_empty() || self.store.check_room(0).is_err() {
            return;
        }
        for (path, pids) in runs {
            let log =
                open.entry(path.clone()).or_insert_with(|| GpuLog::new(path, GpuLog::DEFAULT_MAX_BYTES));
            if let Err(error) = log.append(inventory, sample, &pids) {
                tracing::warn!(%error);
            }
        }
    }

    /// Deletes the logs that are too old, or too many.
    pub fn expire(&self, retention: Retention) {
        let describe = |path: PathBuf| {
            let found = path.metadata().ok()?;
            Some(((Timestamp::try_from(found.modified().ok()?).ok()?, found.len()), path))
        };
        let mut logs: Vec<_> = list(&self.folder()).filter_map(describe).collect();
        logs.sort();
        let sizes: Vec<_> = logs.iter().map(|(size, _)| *size).collect();
        for (_, path) in &logs[..Retention { bytes: MAX_BYTES, ..retention }.excess(&sizes, Timestamp::now())]
        {
            self.open.lock().remove(path);
            // If it stays, the next sweep tries again.
            let _ = fs::remove_file(path);
        }
    }
}
