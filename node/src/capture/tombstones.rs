//! The requests that were withdrawn. An order can arrive after its withdrawal, and must then do nothing.

use std::collections::VecDeque;

/// The oldest go first. An order is seconds late at most, and no operator withdraws this many in that time.
const MAX_TOMBSTONES: usize = 4096;

/// The uids of the latest withdrawn requests.
#[derive(Default)]
pub struct Tombstones(VecDeque<String>);

impl Tombstones {
    pub fn add(&mut self, uid: &str) {
        if self.has(uid) {
            return;
        }
        if self.0.len() == MAX_TOMBSTONES {
            self.0.pop_front();
        }
        self.0.push_back(uid.to_owned());
    }

    pub fn has(&self, uid: &str) -> bool {
        self.0.iter().any(|withdrawn| withdrawn == uid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_latest_are_kept_and_a_repeated_one_takes_no_room() {
        let mut tombstones = Tombstones::default();
        for number in (0..=MAX_TOMBSTONES).chain([7, 7]) {
            tombstones.add(&number.to_string());
        }
        assert_eq!(["0", "1", "4096"].map(|uid| tombstones.has(uid)), [false, true, true]);
    }
}
