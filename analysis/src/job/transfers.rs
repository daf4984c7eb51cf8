//! Finds collectives that are slow though no rank is late for them.

use super::rank::Rank;
use crate::evidence::{Evidence, Observation};
use crate::report::CollectiveTotal;
use crate::statistics::{largest, median, rounded, share, total};
use crate::text::has_any;

/// Smaller messages are bound by latency, and never reach a link's bandwidth.
const LEAST_BYTES: u64 = 4 << 20;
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

/// `transfer_percent` gives the share of a trace's time in transfers that no compute hides.
pub(super) fn slow_transfer(
    ranks: &[Rank<'_>],
    totals: &[CollectiveTotal],
    transfer_percent: impl Fn(usize) -> Option<f64>,
) -> Option<Observation> {
    let usual =
        usual_gigabytes_per_second(ranks.first()?.digest.summary.device.as_deref().unwrap_or_default());
    let time = |total: &CollectiveTotal| total.transfer_us * total.count as f64;
    let is_slow = |total: &&CollectiveTotal| {
        !total.may_include_waits
            && total.bytes.is_some_and(|bytes| bytes >= LEAST_BYTES)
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
