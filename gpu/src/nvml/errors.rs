//! What NVML's errors mean to an administrator.

use std::error::Error;

use nvml_wrapper::error::NvmlError;

/// Gives the cause, and then the remedy.
pub fn explain(error: &NvmlError) -> String {
    match error {
        NvmlError::LibloadingError(cause) => format!(
            "NVML cannot be loaded ({}); on a node with NVIDIA GPUs, set gpu.runtimeClassName with the GPU Operator, \
             gpu.useDefaultRuntime on EKS and AKS, or gpu.driverDir on GKE",
            cause.source().unwrap_or(cause)
        ),
        NvmlError::DriverNotLoaded => {
            "NVML cannot reach the NVIDIA driver; wait for it to be installed, or give \
                                       the agent its device files with gpu.runtimeClassName or gpu.privileged"
                .into()
        }
        NvmlError::LibRmVersionMismatch => {
            "NVML's version is not the driver's; restart the agent, or correct gpu.library".into()
        }
        NvmlError::NoPermission | NvmlError::OperatingSystem => {
            "The agent may not open the GPU's device file; set gpu.runtimeClassName or gpu.privileged".into()
        }
        NvmlError::GpuLost => "The GPU fell off the bus; drain the node and reboot it".into(),
        NvmlError::ResetRequired => "The GPU needs a reset; drain the node and reboot it".into(),
        other => format!("NVML failed ({other}); check nvidia-smi and the kernel's log on the node"),
    }
}
