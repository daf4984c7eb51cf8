//! One rank, and the questions that the verdict asks of it.

use std::ops::Deref;

use crate::digest::activity::Activity;
use crate::digest::node::Digest;
use crate::digest::places::Place;
use crate::digest::rank::RankDigest;
use crate::frame::Frame;
use crate::history::{Call, CallKind, Group, History};
use crate::rhythm::Rhythm;

/// A thread that moves more bytes than this in a second is getting somewhere.
const WORKING_BYTES_PER_SECOND: f64 = 20_000.0;
/// One sleep of up to this length is part of the program.
const SHORT_SLEEP_SECONDS: f64 = 30.0;
/// A process that uses less of a core than this does nothing.
const QUIET_CPU_PERCENT: f64 = 3.0;

static NOWHERE: Place =
    Place { location: String::new(), activity: Activity::Unknown, call: String::new(), samples: 0 };

#[derive(Clone, Copy)]
pub struct Rank<'a> {
    digest: &'a RankDigest,
    node: &'a Digest,
}

/// What tells a process group from the others, on every rank. Groups from one split can share a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupKey<'a> {
    backend: &'a str,
    name: &'a str,
    first_member: Option<i32>,
}

impl<'a> GroupKey<'a> {
    pub fn of(group: &'a Group) -> Self {
        Self { backend: &group.backend, name: &group.name, first_member: group.members.iter().next() }
    }
}

/// A rank's oldest unfinished call.
#[derive(Clone, Copy)]
pub struct Pending<'a> {
    pub call: Call,
    pub kind: &'a CallKind,
    pub group: &'a Group,
}

impl Deref for Rank<'_> {
    type Target = RankDigest;

    fn deref(&self) -> &RankDigest {
        self.digest
    }
}

impl<'a> Rank<'a> {
    pub fn all_of(node: &'a Digest) -> impl Iterator<Item = Self> {
        node.ranks.iter().map(move |digest| Self { digest, node })
    }

    /// Tells it from every other process of the analysis.
    pub fn id(self) -> usize {
        std::ptr::from_ref(self.digest).addr()
    }

    pub fn digest(self) -> &'a RankDigest {
        self.digest
    }

    pub fn number(self) -> Option<i32> {
        self.process.rank
    }

    /// Where it was seen most often.
    pub fn usual(self) -> &'a Place {
        self.digest.places.first().unwrap_or(&NOWHERE)
    }

    pub fn usual_stack(self) -> Vec<&'a Frame> {
        self.node.stack(self.usual_stack)
    }

    pub fn history(self) -> Option<&'a History> {
        Some(&self.digest.progress.as_ref()?.history)
    }

    pub fn rhythm(self) -> Option<Rhythm> {
        self.progress.as_ref()?.rhythm
    }

    pub fn pending(self) -> Option<Pending<'a>> {
        let (call, history) = (self.progress.as_ref()?.pending?, self.history()?);
        let kind = history.kinds.get(call.kind)?;
        Some(Pending { call, kind, group: history.groups.get(kind.group)? })
    }

    /// The number up to which it has finished a group's collectives. None if its recorder does not show the group.
    pub fn finished_in(self, group: GroupKey<'_>) -> Option<u64> {
        let index = self.history()?.groups.iter().position(|own| GroupKey::of(own) == group)?;
        self.progress.as_ref()?.finished.get(&index).copied()
    }

    pub fn has_issued_meanwhile(self) -> bool {
        self.history().is_some_and(|history| history.issued_meanwhile > 0)
    }

    pub fn is_on_gpu(self) -> bool {
        !self.surroundings.gpus.is_empty()
    }

    /// The share of its samples at the places that pass the test, from 0 to 1.
    pub fn share(self, test: impl Fn(&Place) -> bool) -> f64 {
        let samples = self.places.iter().filter(|place| test(place)).map(|place| f64::from(place.samples));
        samples.sum::<f64>() / f64::from(self.samples.max(1))
    }

    pub fn waiting_share(self) -> f64 {
        self.share(|place| place.activity.waits_for_others())
    }

    /// Whether it was waiting for other ranks during the whole inspection.
    pub fn is_held(self) -> bool {
        let activity = self.usual().activity;
        if self.has_issued_meanwhile() || activity.is_own_obstacle() {
            return false;
        }
        if self.pending().is_some() {
            // On a GPU it waits at any later line that needs a result.
            return self.is_still || !self.runs_torch;
        }
        // With a recorder and no unfinished call, its backward pass or its GPU waits for no other rank.
        self.is_still
            && (activity == Activity::Communication || activity.waits_for_others() && self.progress.is_none())
    }

    /// Whether it shows that it is getting somewhere, in a job that has been silent for this long.
    pub fn is_at_work(self, silent_seconds: f64) -> bool {
        let is_long_task =
            matches!(self.usual().activity, Activity::Checkpoint | Activity::Compiling | Activity::Importing);
        let has_busy_helper = self
            .helper
            .as_ref()
            .is_some_and(|helper| matches!(helper.activity, Activity::Python | Activity::PyTorch));
        let is_in_short_sleep = self.sleeps <= 1
            && self.sleep_left_seconds.is_some_and(|left| left + silent_seconds <= SHORT_SLEEP_SECONDS);
        self.has_issued_meanwhile()
            || self.runs_torch && !self.is_still
            || self.io_bytes as f64 >= WORKING_BYTES_PER_SECOND * self.seconds.max(1.0)
            || is_long_task
                && (self.io_bytes > 0 || !self.is_still || has_busy_helper || self.cpu_percent >= 50.0)
            || is_in_short_sleep
    }

    /// Whether it sleeps until something outside it happens, and nothing of it runs. No long step looks so.
    pub fn is_blocked(self) -> bool {
        let runs_or_sleeps =
            |activity| matches!(activity, Activity::Python | Activity::PyTorch | Activity::Sleep);
        let is_in_long_sleep = self.sleep_left_seconds.is_some_and(|left| left > SHORT_SLEEP_SECONDS);
        let activity = self.usual().activity;
        self.is_still
            && self.cpu_percent < QUIET_CPU_PERCENT
            && !self.surroundings.has_busy_gpu(QUIET_CPU_PERCENT)
            && (is_in_long_sleep || self.sleep_left_seconds.is_none() && !runs_or_sleeps(activity))
            && self.helper.as_ref().is_none_or(|helper| !runs_or_sleeps(helper.activity))
    }
}
