//! The JSON file. Every field is optional, and an unknown one is an error.
//!
//! ```json
//! {"gpus": [{"name": "NVIDIA L4", "processes": [{"pid": 7, "memoryMiB": 8192}]}]}
//! ```

use std::collections::BTreeMap;
use std::path::PathBuf;

use nvml_wrapper_sys::bindings as nvml;
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Scene {
    pub driver_version: String,
    /// As NVML gives it: 12080 is 12.8.
    pub cuda_version: i32,
    pub gpus: Vec<Gpu>,
    /// Calls that fail, with or without a GPU.
    pub fail: BTreeMap<Call, Failure>,
    /// Calls that block for as long as they are listed.
    pub hang: Vec<Call>,
    /// A file that gets a line for each `init`, `shutdown` and `hang`.
    pub journal: Option<PathBuf>,
}

impl Default for Scene {
    fn default() -> Self {
        Self {
            driver_version: "570.86.15".into(),
            cuda_version: 12080,
            gpus: Vec::new(),
            fail: BTreeMap::new(),
            hang: Vec::new(),
            journal: None,
        }
    }
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Gpu {
    pub name: String,
    /// By default `GPU-0000000N-0000-4000-8000-000000000000`, for index N.
    pub uuid: Option<String>,
    /// The N of `/dev/nvidiaN`; by default the index.
    pub minor: Option<u32>,
    /// The total. What is used is the sum over the processes.
    #[serde(rename = "memoryMiB")]
    pub memory_mib: u64,
    /// By default the sum over the processes.
    pub utilization: Option<u32>,
    pub memory_utilization: u32,
    pub temperature: u32,
    pub power_watts: u32,
    #[serde(rename = "smClockMHz")]
    pub sm_clock_mhz: u32,
    pub throttle: Vec<Throttle>,
    pub ecc_corrected: u64,
    pub ecc_uncorrected: u64,
    pub remap_failed: bool,
    pub remap_pending: bool,
    pub recovery_action: u32,
    /// Absent on a GPU that gives only the mean.
    pub instant_power_watts: Option<u32>,
    /// Add to this list to raise an XID. Each entry is delivered once.
    pub xids: Vec<u64>,
    /// It fell off the bus.
    pub lost: bool,
    pub processes: Vec<Process>,
    /// Any entry turns MIG on.
    pub mig: Vec<Mig>,
    /// Calls that fail on the GPU's own handle, and not on those of its MIG instances.
    pub fail: BTreeMap<Call, Failure>,
    /// Calls on this GPU that block for as long as they are listed.
    pub hang: Vec<Call>,
}

impl Default for Gpu {
    fn default() -> Self {
        Self {
            name: "NVIDIA H100 80GB HBM3".into(),
            uuid: None,
            minor: None,
            memory_mib: 81920,
            utilization: None,
            memory_utilization: 0,
            temperature: 40,
            power_watts: 100,
            sm_clock_mhz: 1980,
            throttle: Vec::new(),
            ecc_corrected: 0,
            ecc_uncorrected: 0,
            remap_failed: false,
            remap_pending: false,
            recovery_action: 0,
            instant_power_watts: None,
            xids: Vec::new(),
            lost: false,
            processes: Vec::new(),
            mig: Vec::new(),
            fail: BTreeMap::new(),
            hang: Vec::new(),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Mig {
    /// By default `1g.10gb`.
    pub profile: Option<String>,
    /// By default `MIG-0000000N-000M-4000-8000-000000000000`, for slot M of GPU N.
    pub uuid: Option<String>,
    /// By default the place in the list. Slots may have gaps.
    pub slot: Option<u32>,
    /// By default the slot plus 1.
    pub gpu_instance: Option<u32>,
    pub compute_instance: u32,
    /// By default 10240.
    #[serde(rename = "memoryMiB")]
    pub memory_mib: Option<u64>,
    pub processes: Vec<Process>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Process {
    pub pid: u32,
    /// By default `python`.
    pub name: Option<String>,
    /// If absent, NVML's "not available".
    #[serde(rename = "memoryMiB")]
    pub memory_mib: Option<u64>,
    pub utilization: u32,
    pub kind: Kind,
}

#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    #[default]
    Compute,
    Graphics,
    Mps,
}

/// A function, or a few that belong together.
#[derive(Clone, Copy, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "camelCase")]
pub enum Call {
    All,
    Init,
    Shutdown,
    Version,
    Count,
    Handle,
    Name,
    Uuid,
    Serial,
    Pci,
    Minor,
    Display,
    Memory,
    Utilization,
    Codec,
    Temperature,
    Power,
    Energy,
    Clock,
    Throttle,
    Ecc,
    Replays,
    Fields,
    Processes,
    ProcessUtilization,
    ProcessName,
    Mig,
    Events,
}

#[derive(Clone, Copy, Deserialize)]
#[repr(u32)]
pub enum Failure {
    NotSupported = nvml::nvmlReturn_enum_NVML_ERROR_NOT_SUPPORTED,
    NoPermission = nvml::nvmlReturn_enum_NVML_ERROR_NO_PERMISSION,
    NotFound = nvml::nvmlReturn_enum_NVML_ERROR_NOT_FOUND,
    DriverNotLoaded = nvml::nvmlReturn_enum_NVML_ERROR_DRIVER_NOT_LOADED,
    GpuLost = nvml::nvmlReturn_enum_NVML_ERROR_GPU_IS_LOST,
    ResetRequired = nvml::nvmlReturn_enum_NVML_ERROR_RESET_REQUIRED,
    OperatingSystem = nvml::nvmlReturn_enum_NVML_ERROR_OPERATING_SYSTEM,
    VersionMismatch = nvml::nvmlReturn_enum_NVML_ERROR_LIB_RM_VERSION_MISMATCH,
    Unknown = nvml::nvmlReturn_enum_NVML_ERROR_UNKNOWN,
}

#[derive(Clone, Copy, Deserialize)]
#[repr(u32)]
pub enum Throttle {
    Idle = nvml::nvmlClocksEventReasonGpuIdle,
    ApplicationClocks = nvml::nvmlClocksEventReasonApplicationsClocksSetting,
    PowerCap = nvml::nvmlClocksEventReasonSwPowerCap,
    HardwareSlowdown = nvml::nvmlClocksThrottleReasonHwSlowdown,
    SyncBoost = nvml::nvmlClocksEventReasonSyncBoost,
    SoftwareThermal = nvml::nvmlClocksEventReasonSwThermalSlowdown,
    HardwareThermal = nvml::nvmlClocksThrottleReasonHwThermalSlowdown,
    PowerBrake = nvml::nvmlClocksThrottleReasonHwPowerBrakeSlowdown,
    DisplayClocks = nvml::nvmlClocksEventReasonDisplayClockSetting,
}
