//! What is kept in memory of a run until its end is written, and the writing of its status.

use std::time::{Duration, Instant};

use gputrace_api::run::{TrainingRun, TrainingRunStatus as Status};
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};

use super::cached_run::RunKey;
use super::listing::{self, Totals};
use super::watching::Watched;
use crate::identity;

/// A large run that is starting changes all the time, and each write has all its listed workers.
const WRITE_PAUSE_PER_WORKER: Duration = Duration::from_millis(10);

pub struct ActiveRun {
    /// With every worker of the latest attempt, also those that the API server's copy has no room for.
    pub status: Status,
    /// The totals of a status that was read back with only some of its workers.
    pub inherited: Option<Totals>,
    pub watched: Watched,
    written: Written,
}

/// What the API server has.
struct Written {
    status: Option<Status>,
    /// A running run that a user deletes is made again, with another.
    uid: Option<String>,
    resource_version: Option<String>,
    time: Instant,
}

impl Written {
    fn of(run: TrainingRun) -> Self {
        let (uid, resource_version) = (run.metadata.uid, run.metadata.resource_version);
        Self { status: run.status, uid, resource_version, time: Instant::now() }
    }
}

impl ActiveRun {
    pub fn of(run: TrainingRun) -> Self {
        let status = run.status.clone().unwrap_or_default();
        let watched = Watched::default();
        Self { inherited: Totals::of_partial(&status), status, watched, written: Written::of(run) }
    }

    /// Whether the API server has the captures as they are here.
    pub fn has_written_captures(&self) -> bool {
        self.written.status.as_ref().is_some_and(|written| written.captures == self.status.captures)
    }

    /// Writes the status if it has changed, unless the last write was too recent. Gives true if the
    /// API server then has it.
    ///
    /// The write names the version that was last read or written, so a leader that was frozen cannot list a
    /// capture of its own over its successor's.
    pub async fn write_if_due(
        &mut self,
        api: &Api<TrainingRun>,
        key: &RunKey,
        uid: Option<String>,
    ) -> kube::Result<bool> {
        let (status, is_same_object) = (listing::bounded(&self.status), self.written.uid == uid);
        if let Some(written) = self.written.status.as_ref().filter(|_| is_same_object) {
            let listed = status.attempts.last().map_or(0, |attempt| attempt.workers.len());
            let pause = WRITE_PAUSE_PER_WORKER * listed.try_into().unwrap_or(0);
            if *written == status || self.written.time.elapsed() < pause && self.has_written_captures() {
                return Ok(*written == status);
            }
        }
        let mut run = TrainingRun { status: Some(status.clone()), ..key.manifest() };
        run.metadata.resource_version = self.written.resource_version.clone().filter(|_| is_same_object);
        let (name, params) = (run.name_any(), PatchParams::apply(identity::NAME).force());
        match api.patch_status(&name, &params, &Patch::Apply(&run)).await {
            Err(kube::Error::Api(refusal)) if refusal.is_conflict() => {
                self.adopt(api.get(&name).await?);
                Ok(false)
            }
            stored => {
                self.written = Written { status: Some(status), ..Written::of(stored?) };
                Ok(true)
            }
        }
    }

    /// Goes on from what somebody else has written. Only captures that differ from our own last write replace ours.
    fn adopt(&mut self, stored: TrainingRun) {
        let last_captures = self.written.status.as_ref().map(|written| &written.captures);
        if let Some(theirs) = stored.status.as_ref().filter(|theirs| Some(&theirs.captures) != last_captures)
        {
            self.status.captures.clone_from(&theirs.captures);
            self.status.verdict.clone_from(&theirs.verdict);
            self.status.capture_count = theirs.capture_count;
        }
        self.written = Written::of(stored);
    }
}
