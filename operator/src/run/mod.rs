//! Keeps a `TrainingRun` for each workload whose pods have a PyTorch process.

mod active_run;
mod annotations;
mod attempts;
mod cached_run;
mod census;
mod controller;
mod discovery;
mod ending;
mod figures;
mod gpu_logs;
mod listing;
mod metrics;
mod observations;
mod tasks;
mod watching;
mod workloads;

pub use self::metrics::RunMetrics;
pub use self::tasks::{Dependencies, start};
