//! Turns the latest sample into metrics at each scrape.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;

use crate::metrics::families::Families;
use crate::metrics::view::{Container, Shares, View};
use crate::metrics::{dcgm, native};
use crate::sample::{GpuSample, Health};
use crate::watcher::handle::Watcher;

#[derive(Clone, Debug, Default)]
pub struct MetricsOptions {
    /// The node's name, for the labels `node`, `Hostname` and `hostname`.
    pub node: String,
    /// Also export dcgm-exporter's names and labels.
    pub dcgm: bool,
}

/// Register it with `Registry::register_collector`, in a registry without a prefix.
pub struct GpuCollector {
    watcher: Watcher,
    options: MetricsOptions,
    container_of: Box<dyn Fn(i32) -> Option<Container> + Send + Sync>,
}

impl GpuCollector {
    /// `container_of` is called during a scrape, with the host pid of each process on a GPU.
    pub fn new(
        watcher: Watcher,
        options: MetricsOptions,
        container_of: impl Fn(i32) -> Option<Container> + Send + Sync + 'static,
    ) -> Self {
        Self { watcher, options, container_of: Box::new(container_of) }
    }

    fn shares(&self, sample: &GpuSample) -> Shares {
        let mut shares = Shares::new();
        for process in sample.processes.iter().flatten() {
            let share = shares.entry((process.gpu_instance, (self.container_of)(process.pid))).or_default();
            share.processes += 1;
            if let Some(bytes) = process.memory_bytes {
                share.memory_bytes = Some(bytes.saturating_add(share.memory_bytes.unwrap_or(0)));
            }
            if let Some(percent) = process.utilization_percent {
                share.utilization_percent = Some((percent + share.utilization_percent.unwrap_or(0)).min(100));
            }
        }
        shares
    }
}

impl fmt::Debug for GpuCollector {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("GpuCollector").field("options", &self.options).finish_non_exhaustive()
    }
}

impl Collector for GpuCollector {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let Some(inventory) = self.watcher.inventory() else { return Ok(()) };
        let latest = self.watcher.sample();
        let mut families = Families::default();
        let nothing = GpuSample::default();
        for gpu in &inventory.gpus {
            let sample =
                latest.iter().flat_map(|latest| &latest.gpus).find(|sample| sample.index == gpu.index);
            let fresh = sample.filter(|sample| sample.health != Health::Stale).unwrap_or(&nothing);
            let view = View {
                node: &self.options.node,
                driver_version: &inventory.driver_version,
                gpu,
                health: sample.map(|sample| sample.health),
                sample: fresh,
                shares: self.shares(fresh),
            };
            native::add(&mut families, &view);
            if self.options.dcgm {
                dcgm::add(&mut families, &view);
            }
        }
        families.encode(&mut encoder)
    }
}
