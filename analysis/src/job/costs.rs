//! What holds one process back, by its account. docs/findings.md lists the thresholds.

use super::comparison::Shares;
use super::rank::Rank;
use crate::digest::account::{Account, Part};
use crate::evidence::{Evidence, Observation, PartCost};
use crate::statistics::{largest, rounded, share};

/// With this share idle, the largest cause is reported whatever its size.
const MUCH_IDLE: f64 = 20.0;
/// With this share of warm-up, the host's other parts belong to start-up too.
const START_UP: f64 = 25.0;
/// The share from which the profiler, warm-up or missing records are a caveat.
const CAVEAT: f64 = 2.0;

/// The share of a step from which a part is reported.
fn threshold(part: Part, on_gpu: bool) -> Option<f64> {
    Some(match part {
        Part::Profiler | Part::WarmUp => CAVEAT,
        // On a CPU, the Python between operators is a normal part of the work.
        Part::HostCode if !on_gpu => 25.0,
        Part::DataLoader if !on_gpu => 10.0,
        Part::DataLoader | Part::HostCode | Part::Sync | Part::Allocator | Part::GarbageCollection => 8.0,
        Part::Launching => 15.0,
        Part::OtherGpus => 25.0,
        Part::Unexplained if on_gpu => 50.0,
        _ => return None,
    })
}

/// `shares` are present if the rank was compared with others, and `is_whole` if with all of them.
pub(super) fn of_rank(rank: &Rank<'_>, shares: Option<Shares>, is_whole: bool) -> Vec<Observation> {
    let Some(account) = rank.account() else { return Vec::new() };
    // A process that stands still has no step to account for.
    if rank.digest.record.standstill.is_some()
        && rank.digest.summary.operator_names == 0
        && !rank.is_on_gpu()
        && !rank.context.holds_gpu
    {
        return Vec::new();
    }
    let lacks_gpu_events = (rank.context.holds_gpu || rank.digest.signals.launches > 0) && !rank.is_on_gpu();
    let has_unknown_device = rank.digest.record.unknown_events > 0 && !rank.is_on_gpu();
    let mut found = Vec::new();
    if lacks_gpu_events {
        found.push((Evidence::NoGpuEvents { events: rank.digest.summary.event_count }, None));
    } else if !has_unknown_device {
        found.extend(parts(rank, account).map(|(evidence, percent)| (evidence, Some(percent))));
    }
    let costs = [
        communication(rank, shares, is_whole),
        pageable_copies(rank),
        fp32(rank),
        throttled_cpu(rank, account),
    ];
    found.extend(costs.into_iter().flatten().map(|(evidence, percent)| (evidence, Some(percent))));
    found.extend(throttled_gpu(rank));
    found.extend(incomplete_record(rank));
    let found = found.into_iter().map(|(evidence, percent)| (evidence, percent.map(rounded)));
    found.map(|(evidence, percent)| Observation { evidence, traces: vec![rank.trace], percent }).collect()
}

fn parts(rank: &Rank<'_>, account: &Account) -> impl Iterator<Item = (Evidence, f64)> {
    let (on_gpu, signals) = (account.gpu.is_some(), &rank.digest.signals);
    let is_the_hosts =
        |part: Part| part.is_idle() && !matches!(part, Part::Profiler | Part::WarmUp | Part::Unexplained);
    let causes =
        account.parts.keys().filter(|&&part| is_the_hosts(part)).map(|&part| (part, account.percent(part)));
    let main_cause = largest(causes).filter(|_| on_gpu && account.percent_of(is_the_hosts) >= MUCH_IDLE);
    let is_starting = account.percent(Part::WarmUp) >= START_UP;
    // On a CPU, a stage's model runs between its sends and receives with no mark around it.
    let may_be_the_model = !on_gpu
        && rank.digest.exposure.point_to_point.count > 0
        && account.places_of(Part::HostCode).all(|place| place.location.is_none());
    let is_reported = move |&part: &Part| {
        if part == Part::HostCode && may_be_the_model {
            return false;
        }
        let is_large = threshold(part, on_gpu).is_some_and(|least| account.percent(part) >= least);
        (is_large || main_cause.is_some_and(|main| main.0 == part)) && !(is_starting && is_the_hosts(part))
    };
    account.parts.keys().copied().filter(is_reported).map(move |part| {
        let total_us = account.time_us(part);
        let cost = PartCost {
            part,
            on_gpu,
            gpus: rank.digest.accounts.len(),
            total_us,
            per_step_us: account.per_step(total_us),
            place: account.places_of(part).find(|place| place.total_us >= total_us / 3.0).cloned(),
            is_in_one_step: rank.digest.summary.steps.as_ref().is_some_and(|steps| {
                steps.count > 2
                    && steps.long_count == 1
                    && (0.7..1.3).contains(&((steps.max_us - steps.median_us) / total_us))
            }),
            count: match part {
                Part::DataLoader => signals.batches,
                Part::Sync => signals.syncs,
                _ => signals.launches,
            },
        };
        (Evidence::Part(cost), account.percent(part))
    })
}

