//! Follows the waits of a job that does not move, from group to group, to the ranks that wait for nobody.
//!
//! Each rank waits in at most one place: its oldest unfinished call. A collective waits for the members
//! of its group that have neither finished it nor wait in it.

use std::collections::{BTreeMap, HashMap, HashSet};

use itertools::Itertools;

use super::absence::Absence;
use super::rank::{GroupKey, Pending, Rank};
use crate::digest::activity::Activity;

/// The collectives whose members must all give the same shape.
const SAME_SHAPE: [&str; 3] = ["all_reduce", "broadcast", "reduce_scatter"];

/// The ranks that wait in one place.
pub struct Waiters<'a> {
    /// The first rank's call. None if only their stacks show that they wait.
    pub pending: Option<Pending<'a>>,
    pub ranks: Vec<Rank<'a>>,
    /// The members that have not joined. Empty where the recorder does not say for whom they wait.
    pub awaited: Vec<Rank<'a>>,
}

pub enum Blame<'a> {
    /// They wait for no other rank.
    Ranks(Vec<Rank<'a>>),
    /// These ranks were not found, and no rank that was found explains the wait.
    Absent(Vec<i32>),
    /// The members of one collective have issued different calls. The largest side comes first.
    Mismatch(Vec<Vec<Rank<'a>>>),
    /// Each side waits in a place that the others have not joined. The largest comes first.
    Deadlock(Vec<Vec<Rank<'a>>>),
    /// In a deadlock with no majority, only these few have left the order of their earlier steps.
    Astray(Vec<Rank<'a>>),
    /// Every rank waits, and these have a GPU that reports a fault.
    Devices(Vec<Rank<'a>>),
    /// Every rank waits, and none stands out.
    Nobody,
}

impl<'a> Blame<'a> {
    /// The ranks that were found, and are to blame. Of sides of equal size, all are.
    pub fn ranks(&self) -> Vec<Rank<'a>> {
        match self {
            Self::Ranks(ranks) | Self::Astray(ranks) | Self::Devices(ranks) => ranks.clone(),
            Self::Mismatch(sides) | Self::Deadlock(sides) => {
                let has_majority = sides.len() > 1 && sides[0].len() > sides[1].len();
                sides[usize::from(has_majority)..]
                    .concat()
                    .into_iter()
                    .sorted_by_key(|rank| rank.number())
                    .collect()
            }
            Self::Absent(_) | Self::Nobody => Vec::new(),
        }
    }
}

/// Where the held ranks wait, the most ranks first.
pub fn waits<'a>(ranks: &[Rank<'a>]) -> Vec<Waiters<'a>> {
    let mut by_place = BTreeMap::<_, Vec<_>>::new();
    for &rank in ranks.iter().filter(|rank| rank.is_held()) {
        let place = match collective(rank) {
            Some(pending) => Ok((GroupKey::of(pending.group), pending.call.number)),
            None => Err((&rank.usual().location, &rank.usual().call)),
        };
        by_place.entry(place).or_default().push(rank);
    }
    let by_number: HashMap<_, _> = ranks.iter().filter_map(|&rank| Some((rank.number()?, rank))).collect();
    // The ranks whose recorders show a group stand in for members that are not known by number.
    let mut by_group = HashMap::<_, Vec<_>>::new();
    for &rank in ranks {
        let keys = rank.history().into_iter().flat_map(|history| &history.groups).map(GroupKey::of);
        for key in keys.unique().filter(|&key| rank.finished_in(key).is_some()) {
            by_group.entry(key).or_default().push(rank);
        }
    }
    let waiters = |waiting: Vec<Rank<'a>>| {
        let awaited = collective(waiting[0]).map(|pending| {
            let (key, joined) =
                (GroupKey::of(pending.group), waiting.iter().map(|rank| rank.id()).collect::<HashSet<_>>());
            let members = if pending.group.is_default() {
                ranks.to_vec()
            } else if pending.group.members.is_empty() || by_number.len() < ranks.len() {
                by_group.get(&key).cloned().unwrap_or_default()
            } else {
                pending.group.members.iter().filter_map(|number| by_number.get(&number).copied()).collect()
            };
            let is_missing = |rank: &Rank<'_>| {
                !joined.contains(&rank.id()) && rank.finished_in(key) < Some(pending.call.number)
            };
            members.into_iter().filter(is_missing).collect()
        });
        Waiters { pending: waiting[0].pending(), awaited: awaited.unwrap_or_default(), ranks: waiting }
    };
    by_place
        .into_values()
        .map(waiters)
        .sorted_by_key(|waiters| std::cmp::Reverse(waiters.ranks.len()))
        .collect()
}

