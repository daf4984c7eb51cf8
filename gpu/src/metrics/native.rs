//! Our own metrics, in Prometheus's base units. A GPU's figures never carry a pod, so they can be summed.

use prometheus_client::metrics::MetricType;

use crate::metrics::families::{Families, Labels, float, scaled, with};
use crate::metrics::view::{View, container_labels};
use crate::sample::{GpuSample, Health, Throttle};

pub(super) fn add(families: &mut Families, view: &View) {
    let View { gpu, sample, .. } = view;
    let labels = vec![("node", view.node.into()), ("gpu", gpu.index.to_string()), ("uuid", gpu.uuid.clone())];
    let info = [
        ("model", gpu.model.clone()),
        ("accelerator_type", gpu.accelerator_type.clone()),
        ("pci_address", gpu.pci_address.clone()),
        ("driver_version", view.driver_version.into()),
    ];
    families.gauges(&with(&labels, info), [("gputrace_gpu_info", "What the GPU is; always 1.", Some(1.0))]);
    for state in [Health::Healthy, Health::Faulty, Health::Lost, Health::Stale, Health::Unknown] {
        let value = view.health.map(|health| float(health == state));
        let row = ("gputrace_gpu_health", "1 for the state that the GPU is in.", value);
        families.gauges(&with(&labels, [("state", format!("{state:?}"))]), [row]);
    }
    for reason in Throttle::REASONS {
        let value = sample.throttle.map(|throttle| float(throttle.reasons().any(|active| active == reason)));
        let row = ("gputrace_gpu_throttled", "1 while this reason lowers the clocks.", value);
        families.gauges(&with(&labels, [("reason", reason.into())]), [row]);
    }
    add_figures(families, &labels, sample);
    add_counters(families, &labels, sample);

    for mig in sample.gpu_instances() {
        let more = [("gpu_instance", mig.gpu_instance.to_string()), ("profile", mig.profile.clone())];
        let (used, total) =
            mig.memory.map(|memory| (float(memory.used_bytes), float(memory.total_bytes))).unzip();
        families.gauges(
            &with(&labels, more),
            [
                ("gputrace_gpu_mig_memory_used_bytes", "Allocated memory of a MIG instance.", used),
                ("gputrace_gpu_mig_memory_capacity_bytes", "All memory of a MIG instance.", total),
            ],
        );
    }
    for ((instance, container), share) in &view.shares {
        let instance = instance.map(|id| ("gpu_instance", id.to_string()));
        let (memory, busy) = (share.memory_bytes.map(float), scaled(share.utilization_percent, 100.0));
        families.gauges(
            &with(&labels, container_labels(container.as_ref()).into_iter().chain(instance)),
            [
                (
                    "gputrace_gpu_container_processes",
                    "A container's processes on the GPU.",
                    Some(share.processes.into()),
                ),
                ("gputrace_gpu_container_memory_used_bytes", "Memory that they have allocated.", memory),
                (
                    "gputrace_gpu_container_utilization_ratio",
                    "Share of time in which their kernels ran.",
                    busy,
                ),
            ],
        );
    }
}

#[rustfmt::skip]
fn add_figures(families: &mut Families, labels: &Labels, sample: &GpuSample) {
    let hertz = |megahertz: Option<u32>| megahertz.map(|megahertz| float(megahertz) * 1e6);
    let memory = sample.memory;
    families.gauges(labels, [
        ("gputrace_gpu_utilization_ratio", "Share of time in which a kernel ran.",
            scaled(sample.utilization_percent, 100.0)),
        ("gputrace_gpu_memory_busy_ratio", "Share of time in which memory was read or written.",
            scaled(sample.memory_busy_percent, 100.0)),
        ("gputrace_gpu_memory_capacity_bytes", "All memory.", memory.map(|memory| float(memory.total_bytes))),
        ("gputrace_gpu_memory_used_bytes", "Allocated memory.", memory.map(|memory| float(memory.used_bytes))),
        ("gputrace_gpu_memory_free_bytes", "Free memory.", memory.map(|memory| float(memory.free_bytes))),
        ("gputrace_gpu_temperature_celsius", "Temperature of the chip.", sample.temperature_celsius.map(float)),
        ("gputrace_gpu_memory_temperature_celsius", "Temperature of the memory.",
            sample.memory_temperature_celsius.map(float)),
        ("gputrace_gpu_power_watts", "Power drawn.", scaled(sample.power_milliwatts, 1e3)),
        ("gputrace_gpu_power_limit_watts", "The power cap in force.", scaled(sample.power_limit_milliwatts, 1e3)),
        ("gputrace_gpu_sm_clock_hertz", "Clock of the multiprocessors.", hertz(sample.sm_clock_mhz)),
        ("gputrace_gpu_memory_clock_hertz", "Clock of the memory.", hertz(sample.memory_clock_mhz)),
        ("gputrace_gpu_last_xid", "Code of the latest XID error.", sample.last_xid.map(float)),
    ]);
}

fn add_counters(families: &mut Families, labels: &Labels, sample: &GpuSample) {
    for row in [
        ("gputrace_gpu_energy_joules", "Energy used.", scaled(sample.energy_millijoules, 1e3)),
        ("gputrace_gpu_xid_errors", "XID errors.", sample.xid_errors.map(float)),
        ("gputrace_gpu_pcie_replays", "PCIe packets that were sent again.", sample.pcie_replays.map(float)),
    ] {
        families.add(MetricType::Counter, labels, row);
    }
    for (kind, errors) in [("corrected", sample.ecc_corrected), ("uncorrected", sample.ecc_uncorrected)] {
        let row = ("gputrace_gpu_ecc_errors", "ECC errors.", errors.map(float));
        families.add(MetricType::Counter, &with(labels, [("kind", kind.into())]), row);
    }
}
