//! Limits how many traces are read at once.

use std::io::{self, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

/// More would take CPU from the job and memory from the agent, and finish no sooner.
const MAX_READERS: usize = 2;
/// A reader that has waited this long for one read of a pod's file no longer counts.
pub const STALL_TIME: Duration = Duration::from_secs(3);

/// Since when a reader waits for a read, if it does.
type WaitingSince = Mutex<Option<Instant>>;

pub struct Turns {
    stall_time: Duration,
    readers: Mutex<Vec<Arc<WaitingSince>>>,
    freed: Condvar,
}

/// The right to read a whole trace, until it is dropped.
pub struct Turn<'a> {
    turns: &'a Turns,
    waiting_since: Arc<WaitingSince>,
}

/// A source whose reads are timed.
struct Timed<'a, R> {
    source: R,
    waiting_since: &'a WaitingSince,
}

impl Turns {
    pub fn new(stall_time: Duration) -> Self {
        Self { stall_time, readers: Mutex::default(), freed: Condvar::new() }
    }

    /// Waits for a turn.
    pub fn take(&self) -> Turn<'_> {
        let mut readers = self.readers.lock();
        while self.count_working(&readers) >= MAX_READERS {
            self.freed.wait_for(&mut readers, self.stall_time);
        }
        let waiting_since = Arc::default();
        readers.push(Arc::clone(&waiting_since));
        Turn { turns: self, waiting_since }
    }

    /// Whether some trace is being read, and gets on.
    pub fn is_busy(&self) -> bool {
        self.count_working(&self.readers.lock()) > 0
    }

    fn count_working(&self, readers: &[Arc<WaitingSince>]) -> usize {
        readers
            .iter()
            .filter(|since| since.lock().is_none_or(|since| since.elapsed() < self.stall_time))
            .count()
    }
}

impl Turn<'_> {
    /// Wraps a source that may hang, so that the turn passes to others while it does.
    pub fn reading(&self, source: impl Read) -> impl Read {
        Timed { source, waiting_since: &self.waiting_since }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.turns.readers.lock().retain(|reader| !Arc::ptr_eq(reader, &self.waiting_since));
        self.turns.freed.notify_one();
    }
}

impl<R: Read> Read for Timed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        *self.waiting_since.lock() = Some(Instant::now());
        let result = self.source.read(buffer);
        *self.waiting_since.lock() = None;
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readers_that_hang_give_up_their_turns() {
        let turns = Turns::new(Duration::from_millis(20));
        let (silent, writer) = io::pipe().unwrap();
        std::thread::scope(|scope| {
            for _ in 0..MAX_READERS {
                let (turn, silent) = (turns.take(), &silent);
                scope.spawn(move || turn.reading(silent).read(&mut [0]).unwrap());
            }
            let third = turns.take();
            assert_eq!(turns.readers.lock().len(), MAX_READERS + 1);
            drop((third, writer));
        });
        assert!(!turns.is_busy());
    }
}
