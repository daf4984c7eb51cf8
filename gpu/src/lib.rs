//! A node's GPUs: what they are, what they do, and for whom. No Kubernetes, and no async runtime.
//!
//! Without the feature `node`, this is only data types and pure functions. Every pid is a host pid.

mod accelerator;
mod declaration;
mod inventory;
mod recording;
mod sample;
mod visibility;

pub use accelerator::{accelerator_type, is_label_value, type_matches};
pub use declaration::{COUNT_ANNOTATION, DeclarationError, TYPE_ANNOTATION, TYPE_LABEL};
pub use inventory::{Gpu, Inventory, MigInstance, Source};
pub use recording::{GpuHealthSummary, MAX_POINTS, Point, Recording, Series};
pub use sample::{GpuProcess, GpuSample, Health, Memory, MigSample, Sample, Throttle};
pub use visibility::{Visibility, VisibleGpu};

#[cfg(feature = "node")]
mod host;
#[cfg(feature = "node")]
mod log;
#[cfg(feature = "node")]
mod metrics;
#[cfg(feature = "node")]
mod nvml;
#[cfg(feature = "node")]
mod watcher;

#[cfg(feature = "node")]
pub use {
    log::{GpuLog, LogError},
    metrics::collector::{GpuCollector, MetricsOptions},
    metrics::view::Container,
    watcher::handle::{DenseGuard, Watcher},
    watcher::settings::Settings,
    watcher::update::Update,
};
