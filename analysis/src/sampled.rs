//! Shares of sampled stacks, and whether two of them differ by more than chance.

use serde::{Deserialize, Serialize};

/// How often a process's stack stood at one line.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SampledLine {
    /// As `train.py:88 in log_metrics`.
    pub location: String,
    pub samples: u32,
    /// It waited there for other ranks, or for its GPU.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub waits_for_others: bool,
}

/// By how much one process's share of its samples exceeds the usual one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Excess {
    /// From -1 to 1.
    pub share: f64,
    /// The same, in standard deviations of what chance would give.
    pub deviations: f64,
}

impl Excess {
    /// The usual share is an estimate too, which adds up to this much to the variance.
    const VARIANCE_FACTOR: f64 = 1.5;

    /// `own` and `usual` are shares from 0 to 1, and `samples` is the process's count of all its samples.
    pub fn of(own: f64, usual: f64, samples: f64) -> Self {
        let (share, pooled) = (own - usual, own.midpoint(usual));
        let variance = pooled * (1.0 - pooled) * Self::VARIANCE_FACTOR / samples.max(1.0);
        Self { share, deviations: if variance > 0.0 { share / variance.sqrt() } else { 0.0 } }
    }
}
