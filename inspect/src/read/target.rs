//! The process that is read: its memory, and its files in `/proc`.

use std::fs::File;
use std::io::{IoSliceMut, Read};

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use procfs::FromRead;
use procfs::process::Stat;

use crate::recorder::Memory;

/// The most that is read of one file. A process chooses the size of its `maps`.
const MAX_FILE: u64 = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    pub pid: i32,
    pub start_time: u64,
}

impl Target {
    /// A file below `/proc/PID`, with what is not UTF-8 replaced.
    pub fn file(self, name: &str) -> Option<String> {
        let mut bytes = Vec::with_capacity(1024);
        File::open(self.path(name)).ok()?.take(MAX_FILE).read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    pub fn path(self, name: &str) -> String {
        format!("/proc/{}/{name}", self.pid)
    }

    /// None once it has ended, also if another process has its pid by now.
    pub fn stat(self) -> Option<Stat> {
        let stat = Stat::from_read(self.file("stat")?.as_bytes()).ok()?;
        (stat.starttime == self.start_time && !matches!(stat.state, 'Z' | 'X')).then_some(stat)
    }

    /// Whether the kernel refuses us its memory. It checks that before it looks at the address.
    pub fn is_forbidden(self) -> bool {
        self.copy(0, &mut [0]) == Err(nix::Error::EPERM)
    }

    fn copy(self, base: usize, buffer: &mut [u8]) -> nix::Result<usize> {
        let place = [RemoteIoVec { base, len: buffer.len() }];
        process_vm_readv(Pid::from_raw(self.pid), &mut [IoSliceMut::new(buffer)], &place)
    }
}

impl Memory for Target {
    fn read(&self, address: u64, buffer: &mut [u8]) -> bool {
        usize::try_from(address).is_ok_and(|base| self.copy(base, buffer) == Ok(buffer.len()))
    }
}
