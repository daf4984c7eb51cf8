//! The free space of a file system.

use std::io;
use std::os::fd::AsFd;

pub use gputrace_protocol::headroom::MIB;

/// The space that an unprivileged process can still use on a file system.
pub fn free_bytes(fd: impl AsFd) -> io::Result<u64> {
    let stats = rustix::fs::fstatvfs(fd)?;
    // Some network and FUSE file systems report no size at all.
    Ok(if stats.f_blocks == 0 { u64::MAX } else { stats.f_bavail.saturating_mul(stats.f_frsize) })
}

/// Whether a write failed for lack of space or quota.
pub fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}
