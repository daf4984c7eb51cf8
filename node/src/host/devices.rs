//! A process's NVIDIA device files.

use std::fs;

use gputrace_kineto::HostPid;

use crate::host::folder::open_in_root;

/// A pod chooses how many files its `/dev` has.
const MAX_DEVICES: usize = 2048;

/// Whether the process has an NVIDIA GPU open.
pub fn has_gpu_open(pid: HostPid) -> bool {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    descriptors.filter_map(|fd| fs::read_link(fd.path()).ok()).any(|target| {
        target
            .to_str()
            .and_then(|path| path.strip_prefix("/dev/nvidia"))
            .is_some_and(|n| n.parse::<u32>().is_ok())
    })
}

/// The N of each `/dev/nvidiaN` that the process has.
pub fn gpu_minors(pid: HostPid) -> Option<Vec<i64>> {
    let devices = rustix::fs::Dir::new(open_in_root(pid, "/dev").ok()?).ok()?;
    let minor =
        |entry: rustix::fs::DirEntry| entry.file_name().to_str().ok()?.strip_prefix("nvidia")?.parse().ok();
    Some(devices.map_while(Result::ok).take(MAX_DEVICES).filter_map(minor).collect())
}
