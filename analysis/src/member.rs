//! One process of a job: its digest, and what only the caller knows of it.

use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::sampled::SampledLine;

#[derive(Clone, Copy, Debug)]
pub struct Member<'a> {
    /// The trace's file name or path; empty if there is none.
    pub file: &'a str,
    /// None when the process recorded nothing, which is reported as a likely hang. Leave out a
    /// process whose trace is missing for any other reason.
    pub digest: Option<&'a Digest>,
    pub context: &'a Context,
}

/// All that a job's analysis needs of one trace. An agent stores it beside the trace.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Digested {
    pub context: Context,
    pub digest: Option<Digest>,
}

impl Digested {
    pub fn member<'a>(&'a self, file: &'a str) -> Member<'a> {
        Member { file, digest: self.digest.as_ref(), context: &self.context }
    }
}

/// What a trace does not say of its process. Also the content of a sidecar file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Context {
    /// Wins over the trace's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    pub holds_gpu: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_health: Option<GpuHealth>,
    /// The job's ranks, traced or not. The trace's own wins.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub world_size: Option<u32>,
    /// Absent if the container has no CPU limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_throttling: Option<CpuThrottling>,
    /// Where its Python stacks stood, as sampled from outside while it was traced.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lines: Vec<SampledLine>,
    /// How far its node's clock is ahead of the job's, where [`crate::NodeClocks`] has measured it. No file holds it.
    #[serde(skip)]
    pub clock_ahead_us: Option<f64>,
}

/// What the CPU limit did to the process's container while it was traced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CpuThrottling {
    /// The share of the scheduler's periods in which it used up its quota, from 0 to 100.
    pub periods_percent: f64,
    /// The share of the time for which it was stopped, from 0 to 100. Linux adds up the cores, so this is an upper bound.
    pub time_percent: f64,
    pub limit_cores: Option<f64>,
}

/// The process's GPU, while the trace was recorded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GpuHealth {
    /// Only reasons that slow work down: not `gpu_idle`.
    pub throttle_reasons: Vec<String>,
    /// The share of samples with such a reason, from 0 to 100.
    pub throttled_percent: f64,
    pub max_temperature_celsius: Option<u32>,
    pub min_sm_clock_mhz: Option<u32>,
    pub max_sm_clock_mhz: Option<u32>,
}

impl<'a> Member<'a> {
    pub(crate) fn rank(&self) -> Option<i32> {
        self.context.rank.or(self.digest.and_then(|digest| digest.rank))
    }

    pub(crate) fn world_size(&self) -> Option<u32> {
        self.digest.and_then(|digest| digest.world_size).or(self.context.world_size)
    }

    /// The digest, if the trace holds any work.
    pub(crate) fn recorded(&self) -> Option<&'a Digest> {
        self.digest.filter(|digest| digest.summary.event_count > 0)
    }

    pub(crate) fn node(&self) -> Option<&'a str> {
        self.context.node.as_deref().or(self.digest.and_then(|digest| digest.host.as_deref()))
    }
}

impl GpuHealth {
    /// Data-center GPUs begin to lower their clocks at about this temperature.
    const HOT_CELSIUS: u32 = 85;

    pub(crate) fn heat(&self) -> Option<u32> {
        self.max_temperature_celsius.filter(|&heat| heat >= Self::HOT_CELSIUS)
    }

    pub(crate) fn is_throttled(&self) -> bool {
        self.throttled_percent >= 10.0
    }

    /// Whether it is hot, or throttled by more than its power cap, which a busy GPU normally reaches.
    pub fn is_troubled(&self) -> bool {
        let is_power_cap =
            |reason: &String| reason.to_ascii_lowercase().replace('_', "").ends_with("powercap");
        let is_normal = !self.throttle_reasons.is_empty() && self.throttle_reasons.iter().all(is_power_cap);
        self.heat().is_some() || self.is_throttled() && !is_normal
    }
}

impl CpuThrottling {
    /// Whether it is enough to slow a job down.
    pub fn is_severe(&self) -> bool {
        self.periods_percent >= 25.0 && self.time_percent >= 5.0
    }
}
