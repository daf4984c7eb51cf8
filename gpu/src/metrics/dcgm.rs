//! dcgm-exporter's names, units and labels, for the dashboards that were made for it.

use prometheus_client::metrics::MetricType;

use crate::metrics::families::{Families, Labels, Row, float, scaled, with};
use crate::metrics::view::{View, container_labels};
use crate::sample::{GpuSample, Memory};

const MIB: f64 = 1_048_576.0;

pub(super) fn add(families: &mut Families, view: &View) {
    let View { gpu, sample, .. } = view;
    let labels = vec![
        ("gpu", gpu.index.to_string()),
        ("UUID", gpu.uuid.clone()),
        ("pci_bus_id", gpu.pci_address.clone()),
        ("device", format!("nvidia{}", gpu.minor.unwrap_or(gpu.index))),
        ("modelName", gpu.model.clone()),
        // dcgm-exporter renamed this label, and there are dashboards for each name.
        ("Hostname", view.node.into()),
        ("hostname", view.node.into()),
        ("DCGM_FI_DRIVER_VERSION", view.driver_version.into()),
    ];
    if sample.mig.is_empty() {
        add_device(families, view, &labels, None, sample.memory);
    }
    for mig in sample.gpu_instances() {
        let more = [("GPU_I_PROFILE", mig.profile.clone()), ("GPU_I_ID", mig.gpu_instance.to_string())];
        add_device(families, view, &with(&labels, more), Some(mig.gpu_instance), mig.memory);
    }
}

/// A whole GPU, or one MIG instance. Its series carry the pod that has it alone. If it is shared
/// they carry none, and each container gets two more series with its own memory and utilization.
fn add_device(
    families: &mut Families,
    view: &View,
    labels: &Labels,
    instance: Option<i64>,
    memory: Option<Memory>,
) {
    let users: Vec<_> = view.shares.iter().filter(|((own, _), _)| *own == instance).collect();
    let labels = if let [((_, alone), _)] = users.as_slice() {
        with(labels, container_labels(alone.as_ref()))
    } else {
        for ((_, container), share) in users.iter().filter(|((_, container), _)| container.is_some()) {
            let labels = with(labels, container_labels(container.as_ref()));
            families.gauges(&labels, usage(share.memory_bytes, share.utilization_percent));
        }
        labels.clone()
    };
    families.gauges(&labels, usage(memory.map(|memory| memory.used_bytes), view.sample.utilization_percent));
    add_figures(families, &labels, view.sample, memory);
}

fn mebibytes(bytes: Option<u64>) -> Option<f64> {
    scaled(bytes, MIB).map(f64::floor)
}

fn usage(bytes: Option<u64>, percent: Option<u32>) -> [Row; 2] {
    [
        ("DCGM_FI_DEV_FB_USED", "Allocated memory, in MiB.", mebibytes(bytes)),
        ("DCGM_FI_DEV_GPU_UTIL", "Time in which a kernel ran, in percent.", percent.map(float)),
    ]
}

#[rustfmt::skip]
fn add_figures(families: &mut Families, labels: &Labels, sample: &GpuSample, memory: Option<Memory>) {
    families.gauges(labels, [
        ("DCGM_FI_DEV_FB_FREE", "Free memory, in MiB.", mebibytes(memory.map(|memory| memory.free_bytes))),
        ("DCGM_FI_DEV_FB_RESERVED", "The driver's own memory, in MiB.",
            mebibytes(memory.map(|memory| memory.reserved_bytes))),
        ("DCGM_FI_DEV_SM_CLOCK", "Clock of the multiprocessors, in MHz.", sample.sm_clock_mhz.map(float)),
        ("DCGM_FI_DEV_MEM_CLOCK", "Clock of the memory, in MHz.", sample.memory_clock_mhz.map(float)),
        ("DCGM_FI_DEV_GPU_TEMP", "Temperature of the chip, in Celsius.", sample.temperature_celsius.map(float)),
        ("DCGM_FI_DEV_MEMORY_TEMP", "Temperature of the memory, in Celsius.",
            sample.memory_temperature_celsius.map(float)),
        ("DCGM_FI_DEV_POWER_USAGE", "Power drawn, in watts.", scaled(sample.power_milliwatts, 1e3)),
        ("DCGM_FI_DEV_MEM_COPY_UTIL", "Time in which memory was busy, in percent.",
            sample.memory_busy_percent.map(float)),
        ("DCGM_FI_DEV_ENC_UTIL", "Use of the video encoder, in percent.", sample.encoder_percent.map(float)),
        ("DCGM_FI_DEV_DEC_UTIL", "Use of the video decoder, in percent.", sample.decoder_percent.map(float)),
        ("DCGM_FI_DEV_XID_ERRORS", "Code of the latest XID error, or 0.",
            sample.xid_errors.map(|_| float(sample.last_xid.unwrap_or(0)))),
        ("DCGM_FI_DEV_ROW_REMAP_FAILURE", "1 if a bad row could not be remapped.", sample.remap_failed.map(float)),
    ]);
    // These are counters, but OpenMetrics would add `_total` to a counter's name.
    for row in [
        ("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", "Energy used, in mJ.", sample.energy_millijoules.map(float)),
        ("DCGM_FI_DEV_PCIE_REPLAY_COUNTER", "PCIe packets that were sent again.", sample.pcie_replays.map(float)),
        ("DCGM_FI_DEV_CORRECTABLE_REMAPPED_ROWS", "Rows remapped for corrected errors.",
            sample.remapped_rows_corrected.map(float)),
        ("DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS", "Rows remapped for uncorrected errors.",
            sample.remapped_rows_uncorrected.map(float)),
    ] {
        families.add(MetricType::Unknown, labels, row);
    }
}
