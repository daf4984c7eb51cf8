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

    /// The same for the folders of people and for those that triggers made, which get only the room that the first leave.
    pub fn excess_of_both(
        &self,
        peoples: &[(Timestamp, u64)],
        automatic: &[(Timestamp, u64)],
        now: Timestamp,
    ) -> (usize, usize) {
        let excess = self.excess(peoples, now);
        let bytes = self.bytes.saturating_sub(peoples[excess..].iter().map(|(_, size)| size).sum());
        (excess, Self { bytes, ..*self }.excess(automatic, now))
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

    #[test]
    fn automatic_folders_never_push_out_a_persons() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let (peoples, automatic) = ([(at(1), 40), (at(2), 40)], [(at(3), 10), (at(4), 10), (at(5), 10)]);
        let excess =
            |bytes| Retention { age: Duration::MAX, bytes }.excess_of_both(&peoples, &automatic, at(9));
        assert_eq!([110, 100, 80, 70].map(excess), [(0, 0), (0, 1), (0, 2), (1, 0)]);
    }
}
