//! One GPU's figures and health. Each figure is a call of its own, and fails alone.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use nvml_wrapper::bitmasks::event::EventTypes;
use nvml_wrapper::enum_wrappers::device::{Clock, EccCounter, MemoryError, TemperatureSensor};
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::enums::event::XidError;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper::sys_exports::field_id;
use nvml_wrapper::{Device, EventSet, Nvml};

use super::description::mig_instances;
use super::errors::explain;
use super::processes::Processes;
use crate::recording::Point;
use crate::sample::{GpuSample, Health, Memory, MigSample, Throttle};

/// A program's own bug or end raises these, and the GPU is fine afterwards.
const APPLICATION_XIDS: [u32; 6] = [13, 31, 43, 45, 68, 109];
/// How long any other XID makes a GPU faulty.
const XID_FAULT: Duration = Duration::from_mins(10);
/// A storm of XIDs must not keep a sample from ending.
const MAX_XIDS_AT_ONCE: usize = 256;

/// What is kept of a GPU from one sample to the next.
#[derive(Default)]
pub struct Tracker<'nvml> {
    /// One for each GPU, because a failed registration destroys the set.
    events: Option<EventSet<'nvml>>,
    xid_errors: u64,
    last_xid: Option<u32>,
    last_fault: Option<(u32, Instant)>,
    processes: Processes,
}

impl<'nvml> Tracker<'nvml> {
    pub fn sample(&mut self, nvml: &'nvml Nvml, index: u32) -> GpuSample {
        let mut reader = Reader::default();
        let mut sample = match nvml.device_by_index(index) {
            Ok(device) => {
                if self.events.is_none() {
                    let set = nvml.create_event_set().ok();
                    self.events =
                        set.and_then(|set| device.register_events(EventTypes::CRITICAL_XID_ERROR, set).ok());
                }
                self.read(&device, &mut reader)
            }
            Err(error) => {
                reader.trouble = Some(error);
                GpuSample::default()
            }
        };
        // Also for a lost GPU, whose last XID says why.
        self.take_xids();
        sample.index = index.into();
        sample.time = Timestamp::now();
        sample.xid_errors = self.events.as_ref().map(|_| self.xid_errors);
        sample.last_xid = self.last_xid;
        (sample.health, sample.message) = self.judge(&sample, reader);
        sample
    }

    fn read(&mut self, device: &Device, reader: &mut Reader) -> GpuSample {
        let rates = reader.take(device.utilization_rates());
        let ecc = |kind| device.total_ecc_errors(kind, EccCounter::Volatile);
        let [memory_temperature, rows_corrected, rows_uncorrected, remap_failed, remap_pending, recovery] =
            fields(
                device,
                [
                    field_id::NVML_FI_DEV_MEMORY_TEMP,
                    field_id::NVML_FI_DEV_REMAPPED_COR,
                    field_id::NVML_FI_DEV_REMAPPED_UNC,
                    field_id::NVML_FI_DEV_REMAPPED_FAILURE,
                    field_id::NVML_FI_DEV_REMAPPED_PENDING,
                    field_id::NVML_FI_DEV_GET_GPU_RECOVERY_ACTION,
                ],
            );
        reader.repair = needed_repair(recovery, remap_pending);
        let instances = mig_instances(device);
        let mig = instances.iter().map(|(handle, mig)| MigSample {
            uuid: mig.uuid.clone(),
            profile: mig.profile.clone(),
            gpu_instance: mig.gpu_instance,
            memory: memory(handle).ok(),
        });
        let mut sample = GpuSample {
            utilization_percent: rates.as_ref().map(|rates| rates.gpu),
            memory_busy_percent: rates.map(|rates| rates.memory),
            encoder_percent: reader.take(device.encoder_utilization()).map(|info| info.utilization),
            decoder_percent: reader.take(device.decoder_utilization()).map(|info| info.utilization),
            memory: reader.take(memory(device)),
            temperature_celsius: reader.take(device.temperature(TemperatureSensor::Gpu)),
            // A board without the sensor says 0.
            memory_temperature_celsius: memory_temperature.filter(|degrees| *degrees > 0),
            power_milliwatts: reader.take(device.power_usage()),
            power_limit_milliwatts: reader.take(device.enforced_power_limit()),
            energy_millijoules: reader.take(device.total_energy_consumption()),
            sm_clock_mhz: reader.take(device.clock_info(Clock::SM)),
            memory_clock_mhz: reader.take(device.clock_info(Clock::Memory)),
            throttle: reader.take(throttle(device)),
            ecc_corrected: reader.take(ecc(MemoryError::Corrected)),
            ecc_uncorrected: reader.take(ecc(MemoryError::Uncorrected)),
            remapped_rows_corrected: rows_corrected,
            remapped_rows_uncorrected: rows_uncorrected,
            remap_failed: remap_failed.map(|failed| failed != 0),
            pcie_replays: reader.take(device.pcie_replay_counter()),
            mig: mig.collect(),
            processes: self.processes.read(device, &instances),
            ..GpuSample::default()
        };
        // Under MIG, the GPU's own handle may be denied what its instances are told.
        if sample.memory.is_none() {
            sample.memory =
                sample.gpu_instances().filter_map(|mig| mig.memory).reduce(|sum, part| sum + part);
        }
        sample
    }

