//! What a GPU trace may do to a process, said before it is taken.

use gputrace_kineto::HostPid;

use super::teardown::Teardown;
use crate::host::environment::Environment;
use crate::host::process;

/// The libraries that Nsight Systems and Nsight Compute inject.
const OTHER_TOOLS: [&str; 2] = ["libToolsInjection", "libcuda-injection"];

pub fn before_trace(
    pid: HostPid,
    holds_gpu: bool,
    teardown: Teardown,
    environment: &Environment,
) -> Vec<String> {
    let of_teardown = match teardown {
        Teardown::Off => Some(
            "TEARDOWN_CUPTI=1 is not set, so CUPTI stays attached after the trace, and kernel launches stay slower. \
             A job that launches many short kernels can take a third longer until it restarts. That variable \
             has risks of its own: see docs/safety.md.",
        ),
        Teardown::Unchecked => Some(
            "TEARDOWN_CUPTI=1 is set, and the agent cannot see whether the process uses CUDA graphs. If it does, it \
             crashes when a trace ends. Remove the variable from such a job.",
        ),
        Teardown::Safe => None,
    };
    let mut warnings = Vec::from_iter(of_teardown.filter(|_| holds_gpu).map(str::to_owned));
    if environment.has("CUDA_INJECTION64_PATH") || (holds_gpu && process::has_loaded(pid, &OTHER_TOOLS)) {
        warnings.push(
            "Another CUPTI tool, such as Nsight, is loaded. CUPTI has room for one, so this trace or that tool's \
             may lack kernels. Run the job without the tool, and without CUDA_INJECTION64_PATH."
                .to_owned(),
        );
    }
    warnings
}
