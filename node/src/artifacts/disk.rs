//! How much the agent may still write to the node's disk.

use std::fs::File;
use std::io::{self, Write};

use crate::host::space::{MIB, free_bytes};

/// The free shares of a disk, in percent, below which a kubelet evicts pods by default.
const EVICTION_PERCENTS: [u64; 2] = [15, 10];
const CHECK_EVERY_BYTES: u64 = 4 * MIB;

/// The bytes that can be written to this file's disk.
pub fn room(file: &File, reserve: u64) -> io::Result<u64> {
    let stats = rustix::fs::fstatvfs(file)?;
    Ok(room_of(free_bytes(file)?, stats.f_blocks.saturating_mul(stats.f_frsize), reserve))
}

/// A disk that is below a threshold already has a kubelet with another setting, or none.
fn room_of(free: u64, size: u64, reserve: u64) -> u64 {
    let ahead =
        EVICTION_PERCENTS.iter().map(|percent| size / 100 * percent).find(|&threshold| threshold < free);
    // The margin keeps a copy from stepping over a threshold between two checks.
    free.saturating_sub(ahead.map_or(0, |threshold| threshold + 4 * CHECK_EVERY_BYTES).max(reserve))
}

/// A file that refuses to grow once its disk has no room. A trace may not shrink as expected.
pub struct Guarded<'a> {
    file: &'a File,
    reserve: u64,
    allowed: u64,
}

impl<'a> Guarded<'a> {
    pub fn new(file: &'a File, reserve: u64) -> Self {
        Self { file, reserve, allowed: 0 }
    }
}

impl Write for Guarded<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = bytes.len() as u64;
        if self.allowed < length {
            self.allowed = room(self.file, self.reserve)?.min(CHECK_EVERY_BYTES.max(length));
        }
        self.allowed = (self.allowed.checked_sub(length))
            .ok_or_else(|| io::Error::new(io::ErrorKind::StorageFull, "the disk is down to its reserve"))?;
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trace_never_takes_the_disk_past_an_eviction_threshold() {
        let room = |free| room_of(free * MIB, 100_000 * MIB, 1000 * MIB) / MIB;
        assert_eq!([20_016, 15_010, 12_016, 9000, 900].map(room), [5000, 0, 2000, 8000, 0]);
    }
}
