//! The watcher's latest sample as Prometheus metrics. A figure that is unknown or stale has no series.

pub mod collector;
mod dcgm;
mod families;
mod native;
pub mod view;
