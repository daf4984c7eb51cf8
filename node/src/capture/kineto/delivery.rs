//! Puts a trace where a caller of dynolog's RPC asked for it.
//!
//! Anyone on the machine can call. So the file is made with the rights of the traced process, as
//! if libkineto had written it there, and never with the agent's.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use gputrace_analysis::{Contents, VerifyError, copy_verified};
use gputrace_kineto::{HostPid, rpc};
use gputrace_protocol::{Failure, Reason, TraceEntry};
use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::thread::{self, Gid, Uid};

use crate::capture::progress::Setback;
use crate::host::folder::{open_below, open_in_root};
use crate::host::process;

/// A caller's file, whose folder is open.
pub struct Delivery {
    pub path: PathBuf,
    folder: OwnedFd,
    user: procfs::process::Status,
}

impl Delivery {
    /// Opens the folder, and fails now if it would fail later. The folder is held open, so the process may end meanwhile.
    pub fn open(pid: HostPid, asked: &str) -> Result<Self, Failure> {
        let path = std::fs::read_link(format!("/proc/{pid}/cwd"))
            .unwrap_or_default()
            .join(rpc::trace_file(asked, pid.0));
        let open = || {
            let (user, root) =
                (process::status(pid).ok_or(io::ErrorKind::NotFound)?, open_in_root(pid, "/")?);
            let parent =
                path.parent().filter(|_| path.file_name().is_some()).ok_or(io::ErrorKind::InvalidFilename)?;
            let folder = as_user(&user, || open_below(&root, parent))?;
            let delivery = Self { path: path.clone(), folder, user };
            let draft = format!(".gputrace-{}", gputrace_kineto::TraceId::unique());
            as_user(&delivery.user, || delivery.create(&draft).map(|_| delivery.remove(&draft)))?;
            Ok(delivery)
        };
        open().map_err(|error| failure(&path, &error))
    }

    fn create(&self, name: &str) -> io::Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(&self.folder, name, flags, Mode::from_raw_mode(0o644))?.into())
    }

    fn remove(&self, name: &str) {
        // After the rename it is not there.
        let _ = rustix::fs::unlinkat(&self.folder, name, AtFlags::empty());
    }

    /// Copies the trace. The file gets its name only once it is whole, and `judge` has passed it.
    pub fn deliver(
        &self,
        trace: impl Read + Send,
        TraceEntry { trace_id, rank, .. }: &TraceEntry,
        judge: impl FnOnce(Result<Contents, VerifyError>) -> Result<Contents, Setback> + Send,
    ) -> Result<Contents, Setback> {
        let (draft, name) =
            (format!(".gputrace-{trace_id}"), Path::new(self.path.file_name().unwrap_or_default()));
        let write = || {
            self.remove(&draft);
            let mut file = BufWriter::new(self.create(&draft)?);
            let copied = match copy_verified(trace, &mut file, *rank) {
                Err(VerifyError::Write(error)) => return Err(error),
                copied => judge(copied),
            };
            if copied.is_ok() {
                file.flush()?;
                // A network file system may report a full disk only now.
                file.get_ref().sync_all()?;
                rustix::fs::renameat(&self.folder, &draft, &self.folder, name)?;
            }
            Ok(copied)
        };
        as_user(&self.user, || (write(), self.remove(&draft)).0)
            .map_err(|error| failure(&self.path, &error))?
    }
}

fn failure(path: &Path, error: &io::Error) -> Failure {
    let reason = if error.kind() == io::ErrorKind::StorageFull {
        Reason::DiskFull
    } else {
        Reason::TraceFolderNotWritable
    };
    reason.with_remedy(
        format!("The process's user cannot write {}: {error}", path.display()),
        "Choose another --log-file.",
    )
}

/// Runs `work` with a user's rights, on a thread of its own. Its real uid stays root, or the user could send the agent signals.
fn as_user<T: Send>(
    user: &procfs::process::Status,
    work: impl FnOnce() -> io::Result<T> + Send,
) -> io::Result<T> {
    let lowered = || {
        if rustix::process::geteuid().is_root() {
            let (uid, gid) = (Uid::from_raw(user.fuid), Gid::from_raw(user.fgid));
            let groups: Vec<_> = user.groups.iter().map(|&group| Gid::from_raw(group)).collect();
            if user.fuid != 0 {
                thread::set_thread_groups(&groups)?;
                thread::set_thread_res_gid(None, gid, None)?;
                thread::set_thread_res_uid(None, uid, None)?;
            }
        }
        work()
    };
    std::thread::scope(|scope| {
        std::thread::Builder::new()
            .spawn_scoped(scope, lowered)?
            .join()
            .map_err(|_| io::Error::other("its thread failed"))?
    })
}
