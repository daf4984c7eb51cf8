//! Whether the trace files fit below the ephemeral-storage limits at which the kubelet evicts.
//!
//! It has three: an emptyDir's `sizeLimit`; a container's, for its writable layer and log; and
//! the sum of the containers', for all of these together.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use gputrace_kineto::HostPid;
use gputrace_protocol::{Failure, Reason};
use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags};

use crate::host::folder::open_in_root;
use crate::host::process;
use crate::host::space::MIB;
use crate::host::watchdog::{NoAnswer, Subject, Watchdog};
use crate::pods::{Owner, Pod, Pods};

/// Past these, the use counts as unknown. Walking further would hold up the trace.
const MAX_ENTRIES: usize = 200_000;
const MAX_DEPTH: usize = 64;

/// One limit of one pod.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Limit {
    Pod,
    Container(String),
    EmptyDir(String),
}

/// What the traces claim of each limit, by the pod's uid.
#[derive(Default)]
pub struct StorageBudget(BTreeMap<(String, Limit), Account>);

struct Account {
    pod: Arc<Pod>,
    claimed: u64,
    /// `None` when it cannot be measured, and an error when measuring took too long.
    used: Result<Option<u64>, NoAnswer>,
}

impl StorageBudget {
    pub fn claim(&mut self, owner: &Owner, folder: &str, bytes: u64) {
        let Some(pod) = owner.pod() else { return };
        for (limit, _) in limits(owner, folder) {
            let unclaimed = Account { pod: Arc::clone(pod), claimed: 0, used: Ok(None) };
            self.0.entry((pod.uid.clone(), limit)).or_insert(unclaimed).claimed += bytes;
        }
    }

    /// Measures what counts against each limit that has a claim.
    pub fn measure(&mut self, pods: &Arc<Pods>, watchdog: &Watchdog) {
        let start = |((uid, limit), account): (&(String, Limit), &Account)| {
            let (pods, pod, limit) = (Arc::clone(pods), Arc::clone(&account.pod), limit.clone());
            watchdog.start(Subject::PodStorage(uid.clone()), move || measure(&pods, &pod, &limit))
        };
        let walks: Vec<_> = self.0.iter().map(start).collect();
        for (account, walk) in self.0.values_mut().zip(walks) {
            account.used = walk.wait();
        }
    }

    /// Fails if the claims do not fit in this folder, and otherwise says whether every use is known.
    pub fn check(&self, owner: &Owner, folder: &str) -> Result<bool, Failure> {
        let mut known = true;
        for (which, limit) in limits(owner, folder) {
            let account = owner.pod().and_then(|pod| self.0.get(&(pod.uid.clone(), which.clone())));
            let Some(&Account { claimed: need, used, .. }) = account else { continue };
            // A pod whose files take that long to count may well be near its limit.
            let used = used.map_err(|NoAnswer| too_slow())?;
            known &= used.is_some();
            if used.unwrap_or(0) + need > limit {
                let of = match which {
                    Limit::Pod => "the pod's ephemeral-storage limit".to_owned(),
                    Limit::Container(_) => "the container's ephemeral-storage limit".to_owned(),
                    Limit::EmptyDir(name) => format!("the sizeLimit of the volume {name}"),
                };
                return Err(Reason::LowEphemeralStorage.because(format!(
                    "The trace files may take {} MiB, which is more than is free below {of}, {} MiB",
                    need / MIB,
                    limit / MIB
                )));
            }
        }
        Ok(known)
    }
}

fn too_slow() -> Failure {
    Reason::LowEphemeralStorage.with_remedy(
        "The agent could not count the pod's files in time, so it cannot tell how near the pod is to its storage limit",
        "Apply a new request, since a second count is often quicker, or set ignoreHeadroom: true to risk an eviction.",
    )
}

/// The limits that a file in this folder counts against, with their sizes.
fn limits(owner: &Owner, folder: &str) -> Vec<(Limit, u64)> {
    let (Some(pod), Some(container)) = (owner.pod(), owner.container()) else { return Vec::new() };
    let mounts = container.mounts.iter().filter(|mount| Path::new(folder).starts_with(&mount.path));
    let mount = mounts.max_by_key(|mount| mount.path.len());
    let own = match mount.map(|mount| pod.disk_volumes.iter().find(|volume| volume.name == mount.volume)) {
        None => (Limit::Container(container.name.clone()), container.storage_limit),
        Some(Some(volume)) => (Limit::EmptyDir(volume.name.clone()), volume.size_limit),
        Some(None) => return Vec::new(),
    };
    let is_set = |(limit, size): (Limit, Option<u64>)| Some((limit, size.filter(|&size| size > 0)?));
    [own, (Limit::Pod, pod.storage_limit)].into_iter().filter_map(is_set).collect()
}

