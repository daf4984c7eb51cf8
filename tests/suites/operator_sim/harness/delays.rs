//! Ways to hold a simulated agent's calls up.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use gputrace_tests::until;
use parking_lot::Mutex;
use tokio::sync::watch;

/// Where a call is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Point {
    /// The agent has not acted on it yet.
    Arrival,
    /// The agent has acted on it, and the caller does not know.
    Answer,
}

struct Rule {
    call: &'static str,
    point: Point,
    /// How many calls it holds. Later ones pass.
    limit: usize,
    seen: AtomicUsize,
    released: watch::Receiver<()>,
}

#[derive(Default)]
pub struct Delays(Mutex<Vec<Arc<Rule>>>);

/// Holds calls until it is dropped.
#[must_use]
pub struct Hold {
    rule: Arc<Rule>,
    _release: watch::Sender<()>,
}

impl Delays {
    pub fn hold(&self, call: &'static str, point: Point, limit: usize) -> Hold {
        let (release, released) = watch::channel(());
        let rule = Arc::new(Rule { call, point, limit, seen: AtomicUsize::new(0), released });
        self.0.lock().push(Arc::clone(&rule));
        Hold { rule, _release: release }
    }

    /// Waits until nothing holds this call at this point.
    pub async fn pass(&self, call: &str, point: Point) {
        let rules = self.0.lock().clone();
        for rule in rules.iter().filter(|rule| rule.call == call && rule.point == point) {
            if rule.seen.fetch_add(1, Ordering::Relaxed) < rule.limit {
                // Nothing is ever sent: this ends when the sender is dropped.
                let _ = rule.released.clone().changed().await;
            }
        }
    }
}

/// Gives the operator two seconds in which to do what it may or may not do. A test must pass either way.
pub fn allow_time_for(mut has_happened: impl FnMut() -> bool) {
    let end = Instant::now() + Duration::from_secs(2);
    until("the end of a pause", || (has_happened() || Instant::now() >= end).then_some(()));
}

impl Hold {
    /// Waits until a call is held.
    #[track_caller]
    pub fn until_reached(&self) {
        let what = format!("a call of {}", self.rule.call);
        until(&what, || (self.rule.seen.load(Ordering::Relaxed) > 0).then_some(()));
    }

    pub fn release(self) {
        drop(self);
    }
}
