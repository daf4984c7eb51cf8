//! One GPU, with the containers that share it.

use std::collections::BTreeMap;

use crate::inventory::Gpu;
use crate::metrics::families::Labels;
use crate::sample::{GpuSample, Health};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Container {
    pub namespace: String,
    pub pod: String,
    pub container: String,
}

/// One GPU, as both sets of metrics need it.
pub struct View<'a> {
    pub node: &'a str,
    pub driver_version: &'a str,
    pub gpu: &'a Gpu,
    pub health: Option<Health>,
    pub sample: &'a GpuSample,
    pub shares: Shares,
}

/// By MIG instance and container. Processes outside any pod share one entry.
pub type Shares = BTreeMap<(Option<i64>, Option<Container>), Share>;

#[derive(Default)]
pub struct Share {
    pub processes: u32,
    pub memory_bytes: Option<u64>,
    pub utilization_percent: Option<u32>,
}

pub fn container_labels(container: Option<&Container>) -> Labels {
    let labels = container
        .cloned()
        .map(|own| [("namespace", own.namespace), ("pod", own.pod), ("container", own.container)]);
    labels.into_iter().flatten().collect()
}
