//! The live figures of workers and GPUs, which `top` and the dashboard show.

use gputrace_gpu::{GpuSample, Health};
use serde::{Deserialize, Serialize};

use crate::entry::Missing;
use crate::roster::Worker;

/// Figures of this moment, which are never stored. One that is not known is `null`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Live {
    pub workers: Vec<LiveWorker>,
    pub gpus: Vec<LiveGpu>,
    /// The pods and nodes that gave no figures.
    pub gaps: Vec<Missing>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LiveWorker {
    #[serde(flatten)]
    pub worker: Worker,
    /// Of one core, over the last 5 s.
    pub cpu_percent: Option<u32>,
    /// Resident.
    pub memory_bytes: Option<u64>,
    /// The median of its steps in the last 10 s.
    pub step_seconds: Option<f64>,
    pub gpu_shares: Vec<GpuShare>,
    /// How it stands apart from the others, such as `low GPU use`.
    pub outliers: Vec<String>,
}

impl LiveWorker {
    pub fn cpu(&self) -> Option<u64> {
        self.cpu_percent.map(Into::into)
    }

    /// In percent, of its busiest GPU.
    pub fn gpu_use(&self) -> Option<u64> {
        self.gpu_shares.iter().filter_map(|gpu| gpu.utilization_percent).max().map(Into::into)
    }

    /// Its own bytes, on all its GPUs.
    pub fn gpu_memory(&self) -> Option<u64> {
        self.gpu_shares.iter().filter_map(|gpu| gpu.own_memory_bytes).reduce(u64::saturating_add)
    }
}

/// A GPU that a worker holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GpuShare {
    pub index: i64,
    pub uuid: String,
    pub health: Health,
    /// Of the whole GPU.
    pub utilization_percent: Option<u32>,
    pub own_utilization_percent: Option<u32>,
    pub own_memory_bytes: Option<u64>,
    pub temperature_celsius: Option<u32>,
    pub throttled: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LiveGpu {
    pub node: String,
    /// Without its processes.
    #[serde(flatten)]
    pub sample: GpuSample,
    pub tenants: Vec<Tenant>,
}

/// A process on a GPU.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Tenant {
    /// Absent outside the caller's namespace.
    pub pod: Option<String>,
    pub memory_bytes: Option<u64>,
}
