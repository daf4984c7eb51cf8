//! What is stored beside a trace for its analysis: its digest, its GPUs' samples, and its CPU's throttling.

use gputrace_analysis::{Contents, Context, CpuThrottling, Digested, GpuHealth};
use gputrace_gpu::{DenseGuard, Recording};
use gputrace_kineto::HostPid;
use gputrace_protocol::storage::{DIGEST, GPU_SAMPLES};
use jiff::Timestamp;

use crate::artifacts::store::{Address, Store};
use crate::capture::kineto::throttling::ThrottleWatch;
use crate::capture::progress::ProcessProgress;
use crate::host::environment::Environment;
use crate::telemetry::gpus::Gpus;

/// Watches what a process runs on, for as long as this lives.
pub struct Sampling {
    /// The GPUs that it holds, which are sampled densely meanwhile.
    gpus: Option<(DenseGuard, Vec<String>)>,
    cpu: Option<ThrottleWatch>,
    world_size: Option<u32>,
    since: Timestamp,
}

/// What a trace does not say of the time that it recorded.
#[derive(Default)]
pub struct Surroundings {
    gpus: Option<Recording>,
    cpu: Option<CpuThrottling>,
    world_size: Option<u32>,
}

impl Sampling {
    pub fn start(gpus: &Gpus, pid: HostPid) -> Self {
        let uuids: Vec<_> = gpus.held_by(pid).into_iter().map(|gpu| gpu.uuid).collect();
        // Only torchrun, which also sets LOCAL_RANK, counts processes in it. Others may count pods.
        let environment = Environment::read(pid).ok().filter(|environment| environment.has("LOCAL_RANK"));
        Self {
            gpus: (!uuids.is_empty()).then(|| (gpus.watcher.dense(), uuids)),
            cpu: ThrottleWatch::start(pid),
            world_size: environment.and_then(|environment| environment.get("WORLD_SIZE")?.parse().ok()),
            since: Timestamp::now(),
        }
    }

    /// Says when it must be called again, if it must.
    pub fn read(&mut self) -> Option<Timestamp> {
        self.cpu.as_mut()?.read(Timestamp::now())
    }

    /// Covers the window that the trace says it recorded, or else all the time so far.
    pub fn finish(self, contents: &Contents) -> Surroundings {
        let window = || {
            let start = Timestamp::try_from(contents.started?).ok()?;
            Some((start, start.checked_add(contents.recorded?).ok()?))
        };
        let (start, end) = window().unwrap_or((self.since, Timestamp::now()));
        Surroundings {
            gpus: self.gpus.map(|(guard, uuids)| guard.record(start, end, &uuids)),
            cpu: self.cpu.and_then(|cpu| cpu.finish(start, end)),
            world_size: self.world_size,
        }
    }
}

/// Writes all this beside a stored trace. No failure here touches the trace.
pub fn digest(
    store: &Store,
    node: &str,
    address: &Address,
    process: &ProcessProgress,
    surroundings: &Surroundings,
) {
    let samples = surroundings.gpus.as_ref();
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
        world_size: surroundings.world_size,
        cpu_throttling: surroundings.cpu,
    };
    if let Some(samples) = samples {
        store.annotate(address, GPU_SAMPLES, samples);
    }
    store.annotate(address, DIGEST, &Digested { context, digest });
}
