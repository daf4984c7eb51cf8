//! Follows the node's GPUs on threads of its own, so that no caller ever waits for NVML.

pub mod handle;
mod sampler;
pub mod settings;
mod state;
pub mod update;
