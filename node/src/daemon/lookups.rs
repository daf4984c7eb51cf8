//! The looks at `/proc` that follow a datagram's answer: who sent it, and what it has used so far.
//!
//! A look takes many times as long as a reply. So they have a thread of their own, which waits
//! for a burst of polls to end.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use gputrace_kineto::wire::{Kinds, Message};
use gputrace_kineto::{HostPid, ProcessId};
use parking_lot::{Condvar, Mutex};

use crate::daemon::cadence::Usage;
use crate::daemon::registry::{Poll, Registry};
use crate::daemon::socket::Datagram;
use crate::host::process;
use crate::metrics::{DatagramOutcome, Metrics};

/// Further datagrams are answered, and their senders are looked at when they next poll.
const MAX_WAITING: usize = 8192;
/// A pause of this length ends a burst.
const LULL: Duration = Duration::from_millis(10);
/// The longest that a look waits for such a pause.
const MAX_DELAY: Duration = Duration::from_millis(200);

pub struct Lookups {
    /// The latest of each sender and topic, so that one sender's flood crowds out no other.
    waiting: Mutex<BTreeMap<(HostPid, Topic), Lookup>>,
    /// It has no lock, so that watching for a lull never holds a responder up.
    arrivals: AtomicU64,
    filled: Condvar,
    registry: Arc<Registry>,
    metrics: Metrics,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Topic {
    Poll,
    /// With the number of its `NpuSubject`.
    Npu(usize),
}

struct Lookup {
    datagram: Datagram,
    /// The process that its socket was known to belong to.
    known: Option<ProcessId>,
}

impl Lookups {
    pub fn new(registry: Arc<Registry>, metrics: Metrics) -> Self {
        Self {
            waiting: Mutex::default(),
            arrivals: AtomicU64::new(0),
            filled: Condvar::new(),
            registry,
            metrics,
        }
    }

    /// Queues the look for a datagram that has had its answer.
    pub fn defer(&self, datagram: Datagram, known: Option<ProcessId>) {
        let topic = match datagram.message {
            Message::Npu { subject, .. } => Topic::Npu(subject as usize),
            _ => Topic::Poll,
        };
        self.arrivals.fetch_add(1, Ordering::Relaxed);
        let mut waiting = self.waiting.lock();
        if waiting.len() < MAX_WAITING {
            waiting.insert((datagram.pid, topic), Lookup { datagram, known });
        }
        // Otherwise the lock may be handed to the sleeping thread, and the next reply waits until that gets a CPU.
        drop(waiting);
        self.filled.notify_one();
    }

    /// Works the queue off, for good.
    pub fn run(&self) -> ! {
        loop {
            self.next_batch().for_each(|lookup| self.look(&lookup));
        }
    }

    fn next_batch(&self) -> impl Iterator<Item = Lookup> + use<> {
        self.filled.wait_while(&mut self.waiting.lock(), |waiting| waiting.is_empty());
        let began = Instant::now();
        loop {
            let before = self.arrivals.load(Ordering::Relaxed);
            std::thread::sleep(LULL);
            if self.arrivals.load(Ordering::Relaxed) == before || began.elapsed() >= MAX_DELAY {
                return std::mem::take(&mut *self.waiting.lock()).into_values();
            }
        }
    }

    fn look(&self, Lookup { datagram, known }: &Lookup) {
        let Some(stat) = process::stat(datagram.pid) else {
            static SAID: Once = Once::new();
            if datagram.pid == HostPid(0) {
                SAID.call_once(|| {
                    tracing::warn!("a process outside our pid namespace polls, and cannot be traced; share that namespace");
                });
            }
            return self.metrics.count_datagram(DatagramOutcome::UnknownSender);
        };
        let id = process::id_of(&stat);
        let (job, kinds) = match datagram.message {
            Message::Poll { job, kinds, .. } => (job, kinds),
            Message::Npu { job, .. } | Message::Context { job, .. } => (job, Kinds::ACTIVITIES),
        };
        let poll = Poll { id, job, kinds, sent: datagram.sent, socket: &datagram.client };
        if *known != Some(id)
            && let Err(refusal) = self.registry.admit(&poll)
        {
            tracing::debug!(pid = %id.pid, %refusal, "a process is not tracked");
            return self.metrics.count_datagram(DatagramOutcome::Refused);
        }
        let waited = process::waiting_time(id.pid, "");
        self.registry.update(id, |client| match datagram.message {
            Message::Npu { subject, status, .. } => {
                client.npu[subject as usize] = Some((datagram.sent, status));
            }
            _ => client.cadence.note_usage(Usage {
                cpu_ticks: stat.utime + stat.stime,
                waited,
                resident_pages: stat.rss,
            }),
        });
    }
}
