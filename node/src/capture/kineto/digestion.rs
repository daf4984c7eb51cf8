//! What is stored beside a trace for its analysis: its digest, its GPUs' samples, its CPU's throttling, and its lines.

use std::sync::Arc;
use std::time::Duration;

use gputrace_analysis::{Contents, Context, CpuThrottling, Digested, SampledLine};
use gputrace_gpu::{DenseGuard, Recording};
use gputrace_inspect::read::{Assignment, Depth, MAX_READERS, Reader, Readers};
use gputrace_kineto::ProcessId;
use gputrace_protocol::limits::MAX_DURATION;
use gputrace_protocol::storage::{DIGEST, GPU_SAMPLES};
use jiff::Timestamp;

use crate::artifacts::store::{Address, Store};
use crate::capture::progress::ProcessProgress;
use crate::host::environment::Environment;
use crate::host::throttling::ThrottleWatch;
use crate::telemetry::gpus::{Gpus, health_of};

/// How long a finished trace waits for the stacks that were sampled beside it.
const WAIT_FOR_STACKS: Duration = Duration::from_millis(500);

/// Watches what a process runs on, for as long as this lives.
pub struct Sampling {
    /// The GPUs that it holds, which are sampled densely meanwhile.
    gpus: Option<(DenseGuard, Vec<String>)>,
    cpu: Option<ThrottleWatch>,
    stacks: Option<Reader>,
    world_size: Option<u32>,
    since: Timestamp,
}

/// What a trace does not say of the time that it recorded.
#[derive(Default)]
pub struct Surroundings {
    gpus: Option<Recording>,
    cpu: Option<CpuThrottling>,
    lines: Vec<SampledLine>,
    world_size: Option<u32>,
}

impl Sampling {
    /// With `readers`, its Python stacks are sampled too.
    pub fn start(
        gpus: &Gpus,
        readers: Option<&Arc<Readers>>,
        ProcessId { pid, start_time }: ProcessId,
    ) -> Self {
        // Half of the node's readers stay free for inspections.
        let readers = readers.filter(|readers| readers.room() > MAX_READERS / 2);
        let assignment = Assignment {
            pid: pid.0,
            start_time,
            duration: MAX_DURATION,
            depth: Depth::Stacks,
            other_ranks: Vec::new(),
        };
        let uuids: Vec<_> = gpus.held_by(pid).into_iter().map(|gpu| gpu.uuid).collect();
        // Only torchrun, which also sets LOCAL_RANK, counts processes in it. Others may count pods.
        let environment = Environment::read(pid).ok().filter(|environment| environment.has("LOCAL_RANK"));
        Self {
            gpus: (!uuids.is_empty()).then(|| (gpus.watcher.dense(), uuids)),
            cpu: ThrottleWatch::start(pid),
            stacks: readers.and_then(|readers| readers.start(&assignment).ok()),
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
        let reading = self.stacks.and_then(|reader| {
            reader.finish_within(WAIT_FOR_STACKS);
            reader.answer_within(WAIT_FOR_STACKS)?.ok()
        });
        Surroundings {
            lines: reading.as_ref().map(gputrace_inspect::sampled_lines).unwrap_or_default(),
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
    let context = Context {
        rank: process.entry.rank,
        node: Some(node.to_owned()),
        pod: Some(process.entry.pod.clone()).filter(|pod| !pod.is_empty()),
        holds_gpu: process.holds_gpu,
        gpu_health: samples.and_then(Recording::worst).map(|series| health_of(&series.summary)),
        world_size: surroundings.world_size,
        cpu_throttling: surroundings.cpu,
        lines: surroundings.lines.clone(),
        clock_ahead_us: None,
    };
    if let Some(samples) = samples {
        store.annotate(address, GPU_SAMPLES, samples);
    }
    store.annotate(address, DIGEST, &Digested { context, digest });
}
