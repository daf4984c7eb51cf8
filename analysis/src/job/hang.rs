//! Finds a job that stood still at the end of its traces, and the ranks that the others wait for.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;

use super::rank::Rank;
use crate::digest::record::Standstill;
use crate::evidence::{Evidence, Observation, Stand};
use crate::statistics::median;

/// `silent` are the places of the job's traces that hold nothing at all.
pub(super) fn hang(ranks: &[Rank<'_>], silent: &[usize]) -> Option<Observation> {
    let waits = |rank: &Rank<'_>| rank.digest.record.standstill.as_ref().is_some_and(|at| at.in_collective);
    let moves = |rank: &Rank<'_>| rank.digest.record.standstill.is_none() && rank.digest.exposure.calls() > 1;
    // A rank that works on alone may be the one that the others wait for, but most must stand.
    if !ranks.iter().any(waits) || ranks.iter().filter(|rank| moves(rank)).count() * 2 > ranks.len() {
        return None;
    }
    let mut places = BTreeMap::<Option<Standstill>, Vec<usize>>::new();
    for rank in ranks {
        places
            .entry(rank.digest.record.standstill.clone().map(|at| Standstill { length_us: 0, ..at }))
            .or_default()
            .push(rank.trace);
    }
    for &trace in silent {
        places.entry(Some(Standstill::default())).or_default().push(trace);
    }
    let in_collective = |stand: &Stand| stand.at.as_ref().is_some_and(|at| at.in_collective);
    let stands = places.into_iter().map(|(at, traces)| Stand { traces, at });
    let stands =
        stands.sorted_by_key(|stand| Reverse((in_collective(stand), stand.traces.len()))).collect_vec();
    // Ranks that are in no collective hold up those that are. If all are in one, the few that are elsewhere do.
    let has_absent = !stands.iter().all(in_collective);
    let is_suspect = |stand: &&Stand| {
        if has_absent { !in_collective(stand) } else { stand.traces.len() < stands[0].traces.len() }
    };
    let traces = stands.iter().filter(is_suspect).flat_map(|stand| stand.traces.clone()).collect();
    let length_us = median(
        ranks.iter().filter_map(|rank| Some(rank.digest.record.standstill.as_ref()?.length_us as f64)),
    )?;
    Some(Observation { evidence: Evidence::Hang { stands, length_us }, traces, percent: None })
}
