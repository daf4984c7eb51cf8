//! Whether the traces fit below every memory limit above their processes.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use gputrace_kineto::HostPid;
use gputrace_protocol::{Failure, Reason};

use crate::host::cgroup::memory_cgroup;
use crate::host::namespace::within;
use crate::host::process;
use crate::host::space::MIB;

/// What the traces claim of each cgroup with a limit, and of the node.
#[derive(Default)]
pub struct MemoryBudget {
    claimed: BTreeMap<PathBuf, u64>,
    chains: BTreeMap<HostPid, Option<Vec<PathBuf>>>,
    node: u64,
}

impl MemoryBudget {
    pub fn claim(&mut self, pid: HostPid, bytes: u64) {
        let chain = cgroups(pid);
        for cgroup in chain.iter().flatten() {
            *self.claimed.entry(cgroup.clone()).or_default() += bytes;
        }
        self.chains.insert(pid, chain);
        self.node += bytes;
    }

    /// Fails if the claims do not fit above this process, and otherwise says whether its limits could be read.
    pub fn check(&self, pid: HostPid) -> Result<bool, Failure> {
        let refuse = |need: u64, of: &str| {
            Reason::LowMemory.because(format!(
                "Tracing may take {} MiB of memory, which is more than is free {of}",
                need / MIB
            ))
        };
        let chain = self.chains.get(&pid).and_then(Option::as_ref);
        for cgroup in chain.into_iter().flatten() {
            let need = self.claimed.get(cgroup).copied().unwrap_or(0);
            if let Some((limit, used)) = limit_and_use(cgroup)
                && used + need > limit
            {
                return Err(refuse(need, &format!("below the limit of {} MiB", limit / MIB)));
            }
        }
        let available = field(&fs::read_to_string("/proc/meminfo").unwrap_or_default(), "MemAvailable:");
        if available.is_some_and(|kib| kib * 1024 < self.node) {
            return Err(refuse(self.node, "on the node"));
        }
        Ok(chain.is_some())
    }
}

/// The folders of the process's memory cgroup and of those above it.
fn cgroups(pid: HostPid) -> Option<Vec<PathBuf>> {
    // In a pod we see only our own part of the tree, so look through the eyes of the node's init.
    let as_init = within(HostPid(1), "cgroup", || process::read(pid, "cgroup"));
    let (root, text) = match as_init {
        Ok(text) => ("/proc/1/root/sys/fs/cgroup", text),
        Err(_) => ("/sys/fs/cgroup", process::read(pid, "cgroup").ok()?),
    };
    let (controller, path) = memory_cgroup(&text).filter(|(_, path)| !path.contains("/.."))?;
    let root = Path::new(root).join(controller);
    // A container's own mount begins at its cgroup, so the whole path need not exist.
    let own = root.join(path.trim_start_matches('/'));
    own.is_dir()
        .then(|| own.ancestors().take_while(|folder| folder.starts_with(&root)).map(Path::to_owned).collect())
}

/// The limit, and the use less the cache that the kernel would drop before it kills.
fn limit_and_use(cgroup: &Path) -> Option<(u64, u64)> {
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

fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next() == Some(name)).then(|| words.next()?.parse().ok())?
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cgroup(files: &[(&str, &str)]) -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            fs::write(folder.path().join(name), text).unwrap();
        }
        folder
    }

    #[test]
    fn cache_that_can_be_reclaimed_is_free_and_shared_memory_is_not() {
        let stat = "anon 200\nfile 700\nshmem 100\ninactive_file 400\nactive_file 200\nslab_reclaimable 10\n";
        let v2 = cgroup(&[("memory.max", "1000\n"), ("memory.current", "910\n"), ("memory.stat", stat)]);
        assert_eq!(limit_and_use(v2.path()), Some((1000, 300)));

        let stat = "inactive_file 1\ntotal_inactive_file 400\ntotal_active_file 200\n";
        let v1 = cgroup(&[
            ("memory.limit_in_bytes", "1000\n"),
            ("memory.usage_in_bytes", "900\n"),
            ("memory.stat", stat),
        ]);
        assert_eq!(limit_and_use(v1.path()), Some((1000, 300)));

        let unlimited = cgroup(&[("memory.max", "max\n"), ("memory.current", "1\n"), ("memory.stat", "")]);
        assert_eq!(limit_and_use(unlimited.path()), None);
    }

    #[test]
    fn the_claims_of_all_processes_of_a_container_count_together() {
        let limited = cgroup(&[("memory.max", "1000"), ("memory.current", "400"), ("memory.stat", "")]);
        let budget = |claimed| MemoryBudget {
            claimed: [(limited.path().to_owned(), claimed)].into(),
            chains: [(HostPid(7), Some(vec![limited.path().to_owned()]))].into(),
            node: claimed,
        };
        assert_eq!(budget(600).check(HostPid(7)), Ok(true));
        assert_eq!(budget(601).check(HostPid(7)).unwrap_err().reason, Reason::LowMemory);
    }
}
