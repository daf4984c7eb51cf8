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

    /// Whether its digest is only an outline.
    pub fn is_outline(&self) -> bool {
        self.digest.outline.is_some()
    }

    /// The keys of the groups in which it made collectives.
    pub fn groups(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let digest = self.digest;
        let whole = digest
            .groups
            .iter()
            .filter(move |group| digest.outline.is_none() && !group.collectives.is_empty());
        let outlined = digest.outline.iter().flatten().map(|group| group.key.as_str());
        whole.map(|group| group.key.as_str()).chain(outlined)
    }
}

/// The members at these places that recorded something, and the places of those that should have and did not.
pub(crate) fn recorded_and_silent<'a>(
    members: &[Member<'a>],
    places: &[usize],
) -> (Vec<Rank<'a>>, Vec<usize>) {
    let rank = |&trace: &usize| {
        Some(Rank { trace, digest: members[trace].recorded()?, context: members[trace].context, clock: 0.0 })
    };
    // An empty trace with no rank and no GPU is a launcher's, which has nothing to record.
    let is_silent = |&trace: &usize| {
        let member = &members[trace];
        member.recorded().is_none()
            && (member.digest.is_none() || member.rank().is_some() || member.context.holds_gpu)
    };
    (places.iter().filter_map(rank).collect(), places.iter().copied().filter(is_silent).collect())
}

/// The places in `ranks` of each group's members.
pub(crate) fn ranks_by_group<'a>(ranks: &[Rank<'a>]) -> BTreeMap<&'a str, Vec<usize>> {
    let mut members = BTreeMap::<_, Vec<_>>::new();
    for (index, rank) in ranks.iter().enumerate() {
        rank.groups().for_each(|key| members.entry(key).or_default().push(index));
    }
    members
}

/// Each group's members whose collectives are at hand: their places in `ranks`, and the group's place in their digests.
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
