//! Keeps a `TrainingRun` for each workload whose pods have a PyTorch process.

mod annotations;
mod attempts;
mod cached_run;
mod census;
mod controller;
mod discovery;
mod ending;
mod gpu_logs;
mod listing;
mod observations;
mod tasks;
mod workloads;

pub use self::tasks::{Dependencies, start};
