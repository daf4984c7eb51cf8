//! The memory that is free below every limit above a process.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use gputrace_kineto::HostPid;
use gputrace_protocol::{Limit, Resource};

use crate::capture::kineto::preflight::limits::limit;
use crate::host::cgroup::memory_cgroup;
use crate::host::namespace::within;
use crate::host::process;
use crate::host::space::MIB;

/// The node's memory at one moment, less what the traces under way may still take.
pub struct Memory<'a> {
    node: &'a str,
    /// Absent when it cannot be read.
    available: Option<u64>,
    claimed_on_node: u64,
    claimed: BTreeMap<PathBuf, u64>,
    /// The size of each cgroup's limit and its use, so that all of its processes get the same figures.
    read: BTreeMap<PathBuf, Option<(u64, u64)>>,
}

impl<'a> Memory<'a> {
    /// `claims` are the bytes that traces under way may add to these processes.
    pub fn now(node: &'a str, claims: impl IntoIterator<Item = (HostPid, u64)>) -> Self {
        let available = field(&fs::read_to_string("/proc/meminfo").unwrap_or_default(), "MemAvailable:");
        let available = available.map(|kib| kib * 1024);
        let (mut claimed_on_node, mut claimed) = (0_u64, BTreeMap::<_, u64>::new());
        for (pid, bytes) in claims {
            claimed_on_node = claimed_on_node.saturating_add(bytes);
            for cgroup in cgroups(pid).into_iter().flatten() {
                let sum = claimed.entry(cgroup).or_default();
                *sum = sum.saturating_add(bytes);
            }
        }
        Self { node, available, claimed_on_node, claimed, read: BTreeMap::new() }
    }

    /// The limits above a process, and whether those of its cgroups could be read.
    pub fn limits(&mut self, pid: HostPid) -> (Vec<Limit>, bool) {
        let chain = cgroups(pid);
        let of_node = self.available.map(|unused| {
            less_claims(
                limit(self.node, "node", Resource::Memory, unused, "on the node".into()),
                self.claimed_on_node,
            )
        });
        let of_cgroups = chain.iter().flatten().filter_map(|cgroup| self.of_cgroup(cgroup));
        (of_cgroups.chain(of_node).collect(), chain.is_some())
    }

    fn of_cgroup(&mut self, cgroup: &Path) -> Option<Limit> {
        let (size, used) = (*self.read.entry(cgroup.to_owned()).or_insert_with(|| limit_and_use(cgroup)))?;
        let (unused, claimed) = (size.saturating_sub(used), self.claimed.get(cgroup).copied().unwrap_or(0));
        let place = format!("below the limit of {} MiB", size / MIB);
        (size < UNLIMITED)
            .then(|| less_claims(limit(self.node, cgroup, Resource::Memory, unused, place), claimed))
    }
}

fn less_claims(limit: Limit, claimed: u64) -> Limit {
    let set_aside = claimed.min(limit.free);
    Limit { free: limit.free - set_aside, set_aside, ..limit }
}

/// Version 1 of cgroups writes no limit as a number above this.
const UNLIMITED: u64 = 1 << 60;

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
    fn the_traces_under_way_take_from_what_is_free() {
        let limited = cgroup(&[("memory.max", "1000"), ("memory.current", "400"), ("memory.stat", "")]);
        let claimed = [(limited.path().to_owned(), 250)].into();
        let mut memory =
            Memory { node: "a", available: None, claimed_on_node: 250, claimed, read: BTreeMap::new() };
        let Limit { free, set_aside, .. } = memory.of_cgroup(limited.path()).unwrap();
        assert_eq!((free, set_aside), (350, 250));
    }
}