fn communication(rank: &Rank<'_>, shares: Option<Shares>, is_whole: bool) -> Option<(Evidence, f64)> {
    let percent = shares.map_or(rank.percent(Part::Communication), |shares| shares.exposed - shares.waiting);
    let evidence = Evidence::Communication {
        may_be_waiting: !is_whole,
        overlap_percent: rank.digest.summary.overlap_percent,
    };
    (percent >= if rank.is_on_gpu() { 10.0 } else { 25.0 }).then_some((evidence, percent))
}

fn pageable_copies(rank: &Rank<'_>) -> Option<(Evidence, f64)> {
    let copies = &rank.digest.signals.pageable;
    // Only what no compute hides is a loss.
    let percent = share(copies.total_us, rank.digest.summary.timeline.window.duration_us)
        .min(rank.percent(Part::Copies));
    (percent >= 5.0).then(|| (Evidence::PageableCopies(copies.clone()), percent))
}

fn fp32(rank: &Rank<'_>) -> Option<(Evidence, f64)> {
    let device = rank.digest.summary.device.as_deref()?;
    let has_none = ["K80", "M40", "M60", "P4", "P40", "P100", "GTX", "MI25", "MI50", "MI60"]
        .iter()
        .any(|old| device.split([' ', '-']).any(|word| word == *old));
    let percent = rank.percent(Part::Compute) * rank.digest.compute.fp32_percent / 100.0;
    (percent >= 20.0 && !has_none).then_some((Evidence::NoTensorCores, percent))
}

fn throttled_cpu(rank: &Rank<'_>, account: &Account) -> Option<(Evidence, f64)> {
    let cpu = rank.context.cpu_throttling.filter(crate::member::CpuThrottling::is_severe)?;
    // A host that is stopped costs nothing while its GPU has work queued.
    let at_stake =
        account.percent_of(|part| if rank.is_on_gpu() { part.is_idle() } else { !part.is_communication() });
    let percent = at_stake.min(cpu.periods_percent);
    (percent >= 8.0).then_some((Evidence::CpuThrottled(cpu), percent))
}

fn throttled_gpu(rank: &Rank<'_>) -> Option<(Evidence, Option<f64>)> {
    let health = rank.context.gpu_health.as_ref().filter(|health| health.is_troubled())?;
    let clocks = health.min_sm_clock_mhz.zip(health.max_sm_clock_mhz).filter(|(low, high)| low < high);
    let slowdown =
        clocks.map(|(low, high)| f64::from(high - low) / f64::from(high) * health.throttled_percent / 100.0);
    Some((
        Evidence::GpuThrottled(health.clone()),
        slowdown.map(|slowdown| slowdown * rank.percent(Part::Compute)),
    ))
}

fn incomplete_record(rank: &Rank<'_>) -> Option<(Evidence, Option<f64>)> {
    let (record, percent) = (&rank.digest.record, rank.percent(Part::Unrecorded));
    let unknown =
        (record.unknown_events > 0).then(|| (record.unknown_events, record.unknown_category.clone()));
    let is_incomplete = record.damaged > 0 || unknown.is_some() || percent >= CAVEAT;
    let evidence =
        Evidence::IncompleteRecord { damaged: record.damaged, lost_kernels: record.lost_kernels, unknown };
    is_incomplete.then_some((evidence, (percent >= 0.5).then_some(percent)))
}
