//! What is left of a digest when a job is too large for one program to hold them all.
//!
//! An outline has all that decides whether a rank is late, hung or held back, and none of what explains it:
//! no kernels, operators, timeline or stacks, and no single collectives.

use std::collections::HashMap;

use itertools::Itertools;

use super::Digest;
use super::account::{Account, Part, Place};
use super::collectives::{Collective, GroupOutline, Operation};
use super::compute::Compute;
use super::summary::{Summary, Timeline};
use super::upgrade::upgraded;
use crate::statistics::{rounded, share, total};

/// Smaller messages are bound by latency, and never reach a link's bandwidth.
pub(crate) const LEAST_BYTES_FOR_BANDWIDTH: u64 = 4 << 20;
/// No smaller part of an account is ever reported, so none needs its place.
const LEAST_PLACED_PERCENT: f64 = 2.0;

/// Cuts the digests of one node down to outlines. They must be in the order of their ranks.
///
/// The first keeps its collectives in the groups that reach beyond the node, since they tell the node's clock.
pub(crate) fn outline_digests(digests: &mut [&mut Digest]) {
    let groups = digests.iter().flat_map(|digest| &digest.groups);
    let members_here: HashMap<String, usize> = groups.map(|group| group.key.clone()).counts();
    let reaches_beyond =
        |key: &str, size: Option<u32>| size.is_none_or(|size| size as usize > members_here[key]);
    let first =
        digests.iter().position(|digest| digest.groups.iter().any(|group| !group.collectives.is_empty()));
    for (place, digest) in digests.iter_mut().enumerate().filter(|(_, digest)| digest.outline.is_none()) {
        **digest = upgraded(digest)
            .as_deref()
            .unwrap_or(digest)
            .outlined(|key, size| Some(place) == first && reaches_beyond(key, size));
    }
}

impl Digest {
    /// One for each group in which it made collectives.
    pub(crate) fn outline_groups(&self) -> Vec<GroupOutline> {
        if let Some(groups) = &self.outline {
            return groups.clone();
        }
        let groups = self.groups.iter().enumerate().filter(|(_, group)| !group.collectives.is_empty());
        let outlines = groups.map(|(place, group)| {
            let bandwidth = |(index, &Collective(_, length, operation)): (usize, &Collective)| {
                let traffic = self.traffic.get(place)?;
                let bytes = traffic.bytes_of(index).filter(|&bytes| bytes >= LEAST_BYTES_FOR_BANDWIDTH)?;
                let on_the_bus = bytes as f64 * Operation::numbered(operation).bus_factor(traffic.size?);
                Some(rounded(on_the_bus / f64::from(length.max(1)) / 1e3))
            };
            let best = group.collectives.iter().enumerate().filter_map(bandwidth).reduce(f64::max);
            let window = self.exposure.window;
            let first_us =
                group.collectives.first().map_or(0.0, |first| group.origin_us + f64::from(first.0));
            let covered_us = if group.truncated { window.end_us() - first_us } else { window.duration_us };
            let busy_percent =
                share(total(group.collectives.iter().map(|call| f64::from(call.1))), covered_us);
            GroupOutline { key: group.key.clone(), busy_percent, best_gigabytes_per_second: best }
        });
        outlines.collect()
    }

    fn outlined(&self, keeps_collectives: impl Fn(&str, Option<u32>) -> bool) -> Self {
        let traffic = |place: usize| self.traffic.get(place).cloned().unwrap_or_default();
        let kept = self.groups.iter().enumerate().map(|(place, group)| (group, traffic(place)));
        let (groups, traffic) = kept
            .filter(|(group, traffic)| keeps_collectives(&group.key, traffic.size))
            .map(|(group, traffic)| (group.clone(), traffic))
            .unzip();
        let sends = self.exposure.point_to_point.count > 0;
        Self {
            rank: self.rank,
            world_size: self.world_size,
            host: self.host.clone(),
            summary: Summary {
                top_kernels: Vec::new(),
                top_operators: Vec::new(),
                copies: Vec::new(),
                idle_gaps: Vec::new(),
                timeline: Timeline { window: self.summary.timeline.window, ..Timeline::default() },
                ..self.summary.clone()
            },
            signals: self.signals.clone(),
            groups,
            traffic,
            accounts: self.accounts.iter().map(|account| with_main_places(account, sends)).collect(),
            compute: Compute { fp32_percent: self.compute.fp32_percent, ..Compute::default() },
            exposure: self.exposure.clone(),
            record: self.record.clone(),
            outline: Some(self.outline_groups()),
            ..Self::default()
        }
    }
}

/// Keeps the places that a finding on the rank's own costs may name. In a rank that `sends`, any line of the
/// user's own also shows that its host's time is not its model's.
fn with_main_places(account: &Account, sends: bool) -> Account {
    let is_main = |place: &&Place| {
        account.percent(place.part) >= LEAST_PLACED_PERCENT
            && (place.total_us >= account.time_us(place.part) / 3.0
                || sends && place.part == Part::HostCode && place.location.is_some())
    };
    Account { places: account.places.iter().filter(is_main).cloned().collect(), ..account.clone() }
}
