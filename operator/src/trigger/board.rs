//! What the review of each run leaves for the triggers' statuses.

use std::collections::{BTreeMap, HashMap};

use gputrace_api::trigger::Firing;
use parking_lot::Mutex;

/// How one trigger stands to one run.
#[derive(Clone, Debug, Default)]
pub struct Standing {
    /// Why it can see no stall or slowdown there.
    pub unwatched: Option<String>,
    /// Why it does not fire, although it would.
    pub held_back: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct RunNotes {
    /// By the name of each trigger that selects the run.
    pub standings: HashMap<String, Standing>,
    /// The requests that must not be deleted yet.
    pub needed: Vec<String>,
}

#[derive(Default)]
pub struct Board {
    /// By namespace, and then by run.
    runs: Mutex<HashMap<String, BTreeMap<String, RunNotes>>>,
    /// By the trigger's uid, until its status has them.
    firings: Mutex<HashMap<String, Firing>>,
}

impl Board {
    pub fn post(&self, namespace: &str, run: &str, notes: RunNotes) {
        self.runs.lock().entry(namespace.into()).or_default().insert(run.into(), notes);
    }

    pub fn remove(&self, namespace: &str, run: &str) {
        let mut runs = self.runs.lock();
        runs.get_mut(namespace).map(|runs| runs.remove(run));
        runs.retain(|_, runs| !runs.is_empty());
    }

    pub fn runs(&self, namespace: &str) -> BTreeMap<String, RunNotes> {
        self.runs.lock().get(namespace).cloned().unwrap_or_default()
    }

    pub fn note_firing(&self, uid: &str, firing: Firing) {
        self.firings.lock().insert(uid.into(), firing);
    }

    /// The latest firing of each trigger that `exists`, by its uid. Those of the others are forgotten.
    pub fn firings(&self, exists: impl Fn(&str) -> bool) -> HashMap<String, Firing> {
        let mut firings = self.firings.lock();
        firings.retain(|uid, _| exists(uid));
        firings.clone()
    }
}
