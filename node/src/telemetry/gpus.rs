//! The node's GPUs, and which process holds which.

use std::io;
use std::sync::Arc;

use gputrace_analysis::GpuHealth;
use gputrace_gpu::{GpuHealthSummary, Inventory, Sample, Update, Watcher};
use gputrace_kineto::HostPid;
use parking_lot::Mutex;

use crate::change::{Change, Listener};
use crate::flags::NodeFlags;

#[derive(Clone)]
pub struct Gpus {
    pub watcher: Watcher,
}

/// A GPU on which a process has a context.
#[derive(PartialEq, Eq)]
pub struct HeldGpu {
    pub index: i64,
    pub uuid: String,
}

/// A summary of samples, as the analysis takes it.
pub fn health_of(summary: &GpuHealthSummary) -> GpuHealth {
    GpuHealth {
        throttle_reasons: summary.throttle_reasons.clone(),
        throttled_percent: summary.throttled_percent.map_or(0.0, Into::into),
        max_temperature_celsius: summary.max_temperature_celsius,
        min_sm_clock_mhz: summary.min_sm_clock_mhz,
        max_sm_clock_mhz: summary.max_sm_clock_mhz,
    }
}

impl Gpus {
    /// Starts to watch the GPUs. `on_sample` runs on the watcher's thread.
    pub fn start(
        flags: &NodeFlags,
        listener: Listener,
        on_sample: impl Fn(&Inventory, &Sample) + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let settings = gputrace_gpu::Settings {
            library: flags.gpu_library.clone(),
            driver_dir: flags.gpu_driver_dir.clone(),
            interval: flags.gpu_interval,
            ..gputrace_gpu::Settings::default()
        };
        let latest = Mutex::new(None);
        let watcher = Watcher::start(settings, move |update| match update {
            Update::Inventory(inventory) => {
                *latest.lock() = Some(Arc::clone(&inventory));
                listener(Change::Inventory(inventory));
            }
            Update::Sample(sample) => {
                if let Some(inventory) = &*latest.lock() {
                    on_sample(inventory, &sample);
                }
            }
        })?;
        Ok(Self { watcher })
    }

    /// Whether NVML lists any GPU, and so can tell who uses one.
    pub fn are_known(&self) -> bool {
        self.watcher.sample().is_some_and(|sample| !sample.gpus.is_empty())
    }

    /// The GPUs on which the process has a context. An open device file would not do: a forked loader inherits those.
    pub fn held_by(&self, pid: HostPid) -> Vec<HeldGpu> {
        let sample = self.watcher.sample();
        let held = sample.iter().flat_map(|sample| sample.held_by(pid.0));
        let mut gpus: Vec<_> =
            held.map(|(gpu, _)| HeldGpu { index: gpu.index, uuid: gpu.uuid.clone() }).collect();
        gpus.dedup();
        gpus
    }
}
