//! The space that is free below the ephemeral-storage limits at which the kubelet evicts.
//!
//! It has three: an emptyDir's `sizeLimit`; a container's, for its writable layer and log; and
//! the sum of the containers', for all of these together.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gputrace_kineto::HostPid;
use gputrace_protocol::{Failure, Limit, Reason, Resource};
use parking_lot::Mutex;
use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags};

use crate::capture::kineto::preflight::limits::limit;
use crate::host::folder::open_in_root;
use crate::host::process;
use crate::host::space::MIB;
use crate::host::watchdog::{NoAnswer, Subject, Watchdog};
use crate::pods::{Owner, Pod, Pods};

/// Past these, the use counts as unknown. Walking further would hold up the trace.
const MAX_ENTRIES: usize = 200_000;
const MAX_DEPTH: usize = 64;

/// One limit of one pod.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Scope {
    Pod,
    Container(String),
    EmptyDir(String),
}

/// What counts against a limit. It is `None` when it cannot be measured, and an error when measuring took too long.
type Count = Result<Option<u64>, NoAnswer>;

/// The count of each limit, by the pod's uid.
pub struct StorageUse(BTreeMap<(String, Scope), Count>);

/// The counts of the last minute, each with its time and the uid of the request that made it.
#[derive(Default)]
pub struct RecentUse(Mutex<BTreeMap<(String, Scope), RecentCount>>);

type RecentCount = (Instant, String, Count);

impl RecentUse {
    /// Measures what counts against the limits of these trace folders, unless the request with this
    /// uid did so within `max_age`. A new request counts afresh, since the user may have just freed some space.
    pub fn measure<'a>(
        &self,
        folders: impl IntoIterator<Item = (&'a Owner, &'a str)>,
        pods: &Arc<Pods>,
        watchdog: &Watchdog,
        request: &str,
        max_age: Duration,
    ) -> StorageUse {
        self.0.lock().retain(|_, (time, ..)| time.elapsed() < Duration::from_mins(1));
        let (mut counts, mut walks) = (BTreeMap::new(), BTreeMap::new());
        for (owner, folder) in folders {
            let Some(pod) = owner.pod() else { continue };
            for (scope, _) in limits(owner, folder) {
                let key = (pod.uid.clone(), scope.clone());
                if let Some(&(.., count)) =
                    self.0.lock().get(&key).filter(|(time, by, _)| by == request && time.elapsed() < max_age)
                {
                    counts.insert(key, count);
                    continue;
                }
                walks.entry(key).or_insert_with(|| {
                    let (pods, pod) = (Arc::clone(pods), Arc::clone(pod));
                    watchdog.start(Subject::PodStorage(pod.uid.clone()), move || measure(&pods, &pod, &scope))
                });
            }
        }
        for (key, walk) in walks {
            let count = walk.wait();
            self.0.lock().insert(key.clone(), (Instant::now(), request.to_owned(), count));
            counts.insert(key, count);
        }
        StorageUse(counts)
    }
}

impl StorageUse {
    /// The limits that a file in this folder counts against, and whether every use is known.
    pub fn limits(&self, node: &str, owner: &Owner, folder: &str) -> Result<(Vec<Limit>, bool), Failure> {
        let (mut found, mut is_known) = (Vec::new(), true);
        for (scope, size) in limits(owner, folder) {
            let key = (owner.pod().map(|pod| pod.uid.clone()).unwrap_or_default(), scope);
            // A pod whose files take that long to count may well be near its limit.
            let used = self.0.get(&key).copied().unwrap_or(Ok(None)).map_err(|NoAnswer| too_slow())?;
            is_known &= used.is_some();
            let name = match &key.1 {
                Scope::Pod => "the pod's ephemeral-storage limit".to_owned(),
                Scope::Container(_) => "the container's ephemeral-storage limit".to_owned(),
                Scope::EmptyDir(name) => format!("the sizeLimit of the volume {name}"),
            };
            let (free, place) =
                (size.saturating_sub(used.unwrap_or(0)), format!("below {name}, {} MiB", size / MIB));
            found.push(limit(node, key, Resource::EphemeralStorage, free, place));
        }
        Ok((found, is_known))
    }
}

