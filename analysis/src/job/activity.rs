//! The activity on which a straggler spent more time than the others, over all of its trace.

use itertools::Itertools;

use crate::digest::Digest;
use crate::digest::summary::{Activity, ActivityKind};
use crate::statistics::median;
use crate::text::printable;
use crate::trace::kernel_names::KernelKind;

/// The activity, with the time by which it exceeds the others', if it explains much of `delay`.
pub(super) fn excess(own: &Digest, peers: &[&Digest], delay: f64) -> Option<Activity> {
    let length = |digest: &Digest| digest.summary.timeline.window.duration_us.max(1.0);
    // Traces differ in length. To count, an excess must show both in time and in share of the time.
    let more = |measure: &dyn Fn(&Digest) -> f64| {
        let typical =
            |scale: &dyn Fn(&Digest) -> f64| median(peers.iter().map(|peer| measure(peer) * scale(peer)));
        let (plain, scaled) = (typical(&|_| 1.0), typical(&|peer| length(own) / length(peer)));
        measure(own) - plain.unwrap_or(0.0).max(scaled.unwrap_or(0.0))
    };
    let sum = |digest: &Digest, kind, name: Option<&str>| -> f64 {
        let matches =
            |activity: &&Activity| activity.kind == kind && name.is_none_or(|name| activity.name == name);
        digest.activities.iter().filter(matches).map(|activity| activity.total_us).sum()
    };
    let kinds = own.activities.iter().map(|activity| activity.kind).unique();
    let (kind, total_us) = kinds
        .map(|kind| (kind, more(&|digest| sum(digest, kind, None))))
        .max_by(|a, b| a.1.total_cmp(&b.1))?;

    let names = if kind == ActivityKind::GpuCompute {
        let kernel = |digest: &Digest, name: &str| {
            digest
                .summary
                .top_kernels
                .iter()
                .find(|kernel| kernel.name == name)
                .map_or(0.0, |kernel| kernel.total_us)
        };
        let names = own.summary.top_kernels.iter().map(|kernel| kernel.name.as_str());
        let names = names.filter(|name| !KernelKind::of(name).is_communication());
        names.map(|name| (name, more(&|digest| kernel(digest, name)))).collect_vec()
    } else {
        let names = own
            .activities
            .iter()
            .filter(|activity| activity.kind == kind)
            .map(|activity| activity.name.as_str());
        names.map(|name| (name, more(&|digest| sum(digest, kind, Some(name))))).collect_vec()
    };
    let name = names.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).filter(|name| name.1 >= total_us / 2.0);
    let name = printable(name.map_or("", |name| name.0));
    (total_us >= delay * 0.3).then_some(Activity { kind, name, total_us: total_us.round() })
}
