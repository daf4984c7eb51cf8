//! Finds collectives that are slow though no rank is late for them.

use std::collections::HashMap;

use super::rank::Rank;
use crate::digest::outline::LEAST_BYTES_FOR_BANDWIDTH;
use crate::evidence::{Evidence, Observation};
use crate::report::CollectiveTotal;
use crate::statistics::{largest, median, rounded, share, total};
use crate::text::has_any;

/// A transfer is slow below this fraction of the usual bandwidth.
const SLOW: f64 = 0.25;

/// The bus bandwidth of one network port of the kind that such GPUs are sold with. Links within a node are faster.
fn usual_gigabytes_per_second(device: &str) -> f64 {
    if has_any(device, &["H100", "H200", "H800", "B100", "B200", "B300", "MI300", "MI325", "MI35"]) {
        50.0
    } else if has_any(device, &["A100", "A800", "H20", "MI250"]) {
        25.0
    } else {
        12.0
    }
}

/// In a job with outlines, the number of each group's traced members, and the best bandwidth that any of them saw.
fn best_of_outlined_groups(ranks: &[Rank<'_>]) -> HashMap<String, (u32, f64)> {
    let (mut best, has_outlines) = (HashMap::<_, (u32, f64)>::new(), ranks.iter().any(Rank::is_outline));
    for group in ranks.iter().filter(|_| has_outlines).flat_map(|rank| rank.digest.outline_groups()) {
        let (members, bandwidth) = best.entry(group.key).or_default();
        (*members, *bandwidth) =
            (*members + 1, bandwidth.max(group.best_gigabytes_per_second.unwrap_or(0.0)));
    }
    best
}

/// `transfer_percent` gives the share of a trace's time in transfers that no compute hides.
pub(super) fn slow_transfer(
    ranks: &[Rank<'_>],
    totals: &[CollectiveTotal],
    transfer_percent: impl Fn(usize) -> Option<f64>,
) -> Option<Observation> {
    let usual =
        usual_gigabytes_per_second(ranks.first()?.digest.summary.device.as_deref().unwrap_or_default());
    let time = |total: &CollectiveTotal| total.transfer_us * total.count as f64;
    let outlined = best_of_outlined_groups(ranks);
    // The collectives of an outline cannot be matched. If even the quickest of all was slow, no wait explains it.
    let is_slow_at_best = |total: &CollectiveTotal| {
        let best = outlined.get(&total.group).filter(|(members, _)| Some(*members) == total.ranks);
        best.is_some_and(|(_, bandwidth)| *bandwidth < SLOW * usual)
    };
    let is_slow = |total: &&CollectiveTotal| {
        (!total.may_include_waits || is_slow_at_best(total))
            && total.bytes.is_some_and(|bytes| bytes >= LEAST_BYTES_FOR_BANDWIDTH)
            && total.bus_gigabytes_per_second.is_some_and(|bandwidth| bandwidth < SLOW * usual)
    };
    let (worst, _) = largest(totals.iter().filter(is_slow).map(|total| (total, time(total))))?;
    let slow_percent = share(total(totals.iter().filter(is_slow).map(time)), total(totals.iter().map(time)));
    let members = ranks.iter().filter(|rank| rank.groups().any(|key| key == worst.group));
    let members: Vec<_> = members.map(|rank| rank.trace).collect();
    // One slow group among many holds the others up, so its own transfer is what counts.
    let transfer_percent = rounded(median(members.iter().filter_map(|&trace| transfer_percent(trace)))?);
    (transfer_percent >= 8.0 && (slow_percent >= 50.0 || members.len() < ranks.len())).then(|| Observation {
        evidence: Evidence::SlowTransfer { collective: worst.clone(), usual_gigabytes_per_second: usual },
        traces: if members.len() < ranks.len() { members } else { Vec::new() },
        percent: Some(transfer_percent),
    })
}
