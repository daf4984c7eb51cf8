//! Finds the same collective in the traces of different ranks, and who waited in it.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::alignment::{Call, call, calls, pair, shift};
use super::rank::{Rank, members_by_group};
use crate::digest::collectives::Operation;
use crate::digest::summary::Window;
use crate::report::CollectiveTotal;
use crate::statistics::{mean, median, rounded, total};

const LISTED_COLLECTIVES: usize = 32;

/// What one rank's matched collectives show. Times are microseconds.
#[derive(Clone, Default)]
pub(super) struct Waits {
    pub collectives: usize,
    pub last_in: usize,
    /// How long it waited for the last to come.
    pub waited: f64,
    /// As much of that as no work of its own hid.
    pub exposed: f64,
}

#[derive(Default)]
pub(super) struct Matched {
    /// One for each rank.
    pub waits: Vec<Waits>,
    /// The collectives that two or more ranks recorded whole, and none of their group missed.
    pub count: usize,
    pub totals: Vec<CollectiveTotal>,
}

/// One rank's sequence in a group.
struct Member {
    rank: usize,
    /// The group's place in its digest.
    group: usize,
    /// For each of the leader's collectives, the place of its own. Only these are kept, since thousands of
    /// ranks' calls would outweigh their digests.
    places: Vec<Option<u16>>,
    /// Gloo runs several collectives at once, and a wait in two of them is one wait.
    waited_until: f64,
}

/// The collectives of one operation and size: the transfer time of each, and the ranks' mean wait in it.
type Timings = BTreeMap<(u8, Option<u64>), Vec<(f64, f64)>>;

/// Matches those that end in `shared`, and counts the waits that lie in `window`.
pub(super) fn match_collectives(ranks: &[Rank<'_>], shared: Window, window: Window) -> Matched {
    let mut matched = Matched { waits: vec![Waits::default(); ranks.len()], ..Matched::default() };
    for (key, members) in members_by_group(ranks) {
        let length = |&&(rank, group): &&(usize, usize)| ranks[rank].digest.groups[group].collectives.len();
        let Some(&(leader, place)) = members.iter().max_by_key(length) else { continue };
        let (group, traffic) = (&ranks[leader].digest.groups[place], ranks[leader].digest.traffic.get(place));
        let reference = calls(group, ranks[leader].clock);
        let mut members = line_up(ranks, &members, leader, &reference);
        // Where only the last collectives were kept, their waits stand for those of the whole window.
        let kept_us = window.end_us() - reference[0].start.max(window.start_us);
        let weight = if group.truncated && kept_us > 0.0 { window.duration_us / kept_us } else { 1.0 };
        let mut timings = Timings::new();
        for (index, call) in reference.iter().enumerate() {
            if let Some(timing) = matched.add(ranks, &mut members, index, [shared, window], weight) {
                let bytes = traffic.and_then(|traffic| traffic.bytes_of(index));
                timings.entry((call.operation, bytes)).or_default().push(timing);
            }
        }
        let size = traffic.and_then(|traffic| traffic.size);
        matched.totals.extend(totals(key, size, members.len(), timings));
    }
    let time = |total: &CollectiveTotal| (total.transfer_us + total.wait_us) * total.count as f64;
    matched.totals.sort_by(|a, b| time(b).total_cmp(&time(a)));
    matched.totals.truncate(LISTED_COLLECTIVES);
    matched
}

fn line_up(ranks: &[Rank<'_>], members: &[(usize, usize)], leader: usize, reference: &[Call]) -> Vec<Member> {
    let member = |&(rank, group): &(usize, usize)| {
        let own = calls(&ranks[rank].digest.groups[group], ranks[rank].clock);
        Member { rank, group, places: pair(reference, &own, shift(reference, &own)), waited_until: f64::MIN }
    };
    let mut members = members.iter().map(member).collect_vec();
    // A rank that shares next to nothing with the others must not keep them from being compared.
    let paired = |member: &Member| member.places.iter().flatten().count() as f64;
    let typical = median(members.iter().filter(|member| member.rank != leader).map(paired)).unwrap_or(0.0);
    members.retain(|member| paired(member) >= (typical / 4.0).max(1.0));
    members
}

impl Matched {
    /// Counts the leader's collective at `index`, and gives its transfer time and mean wait.
    fn add(
        &mut self,
        ranks: &[Rank<'_>],
        members: &mut [Member],
        index: usize,
        [shared, window]: [Window; 2],
        weight: f64,
    ) -> Option<(f64, f64)> {
        let own_call = |member: &Member| {
            let (rank, place) = (&ranks[member.rank], usize::from(member.places[index]?));
            let group = &rank.digest.groups[member.group];
            let own = call(group, *group.collectives.get(place)?, rank.clock);
            let share =
                rank.digest.traffic.get(member.group).and_then(|traffic| traffic.exposed_share(place));
            // A little room, since each time was rounded to a microsecond.
            let is_inside = (shared.start_us..=shared.end_us() + 2.0).contains(&own.end);
            is_inside.then_some((own, share.unwrap_or(0.0) * (own.end - own.start)))
        };
        let own_calls: Vec<_> = members.iter().map(own_call).collect::<Option<_>>()?;
        let lengths = || own_calls.iter().map(|(call, _)| call.end - call.start);
        let transfer = lengths().min_by(f64::total_cmp)?;
        if members.len() > 1 {
            let last = own_calls.iter().position_max_by(|a, b| a.0.start.total_cmp(&b.0.start))?;
            for (member, (own, exposed)) in members.iter_mut().zip(&own_calls) {
                // What a rank waited before another began to record says nothing about that other.
                let from = own.start.max(window.start_us).max(member.waited_until);
                let waited = (own_calls[last].0.start.min(own.end).min(window.end_us()) - from).max(0.0);
                member.waited_until = from + waited;
                let waits = &mut self.waits[member.rank];
                waits.collectives += 1;
                waits.waited += waited * weight;
                waits.exposed += waited.min(*exposed) * weight;
            }
            self.waits[members[last].rank].last_in += 1;
            self.count += 1;
        }
        Some((transfer, total(lengths()) / members.len() as f64 - transfer))
    }
}

fn totals(
    key: &str,
    size: Option<u32>,
    traced: usize,
    timings: Timings,
) -> impl Iterator<Item = CollectiveTotal> {
    timings.into_iter().map(move |((operation, bytes), timings)| {
        let operation = Operation::numbered(operation);
        let transfer_us = median(timings.iter().map(|timing| timing.0)).unwrap_or(0.0);
        let ranks = size.filter(|&size| size > 1 && transfer_us > 0.0);
        let on_the_bus = bytes.zip(ranks).map(|(bytes, ranks)| bytes as f64 * operation.bus_factor(ranks));
        CollectiveTotal {
            group: key.to_owned(),
            operation: operation.name().into(),
            ranks: size,
            bytes,
            count: timings.len(),
            transfer_us: rounded(transfer_us),
            wait_us: mean(timings.iter().map(|timing| timing.1)).unwrap_or(0.0),
            bus_gigabytes_per_second: on_the_bus.map(|bytes| rounded(bytes / transfer_us / 1e3)),
            may_include_waits: size.map_or(traced < 2, |size| size as usize > traced),
        }
    })
}
