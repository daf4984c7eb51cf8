//! How long stored folders are kept.

use std::time::Duration;

use jiff::Timestamp;

use crate::time::since;

/// How old traces may grow, and how many bytes they may take together.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_go_first_and_the_newest_only_by_age() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let folders = [(at(10), 5), (at(20), 5), (at(30), 50)];
        let excess =
            |seconds, bytes| Retention { age: Duration::from_secs(seconds), bytes }.excess(&folders, at(40));
        assert_eq!([excess(99, 60), excess(99, 59), excess(99, 1)], [0, 1, 2]);
        assert_eq!([excess(25, 60), excess(1, 60)], [1, 3]);
    }
}
