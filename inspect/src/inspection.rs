//! One process's inspection, as it is stored. A later release must read it: a new field needs a default.

use gputrace_analysis::render::printable;
use gputrace_analysis::{CpuThrottling, GpuHealth};
use serde::{Deserialize, Serialize};

use crate::reading::Reading;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Inspection {
    /// The version of the format.
    #[serde(rename = "gputraceInspection")]
    pub format: u32,
    pub process: Process,
    #[serde(default)]
    pub surroundings: Surroundings,
    pub reading: Reading,
}

impl Inspection {
    pub(crate) const FORMAT: u32 = 1;

    /// The rank in the process's memory wins over the one that its environment gave.
    pub fn new(mut process: Process, surroundings: Surroundings, reading: Reading) -> Self {
        process.rank = reading.rank.or(process.rank);
        Self { format: Self::FORMAT, process, surroundings, reading }
    }

    /// Makes all text of a file safe to show.
    pub(crate) fn clean(&mut self) {
        self.reading.clean();
        let Process { node, pod, container, .. } = &mut self.process;
        let of_gpus = self.surroundings.gpus.iter_mut().flat_map(|gpu| &mut gpu.fault);
        for text in [node, pod, container].into_iter().chain(of_gpus) {
            *text = printable(text);
        }
    }
}

/// Which process it is, and its place in its job.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Process {
    pub node: String,
    /// Empty outside any pod.
    pub pod: String,
    pub container: String,
    pub pid: i32,
    pub rank: Option<i32>,
    /// It may be only a parent or a helper.
    pub unsure: bool,
    /// The job's ranks, if its launcher says.
    pub world_size: Option<i32>,
    /// The first rank that its launcher has started, and how many.
    pub launched_ranks: Option<(i32, i32)>,
    /// A checksum that tells the jobs of one request apart.
    pub job: u32,
    /// What the request asked for.
    pub scope: Scope,
    /// How many processes the request set out to inspect.
    pub processes: usize,
    /// How far the node's clock is ahead of the others', in microseconds.
    pub clock_ahead_us: i64,
}

/// How much of a job a request asks for. It decides whether a rank that is not found is gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Scope {
    /// Some processes of its pods.
    #[default]
    Processes,
    /// Every process of some pods, or of one host.
    Pods,
    /// Every pod of a workload.
    Job,
}

/// What the process ran on, while it was read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Surroundings {
    /// Absent if it has no CPU limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_throttling: Option<CpuThrottling>,
    pub memory: MemoryState,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<GpuState>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MemoryState {
    /// The share of the time in which a task of its cgroup waited for memory. Only cgroup v2 has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stalled_percent: Option<f64>,
    /// What it uses of its nearest limit, without the cache that the kernel can drop.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit_percent: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GpuState {
    /// On its node.
    pub index: i64,
    /// The mean share of time in which a kernel ran. A kernel that waits for other ranks counts.
    pub utilization_percent: Option<f64>,
    /// The mean.
    pub power_watts: Option<f64>,
    pub power_limit_watts: Option<f64>,
    /// Its clocks and temperature.
    pub health: GpuHealth,
    /// The latest XID error that the agent has seen on it.
    pub last_xid: Option<u32>,
    /// What is wrong, if NVML calls it faulty or lost.
    pub fault: Option<String>,
}

impl Surroundings {
    /// Whether a kernel ran nearly all the time on one of its GPUs.
    pub(crate) fn has_busy_gpu(&self, least_percent: f64) -> bool {
        self.gpus.iter().any(|gpu| gpu.utilization_percent.is_some_and(|percent| percent >= least_percent))
    }
}
