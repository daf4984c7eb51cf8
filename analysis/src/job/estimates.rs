//! How much of a rank's time in collectives is transfer, when most ranks are only outlines.

use std::collections::HashMap;

use itertools::Itertools;

use super::blame::point_to_point_share;
use super::levels::Levels;
use super::matching::Waits;
use super::rank::Rank;
use crate::statistics::{median, total};

/// For each rank, in microseconds of the compared time. Empty if no rank is an outline.
///
/// A rank is taken to be like those whose collectives were matched. But that sample may lack the rank that a group
/// waits for, so no group's transfers count for more than all the time that any one member spent in it.
pub(super) fn transfers(ranks: &[Rank<'_>], levels: &Levels, matched: &[Waits], length_us: f64) -> Vec<f64> {
    if !ranks.iter().any(Rank::is_outline) {
        return Vec::new();
    }
    let most_matched = matched.iter().map(|waits| waits.collectives).max().unwrap_or(0);
    let measured = |rank: usize| {
        let is_well_matched = !ranks[rank].is_outline() && matched[rank].collectives * 4 > most_matched * 3;
        let in_collectives = levels.exposed(rank) * (1.0 - point_to_point_share(&ranks[rank]));
        is_well_matched.then(|| in_collectives - matched[rank].exposed)
    };
    let usual = median((0..ranks.len()).filter_map(measured)).unwrap_or(f64::INFINITY);
    let groups = ranks.iter().flat_map(|rank| rank.digest.outline_groups());
    let least_busy: HashMap<_, _> = groups
        .map(|group| (group.key, group.busy_percent))
        .into_grouping_map()
        .min_by(|_, a, b| a.total_cmp(b));
    let at_most = |rank: &Rank<'_>| {
        total(rank.groups().filter_map(|key| least_busy.get(key).copied())) / 100.0 * length_us
    };
    ranks
        .iter()
        .enumerate()
        .map(|(index, rank)| measured(index).unwrap_or(usual).min(at_most(rank)))
        .collect()
}
