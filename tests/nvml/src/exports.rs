//! The C functions. Each trusts its pointers as far as `nvml.h` says that it may.

use std::ffi::{c_char, c_int};
use std::sync::atomic::Ordering;
use std::time::SystemTime;

use nvml::{field_id, nvmlDevice_t as Raw};
use nvml_wrapper_sys::bindings as nvml;

use crate::driver::{Answer, Handle, INVALID, MIG_SLOTS, USERS, admit, note, with_device};
use crate::scene::{Call, Failure, Kind};

const MIB: u64 = 1 << 20;
const TOO_SMALL: u32 = nvml::nvmlReturn_enum_NVML_ERROR_INSUFFICIENT_SIZE;

macro_rules! export {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $body:block)*) => {
        $(
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name($($argument: $type),*) -> nvml::nvmlReturn_t {
                #[allow(unused_unsafe)]
                // SAFETY: the caller keeps the promises of nvml.h.
                let answer = || -> Answer { unsafe { $body } };
                answer().err().unwrap_or(nvml::nvmlReturn_enum_NVML_SUCCESS)
            }
        )*

        // Compiles only if every name and signature is as in nvml.h.
        const _: fn(&mut nvml::NvmlLib) = |library| { $(library.$name = Ok($name);)* };
    };
}

unsafe fn put<T>(out: *mut T, value: T) -> Answer {
    if out.is_null() {
        return Err(INVALID);
    }
    unsafe { out.write(value) };
    Ok(())
}

unsafe fn put_text(out: *mut c_char, room: u32, text: &str) -> Answer {
    if text.len() >= room as usize {
        return Err(TOO_SMALL);
    }
    for (at, byte) in text.bytes().chain([0]).enumerate() {
        unsafe { put(out.cast::<u8>().wrapping_add(at), byte)? };
    }
    Ok(())
}

/// NVML's way with lists: too little room is an error that tells how much is needed.
unsafe fn put_list<T>(out: *mut T, count: *mut u32, items: Vec<T>) -> Answer {
    let needed = u32::try_from(items.len()).map_err(|_| INVALID)?;
    let room = std::mem::replace(unsafe { count.as_mut() }.ok_or(INVALID)?, needed);
    if room < needed {
        return Err(TOO_SMALL);
    }
    items.into_iter().enumerate().try_for_each(|(at, item)| unsafe { put(out.wrapping_add(at), item) })
}

fn processes(device: Raw, kind: Kind) -> Answer<Vec<nvml::nvmlProcessInfo_t>> {
    with_device(Call::Processes, device, |device| {
        let listed = device.processes().into_iter().filter(|(process, _)| process.kind == kind);
        Ok(listed
            .map(|(process, part)| nvml::nvmlProcessInfo_t {
                pid: process.pid,
                usedGpuMemory: process.memory_mib.map_or(u64::MAX, |mib| mib * MIB),
                gpuInstanceId: part.map_or(u32::MAX, crate::driver::Instance::id),
                computeInstanceId: part.map_or(u32::MAX, |part| part.mig.compute_instance),
            })
            .collect())
    })
}

/// An event set. It follows one GPU, which is all that gputrace asks of it.
#[derive(Default)]
struct Events {
    gpu: Option<Handle>,
    delivered: usize,
}

