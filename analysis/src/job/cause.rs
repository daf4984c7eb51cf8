//! What a late rank did differently from its peers.

use super::rank::Rank;
use crate::digest::account::{Account, Part};
use crate::digest::summary::{Summary, Total};
use crate::evidence::{Detail, Difference};
use crate::member::{CpuThrottling, GpuHealth};
use crate::sampled::{Excess, SampledLine};
use crate::statistics::{largest, median, share};
use crate::trace::kernel_names::KernelKind;

/// The share of a delay that a difference must explain.
const EXPLAINED: f64 = 0.3;
/// The rank is known to be late, so its line needs less than a claim from stacks alone would.
const SURE_DEVIATIONS: f64 = 2.5;
const LARGER_INPUTS: f64 = 1.08;

/// By how much a figure exceeds that of a typical peer.
fn more(own: &Rank<'_>, peers: &[Rank<'_>], figure: impl Fn(&Rank<'_>) -> f64) -> f64 {
    figure(own) - median(peers.iter().map(&figure)).unwrap_or(0.0)
}

/// Traces differ in length, so they are compared by shares of their time.
pub(super) fn difference(
    own: &Rank<'_>,
    peers: &[Rank<'_>],
    delay_us: f64,
    length_us: f64,
) -> Option<Difference> {
    let parts = own.account()?.parts.keys().copied().filter(|part| !part.is_communication());
    let (part, percent) = largest(parts.map(|part| (part, more(own, peers, |rank| rank.percent(part)))))?;
    let more_us = (percent / 100.0 * length_us).round();
    let detail = if part == Part::Compute {
        of_compute(own, peers, percent)
    } else {
        of_host(own, peers, part, percent)
    };
    (more_us >= EXPLAINED * delay_us).then_some(Difference {
        part,
        more_us,
        detail: detail.unwrap_or(Detail::Unknown),
    })
}

fn of_host(own: &Rank<'_>, peers: &[Rank<'_>], part: Part, percent: f64) -> Option<Detail> {
    let at = |account: &Account, key| {
        let place = account.places_of(part).find(|place| place.key() == key);
        place.map_or(0.0, |place| share(place.total_us, account.window.duration_us))
    };
    let places = own.account()?.places_of(part);
    let excess = |key| more(own, peers, |rank| rank.account().map_or(0.0, |account| at(account, key)));
    let (place, excess) = largest(places.map(|place| (place, excess(place.key()))))?;
    (excess >= percent / 2.0).then(|| Detail::Place(place.clone()))
}

fn of_compute(own: &Rank<'_>, peers: &[Rank<'_>], percent: f64) -> Option<Detail> {
    let mut has_same_inputs = false;
    for input in &own.digest.compute.inputs {
        let same_operator = peers.iter().flat_map(|peer| &peer.digest.compute.inputs);
        let mut theirs: Vec<_> = same_operator.filter(|other| other.operator == input.operator).collect();
        theirs.sort_by(|a, b| a.mean_elements.total_cmp(&b.mean_elements));
        let Some(&typical) = theirs.get(theirs.len() / 2) else { continue };
        if input.mean_elements >= LARGER_INPUTS * typical.mean_elements && input.shape != typical.shape {
            return Some(Detail::LargerInputs { own: input.clone(), others: typical.clone() });
        }
        has_same_inputs = true;
    }
    let list: fn(&Summary) -> &[Total] =
        if own.is_on_gpu() { |summary| &summary.top_kernels } else { |summary| &summary.top_operators };
    let length = |rank: &Rank<'_>| rank.digest.summary.timeline.window.duration_us.max(1.0);
    let in_name = |rank: &Rank<'_>, name: &str| {
        let total = list(&rank.digest.summary).iter().find(|total| total.name == name);
        total.map_or(0.0, |total| share(total.total_us, length(rank)))
    };
    let names =
        list(&own.digest.summary).iter().filter(|total| !KernelKind::of(&total.name).is_communication());
    let excesses = names.map(|total| (&total.name, more(own, peers, |rank| in_name(rank, &total.name))));
    let costliest = largest(excesses).filter(|(_, excess)| *excess >= percent / 2.0).map(|(name, _)| name);
    // One long kernel of its own hardly changes the count, and says nothing of its GPU's speed.
    let is_its_own = |name: &String| peers.iter().all(|peer| in_name(peer, name) <= 0.0);
    let kernel_rate = |rank: &Rank<'_>| rank.digest.summary.kernel_count as f64 / length(rank);
    let runs_as_many = more(own, peers, kernel_rate).abs() <= 0.05 * kernel_rate(own);
    if own.is_on_gpu() && runs_as_many && !costliest.is_some_and(is_its_own) {
        let longer_percent = share(percent, own.percent(Part::Compute) - percent);
        return Some(Detail::SlowerGpu { longer_percent, has_same_inputs });
    }
    costliest.map(|name| Detail::Name(name.clone()))
}

/// The line that explains a delay of this share of the time, by the stacks that were sampled beside the traces.
pub(super) fn sampled_line(own: &Rank<'_>, peers: &[Rank<'_>], delay_percent: f64) -> Option<String> {
    let all = |lines: &[SampledLine]| lines.iter().map(|line| f64::from(line.samples)).sum::<f64>();
    let share_at = |lines: &[SampledLine], location: &str| {
        let there = lines.iter().filter(|line| line.location == location && !line.waits_for_others);
        there.map(|line| f64::from(line.samples)).sum::<f64>() / all(lines)
    };
    let lines = &own.context.lines;
    let excess = |location| {
        let sampled = peers.iter().map(|peer| &peer.context.lines).filter(|lines| all(lines) > 0.0);
        let usual = median(sampled.map(|lines| share_at(lines, location)))?;
        let excess = Excess::of(share_at(lines, location), usual, all(lines));
        (excess.deviations >= SURE_DEVIATIONS).then_some((location, excess.share * 100.0))
    };
    let (location, percent) = largest(lines.iter().filter_map(|line| excess(line.location.as_str())))?;
    (percent >= EXPLAINED * delay_percent).then(|| location.to_owned())
}

pub(super) fn throttled_cpu(own: &Rank<'_>, peers: &[Rank<'_>]) -> Option<CpuThrottling> {
    let stopped = |rank: &Rank<'_>| rank.context.cpu_throttling.map_or(0.0, |cpu| cpu.time_percent);
    own.context
        .cpu_throttling
        .filter(|cpu| cpu.is_severe() && more(own, peers, stopped) >= cpu.time_percent / 2.0)
}

/// A whole job at its power cap, or in one hot room, explains no rank's delay.
pub(super) fn troubled_gpu(own: &Rank<'_>, peers: &[Rank<'_>]) -> Option<GpuHealth> {
    let health = own.context.gpu_health.as_ref()?;
    let theirs = || peers.iter().filter_map(|peer| peer.context.gpu_health.as_ref());
    let is_rare = |test: fn(&GpuHealth) -> bool| {
        test(health) && theirs().filter(|peer| test(peer)).count() * 2 <= peers.len()
    };
    let their_clock = median(theirs().filter_map(|peer| peer.min_sm_clock_mhz).map(f64::from));
    let is_slower =
        health.min_sm_clock_mhz.zip(their_clock).is_some_and(|(own, theirs)| f64::from(own) < 0.85 * theirs);
    (is_rare(GpuHealth::is_troubled)
        || is_rare(GpuHealth::is_throttled)
        || health.is_throttled() && is_slower)
        .then(|| health.clone())
}