fn too_slow() -> Failure {
    Reason::LowEphemeralStorage.with_remedy(
        "The agent could not count the pod's files in time, so it cannot tell how near the pod is to its storage limit",
        "Apply a new request, since a second count is often quicker, or use --ignore-headroom (ignoreHeadroom: true) to risk an eviction.",
    )
}

/// The limits that a file in this folder counts against, with their sizes.
fn limits(owner: &Owner, folder: &str) -> Vec<(Scope, u64)> {
    let (Some(pod), Some(container)) = (owner.pod(), owner.container()) else { return Vec::new() };
    let mounts = container.mounts.iter().filter(|mount| Path::new(folder).starts_with(&mount.path));
    let mount = mounts.max_by_key(|mount| mount.path.len());
    let own = match mount.map(|mount| pod.disk_volumes.iter().find(|volume| volume.name == mount.volume)) {
        None => (Scope::Container(container.name.clone()), container.storage_limit),
        Some(Some(volume)) => (Scope::EmptyDir(volume.name.clone()), volume.size_limit),
        Some(None) => return Vec::new(),
    };
    let is_set = |(limit, size): (Scope, Option<u64>)| Some((limit, size.filter(|&size| size > 0)?));
    [own, (Scope::Pod, pod.storage_limit)].into_iter().filter_map(is_set).collect()
}

/// What counts against a limit now.
fn measure(pods: &Pods, pod: &Pod, scope: &Scope) -> Option<u64> {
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
    match scope {
        Scope::Container(name) => of_container(name),
        Scope::EmptyDir(name) => of_volume(name),
        Scope::Pod => {
            let disks = pod.disk_volumes.iter().map(|volume| of_volume(&volume.name));
            running.keys().map(|name| of_container(name)).chain(disks).sum()
        }
    }
}

/// The oldest process of each running container, by the container's name. A younger one may be a
/// probe that ends before the count does.
fn running_containers(pods: &Pods, pod: &Pod) -> BTreeMap<String, HostPid> {
    let member = |pid| match pods.owner_of(pid)? {
        Owner::Pod { pod: home, container } if home.uid == pod.uid => {
            Some((process::stat(pid)?.starttime, container?, pid))
        }
        _ => None,
    };
    let mut members: Vec<_> = process::all_pids().into_iter().filter_map(member).collect();
    members.sort();
    let mut oldest = BTreeMap::new();
    for (_, container, pid) in members {
        oldest.entry(container).or_insert(pid);
    }
    oldest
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
        assert_eq!(of("/diskette"), [(Scope::Container("a".into()), 100), (Scope::Pod, 120)]);
        assert_eq!(of("/disk/traces"), [(Scope::EmptyDir("disk".into()), 7), (Scope::Pod, 120)]);
        assert_eq!((of("/memory"), of("/claim")), (vec![], vec![]));
    }

    #[test]
    fn a_use_that_took_too_long_to_count_does_not_pass_for_none() {
        let container = Container { name: "a".into(), storage_limit: Some(100), ..Container::default() };
        let pod = Arc::new(Pod { containers: vec![container], ..Pod::default() });
        let owner = Owner::Pod { pod, container: Some("a".into()) };
        let free = |used| {
            let measured = StorageUse([((String::new(), Scope::Container("a".into())), used)].into());
            let limits = measured.limits("node", &owner, "/tmp").map_err(|failure| failure.reason);
            limits.map(|(limits, is_known)| (limits[0].free, is_known))
        };
        assert_eq!(
            [Ok(Some(90)), Ok(None), Err(NoAnswer)].map(free),
            [Ok((10, true)), Ok((100, false)), Err(Reason::LowEphemeralStorage)]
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