export! {
    fn nvmlInit_v2() {
        note(&*admit(Call::Init, None)?, "init");
        USERS.fetch_add(1, Ordering::SeqCst);
        Ok(())
    }
    fn nvmlShutdown() {
        let scene = admit(Call::Shutdown, None);
        let _ = USERS.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |users| users.checked_sub(1));
        note(&*scene?, "shutdown");
        Ok(())
    }
    fn nvmlSystemGetDriverVersion(out: *mut c_char, room: u32) {
        put_text(out, room, &admit(Call::Version, None)?.driver_version)
    }
    fn nvmlSystemGetCudaDriverVersion_v2(out: *mut c_int) {
        put(out, admit(Call::Version, None)?.cuda_version)
    }
    fn nvmlSystemGetProcessName(pid: u32, out: *mut c_char, room: u32) {
        let scene = admit(Call::ProcessName, None)?;
        let mut all = scene.gpus.iter().flat_map(|gpu| {
            gpu.processes.iter().chain(gpu.mig.iter().flat_map(|mig| &mig.processes))
        });
        let process = all.find(|process| process.pid == pid).ok_or(Failure::NotFound as u32)?;
        let name = process.name.as_deref().unwrap_or("python");
        // This one call crops its text.
        put_text(out, room, &name[..name.floor_char_boundary(room.saturating_sub(1) as usize)])
    }
    fn nvmlDeviceGetCount_v2(out: *mut u32) {
        put(out, u32::try_from(admit(Call::Count, None)?.gpus.len()).map_err(|_| INVALID)?)
    }
    fn nvmlDeviceGetHandleByIndex_v2(gpu: u32, out: *mut Raw) {
        let handle = Handle { gpu, slot: None };
        admit(Call::Handle, Some(handle))?;
        put(out, handle.pack())
    }

    fn nvmlDeviceGetName(device: Raw, out: *mut c_char, room: u32) {
        with_device(Call::Name, device, |device| {
            let profile = device.instance.map(|part| part.mig.profile.as_deref().unwrap_or("1g.10gb"));
            let suffix = profile.map(|profile| format!(" MIG {profile}")).unwrap_or_default();
            put_text(out, room, &format!("{}{suffix}", device.gpu.name))
        })
    }
    fn nvmlDeviceGetUUID(device: Raw, out: *mut c_char, room: u32) {
        with_device(Call::Uuid, device, |device| {
            let (given, kind, slot) = match device.instance {
                Some(part) => (&part.mig.uuid, "MIG", part.slot),
                None => (&device.gpu.uuid, "GPU", 0),
            };
            let made = format!("{kind}-{:08x}-{slot:04x}-4000-8000-000000000000", device.index);
            put_text(out, room, given.as_ref().unwrap_or(&made))
        })
    }
    fn nvmlDeviceGetSerial(device: Raw, out: *mut c_char, room: u32) {
        with_device(Call::Serial, device, |device| put_text(out, room, &format!("165000000{:04}", device.index)))
    }
    fn nvmlDeviceGetPciInfo_v3(device: Raw, out: *mut nvml::nvmlPciInfo_t) {
        with_device(Call::Pci, device, |device| {
            let mut info = nvml::nvmlPciInfo_t { bus: 0x1a + device.index, ..std::mem::zeroed() };
            let address = format!("00000000:{:02X}:00.0", info.bus);
            put_text(info.busId.as_mut_ptr(), nvml::NVML_DEVICE_PCI_BUS_ID_BUFFER_SIZE, &address)?;
            put(out, info)
        })
    }
    fn nvmlDeviceGetMinorNumber(device: Raw, out: *mut u32) {
        with_device(Call::Minor, device, |device| put(out, device.gpu.minor.unwrap_or(device.index)))
    }
    fn nvmlDeviceGetDisplayActive(device: Raw, out: *mut nvml::nvmlEnableState_t) {
        with_device(Call::Display, device, |_| put(out, nvml::nvmlEnableState_enum_NVML_FEATURE_DISABLED))
    }
    fn nvmlDeviceGetDisplayMode(device: Raw, out: *mut nvml::nvmlEnableState_t) {
        with_device(Call::Display, device, |_| put(out, nvml::nvmlEnableState_enum_NVML_FEATURE_ENABLED))
    }

    fn nvmlDeviceGetMemoryInfo_v2(device: Raw, out: *mut nvml::nvmlMemory_v2_t) {
        with_device(Call::Memory, device, |device| {
            let version = out.as_ref().ok_or(INVALID)?.version;
            if version as usize != size_of::<nvml::nvmlMemory_v2_t>() | 2 << 24 {
                return Err(nvml::nvmlReturn_enum_NVML_ERROR_ARGUMENT_VERSION_MISMATCH);
            }
            let total = device.instance.map_or(device.gpu.memory_mib, |part| part.mig.memory_mib.unwrap_or(10240));
            let used: u64 = device.processes().iter().filter_map(|(process, _)| process.memory_mib).sum();
            let (total, used) = (total * MIB, used * MIB);
            put(out, nvml::nvmlMemory_v2_t { version, total, reserved: 0, free: total.saturating_sub(used), used })
        })
    }
    fn nvmlDeviceGetUtilizationRates(device: Raw, out: *mut nvml::nvmlUtilization_t) {
        with_device(Call::Utilization, device, |device| {
            device.without_mig()?;
            let sum: u32 = device.gpu.processes.iter().map(|process| process.utilization).sum();
            let gpu = device.gpu.utilization.unwrap_or(sum.min(100));
            put(out, nvml::nvmlUtilization_t { gpu, memory: device.gpu.memory_utilization })
        })
    }
    fn nvmlDeviceGetEncoderUtilization(device: Raw, out: *mut u32, period: *mut u32) {
        with_device(Call::Codec, device, |device| device.without_mig().and_then(|()| put(out, 0)))?;
        put(period, 200_000)
    }
    fn nvmlDeviceGetDecoderUtilization(device: Raw, out: *mut u32, period: *mut u32) {
        with_device(Call::Codec, device, |device| device.without_mig().and_then(|()| put(out, 0)))?;
        put(period, 200_000)
    }
    fn nvmlDeviceGetTemperature(device: Raw, _sensor: nvml::nvmlTemperatureSensors_t, out: *mut u32) {
        with_device(Call::Temperature, device, |device| put(out, device.gpu.temperature))
    }
    fn nvmlDeviceGetPowerUsage(device: Raw, out: *mut u32) {
        with_device(Call::Power, device, |device| put(out, device.gpu.power_watts * 1000))
    }
    fn nvmlDeviceGetEnforcedPowerLimit(device: Raw, out: *mut u32) {
        with_device(Call::Power, device, |_| put(out, 700_000))
    }
    fn nvmlDeviceGetTotalEnergyConsumption(device: Raw, out: *mut u64) {
        with_device(Call::Energy, device, |_| put(out, 5_000_000))
    }
    fn nvmlDeviceGetClockInfo(device: Raw, clock: nvml::nvmlClockType_t, out: *mut u32) {
        let memory = clock == nvml::nvmlClockType_enum_NVML_CLOCK_MEM;
        with_device(Call::Clock, device, |device| put(out, if memory { 2619 } else { device.gpu.sm_clock_mhz }))
    }
    fn nvmlDeviceGetCurrentClocksThrottleReasons(device: Raw, out: *mut u64) {
        with_device(Call::Throttle, device, |device| {
            put(out, device.gpu.throttle.iter().fold(0, |mask, reason| mask | *reason as u64))
        })
    }
    fn nvmlDeviceGetTotalEccErrors(
        device: Raw, kind: nvml::nvmlMemoryErrorType_t, _counter: nvml::nvmlEccCounterType_t, out: *mut u64
    ) {
        let corrected = kind == nvml::nvmlMemoryErrorType_enum_NVML_MEMORY_ERROR_TYPE_CORRECTED;
        with_device(Call::Ecc, device, |device| {
            put(out, if corrected { device.gpu.ecc_corrected } else { device.gpu.ecc_uncorrected })
        })
    }
    fn nvmlDeviceGetPcieReplayCounter(device: Raw, out: *mut u32) {
        with_device(Call::Replays, device, |_| put(out, 0))
    }
    fn nvmlDeviceGetFieldValues(device: Raw, count: c_int, fields: *mut nvml::nvmlFieldValue_t) {
        with_device(Call::Fields, device, |device| {
            for at in 0..usize::try_from(count).map_err(|_| INVALID)? {
                let field = fields.wrapping_add(at).as_mut().ok_or(INVALID)?;
                let value = match field.fieldId {
                    field_id::NVML_FI_DEV_MEMORY_TEMP => Some(device.gpu.temperature + 5),
                    field_id::NVML_FI_DEV_REMAPPED_COR | field_id::NVML_FI_DEV_REMAPPED_UNC => Some(0),
                    field_id::NVML_FI_DEV_REMAPPED_FAILURE => Some(device.gpu.remap_failed.into()),
                    field_id::NVML_FI_DEV_REMAPPED_PENDING => Some(device.gpu.remap_pending.into()),
                    field_id::NVML_FI_DEV_GET_GPU_RECOVERY_ACTION => Some(device.gpu.recovery_action),
                    field_id::NVML_FI_DEV_POWER_INSTANT => device.gpu.instant_power_watts.map(|watts| watts * 1000),
                    _ => None,
                };
                field.nvmlReturn = value.map_or(Failure::NotSupported as u32, |_| nvml::nvmlReturn_enum_NVML_SUCCESS);
                field.valueType = nvml::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT;
                field.value.uiVal = value.unwrap_or_default();
            }
            Ok(())
        })
    }

    fn nvmlDeviceGetComputeRunningProcesses_v3(device: Raw, count: *mut u32, out: *mut nvml::nvmlProcessInfo_t) {
        put_list(out, count, processes(device, Kind::Compute)?)
    }
    fn nvmlDeviceGetGraphicsRunningProcesses_v3(device: Raw, count: *mut u32, out: *mut nvml::nvmlProcessInfo_t) {
        put_list(out, count, processes(device, Kind::Graphics)?)
    }
    fn nvmlDeviceGetMPSComputeRunningProcesses_v3(device: Raw, count: *mut u32, out: *mut nvml::nvmlProcessInfo_t) {
        put_list(out, count, processes(device, Kind::Mps)?)
    }
    fn nvmlDeviceGetProcessUtilization(
        device: Raw, out: *mut nvml::nvmlProcessUtilizationSample_t, count: *mut u32, _since: u64
    ) {
        with_device(Call::ProcessUtilization, device, |device| {
            device.without_mig()?;
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
            let busy = device.gpu.processes.iter().filter(|process| process.utilization > 0);
            let samples: Vec<_> = busy
                .map(|process| nvml::nvmlProcessUtilizationSample_t {
                    pid: process.pid,
                    timeStamp: u64::try_from(now).unwrap_or_default(),
                    smUtil: process.utilization,
                    memUtil: device.gpu.memory_utilization,
                    encUtil: 0,
                    decUtil: 0,
                })
                .collect();
            // As the real library does on an idle GPU.
            if samples.is_empty() { Err(Failure::NotFound as u32) } else { put_list(out, count, samples) }
        })
    }

    fn nvmlDeviceGetMigMode(device: Raw, current: *mut u32, pending: *mut u32) {
        let off = with_device(Call::Mig, device, |device| Ok(device.gpu.mig.is_empty()))?;
        let mode = if off { nvml::NVML_DEVICE_MIG_DISABLE } else { nvml::NVML_DEVICE_MIG_ENABLE };
        put(current, mode).and(put(pending, mode))
    }
    fn nvmlDeviceGetMaxMigDeviceCount(device: Raw, out: *mut u32) {
        with_device(Call::Mig, device, |_| put(out, MIG_SLOTS))
    }
    fn nvmlDeviceGetMigDeviceHandleByIndex(device: Raw, slot: u32, out: *mut Raw) {
        with_device(Call::Mig, device, |device| {
            device.instances().find(|part| part.slot == slot).ok_or(Failure::NotFound as u32)?;
            put(out, Handle { gpu: device.index, slot: Some(slot) }.pack())
        })
    }
    fn nvmlDeviceGetGpuInstanceId(device: Raw, out: *mut u32) {
        with_device(Call::Mig, device, |device| put(out, device.instance.ok_or(INVALID)?.id()))
    }
    fn nvmlDeviceGetComputeInstanceId(device: Raw, out: *mut u32) {
        with_device(Call::Mig, device, |device| put(out, device.instance.ok_or(INVALID)?.mig.compute_instance))
    }

    fn nvmlEventSetCreate(out: *mut nvml::nvmlEventSet_t) {
        admit(Call::Events, None)?;
        put(out, Box::into_raw(Box::<Events>::default()).cast())
    }
    fn nvmlEventSetFree(set: nvml::nvmlEventSet_t) {
        drop(Box::from_raw(set.cast::<Events>().as_mut().ok_or(INVALID)?));
        Ok(())
    }
    fn nvmlDeviceRegisterEvents(device: Raw, kinds: u64, set: nvml::nvmlEventSet_t) {
        with_device(Call::Events, device, |_| Ok(()))?;
        if kinds & u64::from(nvml::nvmlEventTypeXidCriticalError) != 0 {
            set.cast::<Events>().as_mut().ok_or(INVALID)?.gpu = Some(Handle::unpack(device)?);
        }
        Ok(())
    }
    fn nvmlEventSetWait_v2(set: nvml::nvmlEventSet_t, out: *mut nvml::nvmlEventData_t, _timeout: u32) {
        let nothing = nvml::nvmlReturn_enum_NVML_ERROR_TIMEOUT;
        let events = set.cast::<Events>().as_mut().ok_or(INVALID)?;
        let device = events.gpu.ok_or(nothing)?.pack();
        let xid = with_device(Call::Events, device, |device| {
            events.delivered = events.delivered.min(device.gpu.xids.len());
            device.gpu.xids.get(events.delivered).copied().ok_or(nothing)
        })?;
        events.delivered += 1;
        put(out, nvml::nvmlEventData_t {
            device,
            eventType: nvml::nvmlEventTypeXidCriticalError.into(),
            eventData: xid,
            gpuInstanceId: u32::MAX,
            computeInstanceId: u32::MAX,
        })
    }
}