/// What counts against a limit now.
fn measure(pods: &Pods, pod: &Pod, limit: &Limit) -> Option<u64> {
    let running = running_containers(pods, pod);
    let of_container = |name: &str| {
        let log = format!("/var/log/pods/{}_{}_{}/{name}", pod.namespace, pod.name, pod.uid);
        let log = open_in_root(HostPid(1), &log).ok().and_then(size).unwrap_or(0);
        Some(log + size(open_in_root(HostPid(1), &writable_layer(*running.get(name)?)?).ok()?)?)
    };
    let of_volume = |name: &str| {
        let mounted = pod.containers.iter().find_map(|container| {
            let mount = container.mounts.iter().find(|mount| mount.volume == name && mount.is_whole)?;
            open_in_root(*running.get(&container.name)?, &mount.path).ok()
        });
        size(mounted?)
    };
    match limit {
        Limit::Container(name) => of_container(name),
        Limit::EmptyDir(name) => of_volume(name),
        Limit::Pod => {
            let disks = pod.disk_volumes.iter().map(|volume| of_volume(&volume.name));
            running.keys().map(|name| of_container(name)).chain(disks).sum()
        }
    }
}

/// A process of each running container, by the container's name.
fn running_containers(pods: &Pods, pod: &Pod) -> BTreeMap<String, HostPid> {
    let member = |pid| match pods.owner_of(pid)? {
        Owner::Pod { pod: home, container } if home.uid == pod.uid => Some((container?, pid)),
        _ => None,
    };
    process::all_pids().into_iter().rev().filter_map(member).collect()
}

/// The node's path of the upper folder of the overlay that is the process's root.
fn writable_layer(pid: HostPid) -> Option<String> {
    let root = process::lines(pid, "mountinfo").find(|line| line.split(' ').nth(4) == Some("/"))?;
    root.split([' ', ',']).find_map(|option| option.strip_prefix("upperdir=")).map(str::to_owned)
}

/// A folder's size, as `du -x` counts it.
fn size(folder: OwnedFd) -> Option<u64> {
    let device = rustix::fs::fstat(&folder).ok()?.st_dev;
    let (mut open, mut total) = (vec![Dir::new(folder).ok()?], 0);
    for _ in 0..MAX_ENTRIES {
        let Some(current) = open.last_mut() else { return Some(total) };
        let Some(Ok(entry)) = current.read() else {
            open.pop();
            continue;
        };
        let (name, parent) = (entry.file_name(), current.fd().ok()?);
        let Ok(stat) = rustix::fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW) else { continue };
        if name == c"." || name == c".." {
            continue;
        }
        total += u64::try_from(stat.st_blocks).ok()? * 512;
        if FileType::from_raw_mode(stat.st_mode) == FileType::Directory && stat.st_dev == device {
            let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let below = rustix::fs::openat(parent, name, flags, Mode::empty()).and_then(Dir::new);
            open.extend(below);
            if open.len() > MAX_DEPTH {
                return None;
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pods::{Container, DiskVolume, Mount};

    #[test]
    fn the_folders_volume_decides_which_limits_apply() {
        let mount = |name: &str| Mount { volume: name.into(), path: format!("/{name}"), is_whole: true };
        let mounts = ["disk", "memory", "claim"].map(mount).into();
        let pod = Pod {
            containers: vec![Container {
                name: "a".into(),
                mounts,
                storage_limit: Some(100),
                ..Container::default()
            }],
            disk_volumes: vec![DiskVolume { name: "disk".into(), size_limit: Some(7) }],
            storage_limit: Some(120),
            ..Pod::default()
        };
        let owner = Owner::Pod { pod: Arc::new(pod), container: Some("a".into()) };
        let of = |folder| limits(&owner, folder);
        assert_eq!(of("/diskette"), [(Limit::Container("a".into()), 100), (Limit::Pod, 120)]);
        assert_eq!(of("/disk/traces"), [(Limit::EmptyDir("disk".into()), 7), (Limit::Pod, 120)]);
        assert_eq!((of("/memory"), of("/claim")), (vec![], vec![]));
    }

    #[test]
    fn a_use_that_took_too_long_to_count_does_not_pass_for_none() {
        let container = Container { name: "a".into(), storage_limit: Some(100), ..Container::default() };
        let pod = Arc::new(Pod { containers: vec![container], ..Pod::default() });
        let owner = Owner::Pod { pod, container: Some("a".into()) };
        let check = |used| {
            let mut budget = StorageBudget::default();
            budget.claim(&owner, "/tmp", 10);
            budget.0.values_mut().for_each(|account| account.used = used);
            budget.check(&owner, "/tmp").map_err(|failure| failure.reason)
        };
        let refused = Err(Reason::LowEphemeralStorage);
        assert_eq!(
            [Ok(Some(90)), Ok(Some(91)), Ok(None), Err(NoAnswer)].map(check),
            [Ok(true), refused, Ok(false), refused]
        );
    }

    #[test]
    fn a_folders_size_takes_in_its_subfolders_and_follows_no_link() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("below")).unwrap();
        std::fs::write(folder.path().join("below/file"), vec![1; 1 << 20]).unwrap();
        std::os::unix::fs::symlink("/usr", folder.path().join("link")).unwrap();
        let total = size(std::fs::File::open(folder.path()).unwrap().into()).unwrap();
        assert!((MIB..2 * MIB).contains(&total), "{total}");
    }
}
