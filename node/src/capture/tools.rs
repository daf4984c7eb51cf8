//! The parts of the node that a capture uses between its admission and its end.

use std::sync::Arc;

use gputrace_inspect::read::Readers;
use gputrace_protocol::storage::StorageState;

use crate::artifacts::store::Store;
use crate::change::Listener;
use crate::daemon::base_config::BaseConfig;
use crate::daemon::registry::Registry;
use crate::host::notifier::Notifier;
use crate::metrics::Metrics;
use crate::pods::Pods;
use crate::processes::holds::Holds;
use crate::processes::learned::Learned;
use crate::supervisor::Supervisor;
use crate::telemetry::gpus::Gpus;

pub struct Tools {
    /// The node's name.
    pub node: String,
    /// The largest JSON that is taken.
    pub max_trace_bytes: u64,
    /// The state of a trace that has just been stored: `Uploading` if there is a bucket, or else `OnNode`.
    pub first_storage_state: StorageState,
    pub pods: Arc<Pods>,
    pub registry: Arc<Registry>,
    pub base_config: Arc<BaseConfig>,
    pub holds: Arc<Holds>,
    pub learned: Arc<Learned>,
    pub notifier: Notifier,
    pub store: Arc<Store>,
    pub gpus: Gpus,
    /// Absent when an administrator has turned inspection off.
    pub readers: Option<Arc<Readers>>,
    pub metrics: Metrics,
    pub listener: Listener,
    pub supervisor: Supervisor,
}
