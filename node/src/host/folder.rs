//! The folder in a pod where libkineto writes a trace.
//!
//! The pod decides what is in it, and we are root. So a path never leaves the pod's root, and
//! nothing but a regular file is ever opened.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use gputrace_kineto::{HostPid, ProcessId};
use rustix::fs::{AtFlags, Mode, OFlags, ResolveFlags, StatVfsMountFlags, openat2};

use crate::host::process;
use crate::host::space::free_bytes;

const TMPFS_MAGIC: i64 = 0x0102_1994;
const CAP_DAC_OVERRIDE: u64 = 1 << 1;

/// Opens a folder as the process sees it.
pub fn open_in_root(pid: HostPid, path: &str) -> io::Result<OwnedFd> {
    let root = rustix::fs::open(format!("/proc/{pid}/root"), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    open_below(&root, Path::new(path))
}

/// Opens a folder as a process with this root sees it.
pub fn open_below(root: &OwnedFd, path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let open =
        || openat2(root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS);
    // The kernel gives up on a link with `..` in it whenever anything is renamed meanwhile.
    let settled = (0..16).map(|_| open()).find(|result| !matches!(result, Err(rustix::io::Errno::AGAIN)));
    Ok(settled.unwrap_or_else(open)?)
}

pub struct Folder {
    directory: File,
    /// As the process names it.
    pub path: String,
    process: HostPid,
    /// The user whose files the process makes.
    uid: u32,
}

impl Folder {
    pub fn open(id: ProcessId, path: &str) -> io::Result<Self> {
        let directory = File::from(open_in_root(id.pid, path)?);
        // Checked afterwards: had the pid been reused, this would be another pod's folder.
        let status =
            process::status(id.pid).filter(|_| process::is_alive(id)).ok_or(io::ErrorKind::NotFound)?;
        Ok(Self { directory, path: path.to_owned(), process: id.pid, uid: status.fuid })
    }

    /// A path that leads to this very folder, whatever the pod renames.
    pub fn handle(&self) -> PathBuf {
        handle(&self.directory)
    }

    pub fn free_bytes(&self) -> u64 {
        free_bytes(&self.directory).unwrap_or(u64::MAX)
    }

    /// The number of its file system.
    pub fn device(&self) -> u64 {
        self.directory.metadata().map_or(0, |metadata| metadata.dev())
    }

    pub fn is_in_memory(&self) -> bool {
        rustix::fs::fstatfs(&self.directory).is_ok_and(|stats| stats.f_type == TMPFS_MAGIC)
    }

    /// Why the process cannot make a file here, if that is certain. We cannot simply try: we
    /// have rights that it lacks, and not the right to drop them.
    pub fn why_not_writable(&self) -> Option<String> {
        if rustix::fs::fstatvfs(&self.directory).ok()?.f_flag.contains(StatVfsMountFlags::RDONLY) {
            return Some("is on a read-only file system".to_owned());
        }
        let (folder, user) = (self.directory.metadata().ok()?, process::status(self.process)?);
        let has_acl =
            rustix::fs::fgetxattr(&self.directory, "system.posix_acl_access", &mut [0u8; 0][..]).is_ok();
        let shift = if folder.uid() == user.fuid {
            6
        } else if folder.gid() == user.fgid || user.groups.contains(&folder.gid()) {
            3
        } else {
            0
        };
        let allowed = (folder.mode() >> shift) & 0o3 == 0o3 || user.capeff & CAP_DAC_OVERRIDE != 0 || has_acl;
        (!allowed).then(|| format!("gives uid {} no right to write", user.fuid))
    }

    /// Opens a regular file with one name. Anything else of that name is `InvalidData`.
    pub fn open_file(&self, name: &str) -> io::Result<Option<File>> {
        self.open_regular(name, 1)
    }

    /// Opens a regular file that may have other names too, as a package manager's files have.
    pub fn open_linked_file(&self, name: &str) -> io::Result<Option<File>> {
        self.open_regular(name, u64::MAX)
    }

    fn open_regular(&self, name: &str, max_links: u64) -> io::Result<Option<File>> {
        // O_PATH opens nothing, so a FIFO cannot block us and a device's driver is not called.
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let found = match openat2(&self.directory, name, flags, Mode::empty(), ResolveFlags::BENEATH) {
            Err(rustix::io::Errno::NOENT) => return Ok(None),
            found => File::from(found?),
        };
        let metadata = found.metadata()?;
        if !metadata.is_file() || metadata.nlink() > max_links {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "it is a link, or not a regular file"));
        }
        File::open(handle(&found)).map(Some)
    }

    /// Removes a file, if it is there.
    pub fn remove(&self, name: &str) -> io::Result<()> {
        // After a failed write libkineto keeps the file open, and with it the space.
        if let Ok(Some(file)) = self.open_file(name)
            && file.metadata()?.uid() == self.uid
        {
            let _ = File::options().write(true).truncate(true).open(handle(&file));
        }
        match rustix::fs::unlinkat(&self.directory, name, AtFlags::empty()) {
            Err(rustix::io::Errno::NOENT) => Ok(()),
            result => Ok(result?),
        }
    }
}

fn handle(fd: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn folder() -> (tempfile::TempDir, Folder) {
        let dir = tempfile::tempdir().unwrap();
        let id = process::id_of(&process::stat(HostPid(std::process::id().cast_signed())).unwrap());
        let folder = Folder::open(id, dir.path().to_str().unwrap()).unwrap();
        (dir, folder)
    }

    #[test]
    fn links_fifos_and_folders_are_not_opened_and_their_targets_survive() {
        let (dir, folder) = folder();
        let at = |name| dir.path().join(name);
        fs::write(at("secret"), "kept").unwrap();
        std::os::unix::fs::symlink(at("secret"), at("soft")).unwrap();
        fs::hard_link(at("secret"), at("hard")).unwrap();
        rustix::fs::mknodat(rustix::fs::CWD, at("fifo"), rustix::fs::FileType::Fifo, Mode::RWXU, 0).unwrap();
        fs::create_dir(at("folder")).unwrap();
        for name in ["soft", "hard", "fifo", "folder"] {
            assert_eq!(folder.open_file(name).unwrap_err().kind(), io::ErrorKind::InvalidData, "{name}");
            assert_eq!(folder.remove(name).is_ok(), name != "folder");
        }
        assert!(folder.open_file("../secret").is_err());
        assert!(folder.open_file("soft").unwrap().is_none());
        assert_eq!(fs::read_to_string(at("secret")).unwrap(), "kept");
    }

    #[test]
    fn a_removed_file_frees_its_space_while_its_writer_keeps_it_open() {
        let (dir, folder) = folder();
        fs::write(dir.path().join("cut"), "half a trace").unwrap();
        let writer = File::open(dir.path().join("cut")).unwrap();
        folder.remove("cut").unwrap();
        assert_eq!((writer.metadata().unwrap().len(), writer.metadata().unwrap().nlink()), (0, 0));
        assert_eq!(folder.why_not_writable(), None);
    }
}