    /// Asks without waiting. NVML queues the events, so no thread has to sit in this call.
    fn take_xids(&mut self) {
        let Some(events) = &self.events else { return };
        for event in std::iter::from_fn(|| events.wait(0).ok()).take(MAX_XIDS_AT_ONCE) {
            let xid = match event.event_data {
                Some(XidError::Value(xid)) => u32::try_from(xid).unwrap_or(u32::MAX),
                // NVML's own code for it.
                Some(XidError::Unknown) => 999,
                None => continue,
            };
            self.xid_errors += 1;
            self.last_xid = Some(xid);
            if !APPLICATION_XIDS.contains(&xid) {
                self.last_fault = Some((xid, Instant::now()));
            }
        }
    }

    fn judge(&self, sample: &GpuSample, reader: Reader) -> (Health, String) {
        let faulty = |message: &str| (Health::Faulty, message.into());
        match (reader.trouble, self.last_fault) {
            (Some(error @ NvmlError::GpuLost), _) => (Health::Lost, explain(&error)),
            (Some(error @ NvmlError::ResetRequired), _) => faulty(&explain(&error)),
            _ if sample.remap_failed == Some(true) => {
                faulty("The GPU could not remap a bad row of its memory; have it replaced")
            }
            _ if sample.ecc_uncorrected.is_some_and(|errors| errors > 0) => {
                faulty("The GPU's memory had an uncorrectable ECC error; drain the node and reset the GPU")
            }
            _ if let Some(repair) = reader.repair => faulty(repair),
            (_, Some((xid, when))) if when.elapsed() < XID_FAULT => {
                faulty(&format!("The driver reported XID {xid}; look it up in NVIDIA's XID catalog"))
            }
            (Some(error), _) if !reader.answered => (Health::Unknown, explain(&error)),
            _ => (Health::Healthy, String::new()),
        }
    }
}

/// `recovery` is an `nvmlDeviceGpuRecoveryAction_t`.
fn needed_repair(recovery: Option<u32>, remap_pending: Option<u32>) -> Option<&'static str> {
    match (recovery.unwrap_or(0), remap_pending.unwrap_or(0)) {
        (1 | 4, _) => Some("The driver asks for a reset of the GPU; drain the node and reset it"),
        (2, _) => Some("The driver asks for a reboot; drain the node and reboot it"),
        (3.., _) => {
            Some("The driver asks for a recovery; drain the node, and see `nvidia-smi -q` for the action")
        }
        (0, 1..) => {
            Some("A bad row of the GPU's memory waits to be remapped; drain the node and reset the GPU")
        }
        (0, 0) => None,
    }
}

/// Turns failed calls into missing figures, and keeps the gravest error.
#[derive(Default)]
struct Reader {
    answered: bool,
    trouble: Option<NvmlError>,
    /// What the driver says must be done to the GPU.
    repair: Option<&'static str>,
}

impl Reader {
    fn take<T>(&mut self, result: Result<T, NvmlError>) -> Option<T> {
        self.answered |= result.is_ok();
        let grave = matches!(self.trouble, Some(NvmlError::GpuLost | NvmlError::ResetRequired));
        result.map_err(|error| self.trouble = if grave { self.trouble.take() } else { Some(error) }).ok()
    }
}

/// The few figures that are worth reading ten times a second.
pub fn point(device: &Device) -> Point {
    let [instant_power] = fields(device, [field_id::NVML_FI_DEV_POWER_INSTANT]);
    Point {
        time: Timestamp::now(),
        utilization_percent: device.utilization_rates().ok().map(|rates| rates.gpu),
        memory_used_mib: memory(device).ok().and_then(|memory| (memory.used_bytes >> 20).try_into().ok()),
        temperature_celsius: device.temperature(TemperatureSensor::Gpu).ok(),
        // The usual figure is a mean over a second, which says little of a short trace.
        power_milliwatts: instant_power.or_else(|| device.power_usage().ok()),
        sm_clock_mhz: device.clock_info(Clock::SM).ok(),
        throttle: throttle(device).ok(),
    }
}

fn memory(device: &Device) -> Result<Memory, NvmlError> {
    let info = device.memory_info()?;
    Ok(Memory {
        total_bytes: info.total,
        used_bytes: info.used,
        free_bytes: info.free,
        reserved_bytes: info.reserved,
    })
}

fn throttle(device: &Device) -> Result<Throttle, NvmlError> {
    Ok(Throttle(device.current_throttle_reasons()?.bits()))
}

fn fields<const N: usize>(device: &Device, ids: [u32; N]) -> [Option<u32>; N] {
    let mut answers = device.field_values_for(&ids.map(FieldId)).unwrap_or_default().into_iter();
    ids.map(|_| match answers.next()?.ok()?.value.ok()? {
        SampleValue::U32(value) => Some(value),
        SampleValue::U64(value) => value.try_into().ok(),
        SampleValue::I64(value) => value.try_into().ok(),
        SampleValue::F64(_) => None,
    })
}