fn collective(rank: Rank<'_>) -> Option<Pending<'_>> {
    rank.pending().filter(|pending| !pending.kind.is_point_to_point)
}

pub fn blame<'a>(ranks: &[Rank<'a>], waits: &[Waiters<'a>], absence: &Absence<'a>) -> Blame<'a> {
    let free = |ranks: &mut dyn Iterator<Item = &Rank<'a>>| {
        ranks
            .copied()
            .filter(|rank| !rank.is_held())
            .unique_by(|rank| rank.id())
            .sorted_by_key(|rank| rank.number())
            .collect_vec()
    };
    let awaited = free(&mut waits.iter().flat_map(|waiters| &waiters.awaited));
    let stopped = ranks.iter().filter(|rank| rank.usual().activity == Activity::Stopped).collect_vec();
    if !stopped.is_empty() {
        return Blame::Ranks(free(&mut stopped.into_iter().chain(&awaited)));
    }
    // The peers of a dead rank often fail and begin to exit, and are its victims all the same.
    if !waits.is_empty() && !absence.gone.is_empty() {
        return Blame::Absent(absence.gone.keys().copied().collect());
    }
    if let Some(sides) = waits.iter().find_map(mismatch) {
        return Blame::Mismatch(sides);
    }
    if !awaited.is_empty() {
        let are_all_recorded = waits.iter().all(|waiters| collective(waiters.ranks[0]).is_some());
        return Blame::Ranks(if are_all_recorded { awaited } else { likeliest(awaited) });
    }
    if !waits.is_empty() && absence.was_all_searched && !absence.unseen.is_empty() {
        return Blame::Absent(absence.unseen.iter().copied().collect());
    }
    // A group whose members are not known may wait for one that has never used it.
    let has_unknown_members = |waiters: &Waiters<'_>| {
        collective(waiters.ranks[0]).is_none_or(|Pending { group, .. }| {
            group.members.is_empty() && !group.is_default() && waiters.awaited.is_empty()
        })
    };
    let awaits_unknown = waits.is_empty() || waits.iter().any(has_unknown_members);
    let suspects = free(&mut ranks.iter().filter(|_| awaits_unknown));
    if !suspects.is_empty() {
        return Blame::Ranks(likeliest(suspects));
    }
    let faulty = ranks
        .iter()
        .copied()
        .filter(|rank| rank.surroundings.gpus.iter().any(|gpu| gpu.fault.is_some()))
        .collect_vec();
    if !faulty.is_empty() {
        return Blame::Devices(faulty);
    }
    let Some(sides) = deadlock(waits) else { return Blame::Nobody };
    let (astray, usual): (Vec<_>, Vec<_>) =
        sides.concat().into_iter().partition(|rank| rank.has_left_its_order());
    if sides[0].len() == sides[1].len() && !astray.is_empty() && astray.len() < usual.len() {
        return Blame::Astray(astray.into_iter().sorted_by_key(|rank| rank.number()).collect());
    }
    Blame::Deadlock(sides)
}

/// A wait on a `Work` or a future has no frame of PyTorch's, and shows only as a lock. Where the recorder does not
/// say who waits for whom, such ranks are taken for victims if others are held by something else.
fn likeliest(suspects: Vec<Rank<'_>>) -> Vec<Rank<'_>> {
    let (locked, others): (Vec<_>, Vec<_>) =
        suspects.iter().partition(|rank| rank.usual().activity == Activity::Lock);
    if others.is_empty() || locked.is_empty() { suspects } else { others }
}

fn mismatch<'a>(waiters: &Waiters<'a>) -> Option<Vec<Vec<Rank<'a>>>> {
    collective(waiters.ranks[0])?;
    let signature = |rank: &Rank<'a>| {
        let kind = rank.pending()?.kind;
        Some((&kind.operation, SAME_SHAPE.contains(&kind.operation.as_str()).then_some(&kind.shape)))
    };
    let sides = largest_first(waiters.ranks.iter().copied().into_group_map_by(signature).into_values());
    (sides.len() > 1).then_some(sides)
}

fn deadlock<'a>(waits: &[Waiters<'a>]) -> Option<Vec<Vec<Rank<'a>>>> {
    // Places that nobody waits for only trail the circle, and are peeled off until it alone is left.
    let are_all_recorded = waits.iter().all(|waiters| collective(waiters.ranks[0]).is_some());
    let place_of: HashMap<_, _> = waits
        .iter()
        .enumerate()
        .flat_map(|(place, waiters)| waiters.ranks.iter().map(move |rank| (rank.id(), place)))
        .collect();
    let awaited_places =
        |place: usize| waits[place].awaited.iter().filter_map(|rank| place_of.get(&rank.id()).copied());
    let mut times_awaited = vec![0_usize; waits.len()];
    (0..waits.len()).flat_map(awaited_places).for_each(|place| times_awaited[place] += 1);
    let mut trailing = times_awaited.iter().positions(|&times| times == 0).collect_vec();
    while let Some(place) = trailing.pop() {
        for awaited in awaited_places(place) {
            times_awaited[awaited] -= 1;
            trailing.extend((times_awaited[awaited] == 0).then_some(awaited));
        }
    }
    let circle = waits.iter().zip(times_awaited).filter(|(_, times)| !are_all_recorded || *times > 0);
    let sides = largest_first(circle.map(|(waiters, _)| waiters.ranks.clone()));
    // By stacks alone, ranks at different lines are no deadlock unless most of them agree.
    let has_majority = sides.first().is_some_and(|most| most.len() * 2 > sides.iter().map(Vec::len).sum());
    (sides.len() > 1 && (are_all_recorded || has_majority)).then_some(sides)
}

fn largest_first<'a>(sides: impl Iterator<Item = Vec<Rank<'a>>>) -> Vec<Vec<Rank<'a>>> {
    sides.sorted_by_key(|side| (std::cmp::Reverse(side.len()), side[0].number())).collect()
}
