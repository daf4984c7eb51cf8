//! An order's progress, shared by its threads. Each change goes into the journal, and is reported.

use std::io;

use parking_lot::{Condvar, Mutex};

use crate::capture::journal::Journal;
use crate::capture::progress::Progress;
use crate::change::{Change, Listener, Report};

pub struct Capture {
    state: Mutex<State>,
    changed: Condvar,
    journal: Journal,
    listener: Listener,
}

struct State {
    progress: Progress,
    /// What was last reported.
    report: Report,
    /// Whether the journal has this progress.
    is_saved: bool,
}

impl Capture {
    /// Neither saves nor reports anything yet.
    pub fn new(progress: Progress, journal: Journal, listener: Listener) -> Self {
        let state = State { progress, report: Report::default(), is_saved: false };
        Self { state: Mutex::new(state), changed: Condvar::new(), journal, listener }
    }

    /// Looks at the progress. Nothing changes it meanwhile.
    pub fn read<T>(&self, look: impl FnOnce(&Progress) -> T) -> T {
        look(&self.state.lock().progress)
    }

    pub fn report(&self) -> Report {
        self.state.lock().report.clone()
    }

    /// Changes the progress. The error says that the journal lacks the change.
    pub fn try_update(&self, change: impl FnOnce(&mut Progress)) -> io::Result<()> {
        let state = &mut *self.state.lock();
        change(&mut state.progress);
        let saved = self.journal.save(&state.progress);
        state.is_saved = saved.is_ok();
        self.changed.notify_all();
        let report = state.progress.report();
        if report != state.report {
            state.report = report.clone();
            let order = &state.progress.order;
            (self.listener)(Change::Report {
                request: order.request.clone(),
                purpose: order.purpose,
                report,
            });
        }
        saved
    }

    /// Changes the progress. If the journal cannot take the change, [`Self::save_again`] brings it there later.
    pub fn update(&self, change: impl FnOnce(&mut Progress)) {
        if let Err(error) = self.try_update(change) {
            let request = self.read(|progress| progress.order.request.name.clone());
            tracing::warn!(%error, request, "cannot write the journal");
        }
    }

    /// Tries to bring the journal up to date, if the last write failed.
    pub fn save_again(&self) {
        let mut state = self.state.lock();
        state.is_saved = state.is_saved || self.journal.save(&state.progress).is_ok();
    }

    /// Waits until the progress passes the test, and gives its report.
    pub fn wait_for(&self, is_wanted: impl Fn(&Progress) -> bool) -> Report {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| !is_wanted(&state.progress));
        state.report.clone()
    }
}
