//! Everything that calls NVML. Any call here can hang, so only the watcher's sampler makes them.

mod description;
mod errors;
mod processes;
pub mod session;
mod telemetry;
