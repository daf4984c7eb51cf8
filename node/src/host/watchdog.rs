//! Gives a deadline to work that a pod's hung file system can block for good.
//!
//! Such a call cannot be cancelled, so it runs on a thread of its own, which is left behind if it
//! hangs. Until that thread returns, further work on the same subject fails at once. So a hung pod
//! delays one caller once, and does not collect threads.

use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use gputrace_kineto::ProcessId;
use parking_lot::Mutex;

/// A call of the operator's may wait for three of these in turn, and must end within 10 s.
pub const LOOK_TIMEOUT: Duration = Duration::from_secs(3);

/// What a look depends on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    /// A process's command line, environment or maps. They hang while it is stuck in a page fault.
    Memory(ProcessId),
    /// The folders that a process sees.
    Files(ProcessId),
    /// A file that a caller of dynolog's RPC wants written, as a process sees it.
    CallersFile(ProcessId, String),
    /// The volumes and writable layers of the pod with this uid.
    PodStorage(String),
}

/// The work did not end in time, or could not be done at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NoAnswer;

pub struct Watchdog {
    timeout: Duration,
    /// Each look lives for as long as its thread does.
    looks: Mutex<Vec<Weak<Look>>>,
}

struct Look {
    subject: Subject,
    deadline: Instant,
}

/// Work that has begun.
pub struct Pending<T> {
    answer: Receiver<T>,
    deadline: Instant,
}

impl Watchdog {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, looks: Mutex::default() }
    }

    /// Starts the work. Start several before waiting for any, and their deadlines run together.
    pub fn start<T: Send + 'static>(
        &self,
        subject: Subject,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Pending<T> {
        let (sender, answer) = sync_channel(1);
        let deadline = Instant::now() + self.timeout;
        if let Some(look) = self.register(Look { subject, deadline }) {
            let started = std::thread::Builder::new().name("look".into()).spawn(move || {
                let result = work();
                drop(look);
                // The caller may have stopped waiting.
                let _ = sender.send(result);
            });
            if let Err(error) = started {
                tracing::warn!(%error, "cannot start a thread; check the agent's limits");
            }
        }
        Pending { answer, deadline }
    }

    /// Starts the work, and waits for it.
    pub fn run<T: Send + 'static>(
        &self,
        subject: Subject,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, NoAnswer> {
        self.start(subject, work).wait()
    }

    /// Lists a look, unless an earlier one at its subject is overdue.
    fn register(&self, look: Look) -> Option<Arc<Look>> {
        let (mut looks, now) = (self.looks.lock(), Instant::now());
        looks.retain(|earlier| earlier.strong_count() > 0);
        let mut running = looks.iter().filter_map(Weak::upgrade);
        if running.any(|earlier| earlier.subject == look.subject && earlier.deadline <= now) {
            return None;
        }
        let look = Arc::new(look);
        looks.push(Arc::downgrade(&look));
        Some(look)
    }
}

impl<T> Pending<T> {
    pub fn wait(self) -> Result<T, NoAnswer> {
        self.answer
            .recv_timeout(self.deadline.saturating_duration_since(Instant::now()))
            .map_err(|_| NoAnswer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hung_subject_gets_no_more_threads_until_it_answers_and_others_go_on() {
        let (watchdog, pod) =
            (Watchdog::new(Duration::from_millis(20)), |uid: &str| Subject::PodStorage(uid.into()));
        let (release, hang) = sync_channel::<()>(0);
        assert_eq!(watchdog.run(pod("hung"), move || hang.recv()), Err(NoAnswer));

        let is_started = |uid| watchdog.start(pod(uid), || ()).answer.recv().is_ok();
        assert!(!is_started("hung") && is_started("other"));
        drop(release);
        while !is_started("hung") {
            std::thread::yield_now();
        }
    }
}
