//! What is stored beside a trace for its analysis: its digest, and its GPUs' samples.

use gputrace_analysis::{Context, Digested, GpuHealth};
use gputrace_gpu::{DenseGuard, Recording};
use gputrace_kineto::HostPid;
use gputrace_protocol::storage::{DIGEST, GPU_SAMPLES};
use jiff::Timestamp;

use crate::artifacts::store::{Address, Store};
use crate::capture::progress::ProcessProgress;
use crate::telemetry::gpus::Gpus;

/// The GPUs that a process held while it recorded, sampled densely for as long as this lives.
pub struct Sampling {
    guard: DenseGuard,
    uuids: Vec<String>,
    since: Timestamp,
}

impl Sampling {
    pub fn start(gpus: &Gpus, pid: HostPid) -> Option<Self> {
        let uuids: Vec<_> = gpus.held_by(pid).into_iter().map(|gpu| gpu.uuid).collect();
        (!uuids.is_empty()).then(|| Self { guard: gpus.watcher.dense(), uuids, since: Timestamp::now() })
    }

    /// Gives the samples of the window that the trace says it recorded, or else of all the time so far.
    pub fn finish(self, contents: &gputrace_analysis::Contents) -> Recording {
        let window = || {
            let start = Timestamp::try_from(contents.started?).ok()?;
            Some((start, start.checked_add(contents.recorded?).ok()?))
        };
        let (start, end) = window().unwrap_or((self.since, Timestamp::now()));
        self.guard.record(start, end, &self.uuids)
    }
}

/// Writes both beside a stored trace. No failure here touches the trace.
pub fn digest(
    store: &Store,
    node: &str,
    address: &Address,
    process: &ProcessProgress,
    samples: Option<&Recording>,
) {
    let _turn = store.turns.take();
    let path = store.path(&address.key);
    let digest = match std::panic::catch_unwind(|| gputrace_analysis::digest(&path)) {
        Ok(Ok(digest)) => Some(digest),
        Ok(Err(error)) => {
            tracing::warn!(%error, "cannot summarize the trace");
            None
        }
        Err(_) => None,
    };
    let health = |summary: &gputrace_gpu::GpuHealthSummary| GpuHealth {
        throttle_reasons: summary.throttle_reasons.clone(),
        throttled_percent: summary.throttled_percent.map_or(0.0, Into::into),
        max_temperature_celsius: summary.max_temperature_celsius,
        min_sm_clock_mhz: summary.min_sm_clock_mhz,
        max_sm_clock_mhz: summary.max_sm_clock_mhz,
    };
    let context = Context {
        rank: process.entry.rank,
        node: Some(node.to_owned()),
        pod: Some(process.entry.pod.clone()).filter(|pod| !pod.is_empty()),
        holds_gpu: process.holds_gpu,
        gpu_health: samples.and_then(Recording::worst).map(|series| health(&series.summary)),
    };
    if let Some(samples) = samples {
        store.annotate(address, GPU_SAMPLES, samples);
    }
    store.annotate(address, DIGEST, &Digested { context, digest });
}
