//! Where a process's cgroups keep their limits and counters.

use std::fs;
use std::path::{Path, PathBuf};

use gputrace_kineto::HostPid;

use crate::host::cgroup::controlling;
use crate::host::namespace::within;
use crate::host::process;

/// The folders of the process's cgroup for a controller, such as `memory`, and of those above it.
pub fn cgroups(pid: HostPid, controller: &'static str) -> Option<Vec<PathBuf>> {
    // In a pod we see only our own part of the tree, so look through the eyes of the node's init.
    let as_init = within(HostPid(1), "cgroup", || process::read(pid, "cgroup"));
    let (root, text) = match as_init {
        Ok(text) => ("/proc/1/root/sys/fs/cgroup", text),
        Err(_) => ("/sys/fs/cgroup", process::read(pid, "cgroup").ok()?),
    };
    let (controller, path) = controlling(&text, controller).filter(|(_, path)| !path.contains("/.."))?;
    let root = Path::new(root).join(controller);
    // A container's own mount begins at its cgroup, so the whole path need not exist.
    let own = root.join(path.trim_start_matches('/'));
    own.is_dir()
        .then(|| own.ancestors().take_while(|folder| folder.starts_with(&root)).map(Path::to_owned).collect())
}

/// The number on the line that begins with `name`.
pub fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next() == Some(name)).then(|| words.next()?.parse().ok())?
    })
}

/// Version 1 of cgroups writes no limit as a number above this.
pub const UNLIMITED: u64 = 1 << 60;

/// The limit of memory, and the use less the cache that the kernel would drop before it kills.
pub fn limit_and_use(cgroup: &Path) -> Option<(u64, u64)> {
    let read = |name: &str| fs::read_to_string(cgroup.join(name)).ok();
    let number = |name: &str| read(name)?.trim().parse::<u64>().ok();
    let (limit, used, cache): (_, _, &[_]) = match number("memory.max") {
        Some(limit) => {
            (limit, number("memory.current")?, &["active_file", "inactive_file", "slab_reclaimable"])
        }
        None => (
            number("memory.limit_in_bytes")?,
            number("memory.usage_in_bytes")?,
            &["total_active_file", "total_inactive_file"],
        ),
    };
    let stat = read("memory.stat")?;
    Some((limit, used.saturating_sub(cache.iter().filter_map(|name| field(&stat, name)).sum())))
}
