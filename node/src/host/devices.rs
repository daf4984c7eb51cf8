//! The GPUs' device files of a process.

use gputrace_kineto::HostPid;

use crate::host::folder::open_in_root;
use crate::host::process;

/// A pod chooses how many files its `/dev` has.
const MAX_DEVICES: usize = 2048;

/// Whether the process has a GPU's device file open, NVIDIA's or AMD's.
///
/// That does not prove that it uses the GPU: with `KINETO_USE_DAEMON`, `import torch` opens them.
pub fn has_gpu_open(pid: HostPid) -> bool {
    let is_gpu = |path: &str| {
        path == "/dev/kfd"
            || path.strip_prefix("/dev/nvidia").is_some_and(|minor| minor.parse::<u32>().is_ok())
    };
    process::open_files(pid).any(|target| target.to_str().is_some_and(is_gpu))
}

/// The N of each `/dev/nvidiaN` that the process has.
pub fn gpu_minors(pid: HostPid) -> Option<Vec<i64>> {
    let devices = rustix::fs::Dir::new(open_in_root(pid, "/dev").ok()?).ok()?;
    let minor =
        |entry: rustix::fs::DirEntry| entry.file_name().to_str().ok()?.strip_prefix("nvidia")?.parse().ok();
    Some(devices.map_while(Result::ok).take(MAX_DEVICES).filter_map(minor).collect())
}
