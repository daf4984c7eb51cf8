//! Fills in the sections that a digest of version 1 lacks, from the coarser figures that it has.

use std::collections::BTreeMap;

use super::Digest;
use super::account::{Account, Part, Place};
use super::exposure::{Calls, Exposure};
use super::summary::ActivityKind;
use crate::statistics::total;

/// Gives `None` for a digest that lacks nothing.
pub(crate) fn upgraded(digest: &Digest) -> Option<Box<Digest>> {
    (digest.accounts.is_empty() && digest.summary.event_count > 0).then(|| {
        Box::new(Digest { accounts: vec![account(digest)], exposure: exposure(digest), ..digest.clone() })
    })
}

fn account(digest: &Digest) -> Account {
    let (summary, signals) = (&digest.summary, &digest.signals);
    let on_gpu = summary.span_us.is_some();
    let of_kind = |kind| digest.activities.iter().filter(move |activity| activity.kind == kind);
    let in_code = total(of_kind(ActivityKind::Code).map(|activity| activity.total_us));
    let claims = [
        (Part::Compute, signals.compute_us),
        (Part::Communication, signals.exposed_communication_us),
        (Part::Copies, total(of_kind(ActivityKind::GpuCopy).map(|activity| activity.total_us))),
        (Part::DataLoader, signals.data_loader_us),
        // The gaps after a sync include those in the loader.
        (Part::Sync, signals.idle_after_sync_us.min(signals.syncs as f64 * 1000.0)),
        (Part::Launching, if signals.launches > 0 { signals.short_gap_us } else { 0.0 }),
        // On a CPU, this version does not tell the model's code from other code.
        (Part::HostCode, if on_gpu { in_code } else { 0.0 }),
        (Part::Unexplained, f64::MAX),
    ];
    let (mut parts, mut left) = (BTreeMap::new(), summary.timeline.window.duration_us);
    for (part, time) in claims {
        let time = time.min(left);
        if time > 0.0 {
            parts.insert(part, time);
            left -= time;
        }
    }
    let places =
        of_kind(ActivityKind::Code).filter(|code| on_gpu && !code.name.is_empty()).map(|code| Place {
            part: Part::HostCode,
            location: None,
            calls: vec![code.name.clone()],
            total_us: code.total_us,
        });
    Account {
        gpu: on_gpu.then_some(0),
        window: summary.timeline.window,
        step_us: summary.steps.as_ref().map(|steps| steps.mean_us),
        parts,
        places: places.collect(),
    }
}

#[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the casts saturate")]
fn exposure(digest: &Digest) -> Exposure {
    let timeline = &digest.summary.timeline;
    let ninths = || timeline.communication.chars().filter_map(|digit| digit.to_digit(10)).map(f64::from);
    // One more each, so that time too short for any digit is spread evenly.
    let weights = || ninths().map(|ninths| ninths * 100.0 + 1.0);
    let scale = digest.signals.exposed_communication_us / total(weights());
    let lengths = || digest.groups.iter().flat_map(|group| &group.collectives).map(|call| f64::from(call.1));
    let steps = digest.summary.steps.iter().filter(|steps| steps.mean_us > 0.0);
    Exposure {
        window: timeline.window,
        slices: weights().map(|weight| (weight * scale).round() as u32).collect(),
        step_edges: steps
            .flat_map(|steps| {
                let edges = (0..=steps.count.min(1 << 16)).step_by(steps.count.div_ceil(64).max(1));
                edges.map(|step| (step as f64 * steps.mean_us) as u32)
            })
            .collect(),
        collectives: Calls { count: lengths().count() as u64, total_us: total(lengths()) },
        ..Exposure::default()
    }
}
