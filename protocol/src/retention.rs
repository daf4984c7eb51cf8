//! How long stored folders are kept.

use std::time::Duration;

use jiff::Timestamp;

use crate::time::since;

#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub age: Duration,
    pub bytes: u64,
}

impl Retention {
    /// How many of these folders, each a time and a size and the oldest first, must go. The newest
    /// goes only by age, or a request that is larger than the limit could never be downloaded.
    pub fn excess(&self, folders: &[(Timestamp, u64)], now: Timestamp) -> usize {
        let mut total: u64 = folders.iter().map(|(_, size)| size).sum();
        let must_go = |(index, (stored, size)): &(usize, &(Timestamp, u64))| {
            let too_much = total > self.bytes && index + 1 < folders.len();
            total -= size;
            too_much || since(*stored, now) > self.age
        };
        folders.iter().enumerate().take_while(must_go).count()
    }
}
