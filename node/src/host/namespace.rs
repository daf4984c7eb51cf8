//! Work inside another process's namespace.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

use gputrace_kineto::HostPid;

/// A network namespace. Our socket keeps it alive, so its number is not reused while we serve it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NetworkId(u64);

impl NetworkId {
    pub fn of(pid: HostPid) -> io::Result<Self> {
        Ok(Self(std::fs::metadata(format!("/proc/{pid}/ns/net"))?.ino()))
    }
}

/// Runs `work` in a namespace of `pid`, named as in `/proc/PID/ns`.
///
/// A thread of its own enters and then ends, so none of ours is ever left inside a pod.
pub fn within<T: Send>(
    pid: HostPid,
    kind: &str,
    work: impl FnOnce() -> io::Result<T> + Send,
) -> io::Result<T> {
    let theirs = File::open(format!("/proc/{pid}/ns/{kind}"))?;
    // Entering needs SYS_ADMIN, even to enter the namespace that we are in.
    if theirs.metadata()?.ino() == std::fs::metadata(format!("/proc/self/ns/{kind}"))?.ino() {
        return work();
    }
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, || {
            rustix::thread::move_into_link_name_space(theirs.as_fd(), None)?;
            work()
        })?;
        thread.join().map_err(|_| io::Error::other("the thread in the namespace failed"))?
    })
}
