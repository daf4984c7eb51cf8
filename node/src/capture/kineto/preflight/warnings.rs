//! What a GPU trace may do to a process, said before it is taken.

use gputrace_kineto::HostPid;

use crate::host::environment::Environment;
use crate::host::process;

/// The libraries that Nsight Systems and Nsight Compute inject.
const OTHER_TOOLS: [&str; 2] = ["libToolsInjection", "libcuda-injection"];

pub fn before_trace(pid: HostPid, holds_gpu: bool, environment: &Environment) -> Vec<String> {
    let mut warnings = Vec::new();
    if holds_gpu && environment.get("TEARDOWN_CUPTI") != Some("1") {
        warnings.push(
            "TEARDOWN_CUPTI=1 is not set, so CUPTI stays attached after the trace. Some jobs are reported to run \
             10 to 20% slower from then on. That variable has risks of its own: see docs/safety.md if this job slows."
                .to_owned(),
        );
    }
    if environment.has("CUDA_INJECTION64_PATH") || (holds_gpu && process::has_loaded(pid, &OTHER_TOOLS)) {
        warnings.push(
            "Another CUPTI tool, such as Nsight, is loaded. CUPTI has room for one, so this trace or that tool's \
             may lack kernels. Run the job without the tool, and without CUDA_INJECTION64_PATH."
                .to_owned(),
        );
    }
    warnings
}
