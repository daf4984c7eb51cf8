//! One process of a job that recorded something.

use std::collections::BTreeMap;

use crate::digest::Digest;
use crate::digest::account::{Account, Part};
use crate::digest::summary::Window;
use crate::member::{Context, Member};

#[derive(Clone, Copy)]
pub(crate) struct Rank<'a> {
    /// Its place in the report's traces.
    pub trace: usize,
    pub digest: &'a Digest,
    pub context: &'a Context,
    /// How far its clock is ahead of the job's, in microseconds.
    pub clock: f64,
}

impl<'a> Rank<'a> {
    /// [`Member`] decides whether the context or the trace wins where both know a thing.
    fn member(&self) -> Member<'a> {
        Member { file: "", digest: Some(self.digest), context: self.context }
    }

    pub fn number(&self) -> Option<i32> {
        self.member().rank()
    }

    pub fn node(&self) -> Option<&'a str> {
        self.member().node()
    }

    pub fn world_size(&self) -> Option<u32> {
        self.member().world_size()
    }

    /// That of its busiest GPU.
    pub fn account(&self) -> Option<&'a Account> {
        self.digest.accounts.first()
    }

    /// The share of its time in one part.
    pub fn percent(&self, part: Part) -> f64 {
        self.account().map_or(0.0, |account| account.percent(part))
    }

    pub fn is_on_gpu(&self) -> bool {
        self.account().is_some_and(|account| account.gpu.is_some())
    }

    /// When its profiler recorded, on the job's clock.
    pub fn recorded(&self) -> Window {
        self.digest.summary.window.shifted(-self.clock)
    }

    /// From its first event to its last, on the job's clock.
    pub fn active(&self) -> Window {
        self.digest.exposure.window.shifted(-self.clock)
    }

    /// The keys of the groups in which it made collectives.
    pub fn groups(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.digest
            .groups
            .iter()
            .filter(|group| !group.collectives.is_empty())
            .map(|group| group.key.as_str())
    }
}

/// Each group's members: their places in `ranks`, and the group's place in their digests.
pub(crate) fn members_by_group<'a>(ranks: &[Rank<'a>]) -> BTreeMap<&'a str, Vec<(usize, usize)>> {
    let mut members = BTreeMap::<_, Vec<_>>::new();
    for (index, rank) in ranks.iter().enumerate() {
        for (place, group) in
            rank.digest.groups.iter().enumerate().filter(|(_, group)| !group.collectives.is_empty())
        {
            members.entry(group.key.as_str()).or_default().push((index, place));
        }
    }
    members
}
