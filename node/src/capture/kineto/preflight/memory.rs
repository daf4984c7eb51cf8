//! The memory that is free below every limit above a process.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use gputrace_kineto::HostPid;
use gputrace_protocol::{Limit, Resource};

use crate::capture::kineto::preflight::limits::limit;
use crate::host::cgroup_files::{UNLIMITED, cgroups, field, limit_and_use};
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
            let chain = cgroups(pid, "memory").unwrap_or_default();
            claimed_on_node = claimed_on_node.saturating_add(at_most_limit(bytes, &chain));
            for cgroup in chain {
                let sum = claimed.entry(cgroup).or_default();
                *sum = sum.saturating_add(bytes);
            }
        }
        Self { node, available, claimed_on_node, claimed, read: BTreeMap::new() }
    }

    /// The limits above a process, and whether those of its cgroups could be read.
    pub fn limits(&mut self, pid: HostPid) -> (Vec<Limit>, bool) {
        let chain = cgroups(pid, "memory");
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

/// A trace cannot take more of the node than its process's tightest limit, however high its price is.
fn at_most_limit(bytes: u64, cgroups: &[PathBuf]) -> u64 {
    cgroups.iter().filter_map(|cgroup| limit_and_use(cgroup)).map(|(size, _)| size).fold(bytes, u64::min)
}

fn less_claims(limit: Limit, claimed: u64) -> Limit {
    let set_aside = claimed.min(limit.free);
    Limit { free: limit.free - set_aside, set_aside, ..limit }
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
    fn a_trace_claims_no_more_of_the_node_than_its_limit() {
        let limited = |size| cgroup(&[("memory.max", size), ("memory.current", "400"), ("memory.stat", "")]);
        let folders = [limited("max"), limited("1000"), limited("5000")];
        let chain = folders.each_ref().map(|folder| folder.path().to_owned());
        assert_eq!([250, 9000].map(|bytes| at_most_limit(bytes, &chain)), [250, 1000]);
        assert_eq!(at_most_limit(9000, &[]), 9000);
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
