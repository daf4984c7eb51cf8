//! What a trace does and does not hold.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    /// GPU events with an impossible time, which were left out.
    pub damaged: u64,
    /// Launches with no kernel, though the GPU had time to run one. An estimate in a very long trace.
    pub lost_kernels: u64,
    /// Events of a kind that is not understood, such as those of another maker's device.
    pub unknown_events: u64,
    /// The category of the first of them.
    pub unknown_category: String,
    /// The fields whose values could not be used, each with its first such value, as in `"rank": 0.5`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unusable: Vec<String>,
    pub traits: Vec<Trait>,
    /// Present if the process had long done no work when the trace ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub standstill: Option<Standstill>,
}

/// What advice must fit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Trait {
    Stacks,
    Shapes,
    Training,
    Server,
    Ddp,
    Fsdp,
    Compiled,
    CudaGraphs,
    #[default]
    #[serde(other)]
    Unknown,
}

/// Where a process stood.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Standstill {
    /// It was in `torch.distributed`, or its watchdog kept polling a collective.
    pub in_collective: bool,
    /// For how long it had begun no work.
    pub length_us: u64,
    /// Its innermost Python function.
    pub call: Option<String>,
    /// The deepest frame of the user's own code.
    pub location: Option<String>,
}
