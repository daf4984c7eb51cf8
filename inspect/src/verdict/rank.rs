//! One rank, and the questions that the verdict asks of it.

use std::ops::Deref;

use crate::digest::activity::Activity;
use crate::digest::effort::{Effort, SHORT_SLEEP_SECONDS};
use crate::digest::node::Digest;
use crate::digest::places::Place;
use crate::digest::progress::Progress;
use crate::digest::rank::RankDigest;
use crate::frame::Frame;
use crate::history::{Call, CallKind, Group, History};
use crate::reading::Wait;
use crate::rhythm::Rhythm;

/// A GPU that is used less than this does nothing.
const QUIET_GPU_PERCENT: f64 = 5.0;
/// A kernel that waits for other ranks shows at least this use, at less than this share of the GPU's power limit.
const WAITING_KERNEL: (f64, f64) = (90.0, 0.4);

static NOWHERE: Place = Place {
    location: String::new(),
    activity: Activity::Unknown,
    wait: Wait::Unknown,
    call: String::new(),
    samples: 0,
};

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

    pub fn has_left_its_order(self) -> bool {
        self.progress.as_ref().is_some_and(Progress::has_left_its_order)
    }

    /// Whether it has a flight recorder, whose calls its outline leaves out.
    pub fn lacks_its_calls(self) -> bool {
        self.progress
            .as_ref()
            .is_some_and(|progress| progress.dropped.is_some() && progress.history.calls.is_empty())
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

    /// Whether its own kernels keep a GPU busy for this share of the time, so that its host costs it nothing.
    pub fn feeds_its_gpu(self, least_percent: f64) -> bool {
        !self.shares_its_gpu && self.surroundings.has_busy_gpu(least_percent)
    }

    /// The line that issued its unfinished call, if that is known. None with Gloo, whose caller waits at that line anyway.
    pub fn issuing_line(self) -> Option<&'a str> {
        self.digest.progress.as_ref()?.pending_line.as_deref().filter(|_| self.runs_ahead())
    }

    /// Whether its host goes on past its unfinished call, which then waits on a GPU.
    pub fn runs_ahead(self) -> bool {
        self.pending().is_some_and(|pending| pending.group.backend != "gloo")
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
        if self.has_issued_meanwhile() || self.has_own_obstacle() {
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

    /// Whether it is held by something of its own, which no other rank could end.
    fn has_own_obstacle(self) -> bool {
        let Place { activity, wait, .. } = self.usual();
        matches!(
            wait,
            Wait::FileRead | Wait::FileWrite | Wait::Pipe | Wait::Child | Wait::PageFault | Wait::Stopped
        ) || matches!((activity, wait), (Activity::Exiting, _) | (Activity::Loader, Wait::Poll))
    }

    /// Whether one of its GPUs runs kernels that need not be waiting.
    pub fn has_working_gpu(self) -> bool {
        self.surroundings.gpus.iter().any(|gpu| {
            let used = gpu.utilization_percent.unwrap_or(0.0);
            let has_low_power = gpu
                .power_watts
                .zip(gpu.power_limit_watts)
                .is_some_and(|(watts, limit)| watts < WAITING_KERNEL.1 * limit);
            used >= QUIET_GPU_PERCENT && !(used >= WAITING_KERNEL.0 && has_low_power)
        })
    }

    /// How far it shows that it is getting somewhere, in a job that has been silent for this long.
    pub fn effort_after(self, silent_seconds: f64) -> Effort {
        let is_in_short_sleep = self.sleeps <= 1
            && self.sleep_left_seconds.is_some_and(|left| left + silent_seconds <= SHORT_SLEEP_SECONDS);
        if self.has_issued_meanwhile() {
            Effort::Evident
        } else if is_in_short_sleep || self.has_working_gpu() {
            self.effort.max(Effort::Possible)
        } else {
            self.effort
        }
    }

    /// Whether it sleeps until something outside it happens, and nothing of it runs. No long step looks so.
    pub fn is_blocked(self) -> bool {
        let waits = match self.sleep_left_seconds {
            Some(left) => left > SHORT_SLEEP_SECONDS,
            None => !matches!(self.usual().wait, Wait::Running | Wait::Sleep),
        };
        waits
            && self.is_still
            && self.effort == Effort::Absent
            && !self.surroundings.has_busy_gpu(QUIET_GPU_PERCENT)
    }
}
