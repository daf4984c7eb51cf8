//! Where the time of a job's ranks goes, and what slows all of them alike.

use gputrace_analysis::render::{
    COLLECTOR_ADVICE, CPU_ADVICE, GPU_ADVICE, LOADER_ADVICE, capitalized, cpu_trouble, gpu_trouble,
};
use gputrace_analysis::statistics::{largest, median, rounded};
use gputrace_analysis::{Finding, FindingKind};
use itertools::Itertools;

use super::rank::Rank;
use super::words::{at, concerning, finding, helper, names};
use crate::digest::activity::Activity;
use crate::report::TimeShare;

const MAX_SHARES: usize = 12;
const LOADER_PERCENT: f64 = 15.0;
const COLLECTOR_PERCENT: f64 = 5.0;
const MEMORY_STALL_PERCENT: f64 = 5.0;
const NEAR_LIMIT_PERCENT: f64 = 97.0;
/// A GPU that is this busy hides what its host does meanwhile.
const FED_GPU_PERCENT: f64 = 95.0;

/// The mean share of each place over the ranks, the largest first.
pub fn time_shares(ranks: &[Rank<'_>]) -> Vec<TimeShare> {
    let shares = ranks.iter().flat_map(|rank| {
        let percent =
            |samples| f64::from(samples) * 100.0 / f64::from(rank.samples.max(1)) / ranks.len() as f64;
        rank.digest()
            .places
            .iter()
            .map(move |place| ((&place.location, place.activity), percent(place.samples)))
    });
    let largest_first = shares
        .into_grouping_map()
        .sum()
        .into_iter()
        .sorted_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
    let share = |((location, activity), percent): ((&String, _), _)| TimeShare {
        location: location.clone(),
        activity,
        percent: rounded(percent),
    };
    largest_first.take(MAX_SHARES).map(share).collect()
}

/// What costs a moving job time on its hosts, the costliest first.
pub fn findings(ranks: &[Rank<'_>]) -> Vec<Finding> {
    let loader = (FindingKind::DataLoader, "The ranks wait for their data", LOADER_ADVICE);
    let collector = (
        FindingKind::GarbageCollection,
        "Python's garbage collector takes much of the time",
        COLLECTOR_ADVICE,
    );
    let all = [
        spent(ranks, Activity::Loader, LOADER_PERCENT, loader),
        spent(ranks, Activity::GarbageCollection, COLLECTOR_PERCENT, collector),
        throttled_cpu(ranks),
        memory(ranks),
        throttled_gpu(ranks),
    ];
    all.into_iter()
        .flatten()
        .sorted_by(|a, b| b.percent.unwrap_or(0.0).total_cmp(&a.percent.unwrap_or(0.0)))
        .collect()
}

fn spent(
    ranks: &[Rank<'_>],
    activity: Activity,
    least_percent: f64,
    (kind, title, advice): (FindingKind, &str, &str),
) -> Option<Finding> {
    let costly = |rank: &Rank<'_>| {
        if rank.feeds_its_gpu(FED_GPU_PERCENT) {
            0.0
        } else {
            100.0 * rank.share(|place| place.activity == activity)
        }
    };
    let percent = median(ranks.iter().map(costly)).filter(|&percent| percent >= least_percent)?;
    let (&rank, _) = largest(ranks.iter().map(|rank| (rank, costly(rank))))?;
    let place = rank.digest().places.iter().find(|place| place.activity == activity)?;
    let mostly =
        if place.location.is_empty() { String::new() } else { format!(", mostly{}", at(&place.location)) };
    let own = format!("A typical rank is {} for {percent:.0}% of the time{mostly}.", activity.words());
    let evidence = [Some(own), helper("Its", rank, place)].into_iter().flatten().join(" ");
    Some(concerning(
        Finding { percent: Some(rounded(percent)), ..finding(kind, title, evidence, advice) },
        &[],
        &place.location,
    ))
}

/// A finding on the ranks for which `trouble` gives a share of the time and a sentence.
fn of_some(
    ranks: &[Rank<'_>],
    (kind, title, advice): (FindingKind, &str, &str),
    trouble: impl Fn(Rank<'_>) -> Option<(f64, String)>,
) -> Option<Finding> {
    let troubled = ranks
        .iter()
        .filter_map(|&rank| Some((rank, trouble(rank)?)))
        .sorted_by(|a, b| b.1.0.total_cmp(&a.1.0))
        .collect_vec();
    let (worst, (percent, sentence)) = troubled.first()?;
    let found = finding(kind, title, format!("{}: {sentence}", capitalized(&names(&[*worst]))), advice);
    Some(concerning(
        Finding { percent: Some(*percent), ..found },
        &troubled.iter().map(|one| one.0).collect_vec(),
        "",
    ))
}

fn throttled_cpu(ranks: &[Rank<'_>]) -> Option<Finding> {
    of_some(ranks, (FindingKind::CpuThrottled, "The CPU limit slows the job", CPU_ADVICE), |rank| {
        let cpu = rank
            .surroundings
            .cpu_throttling
            .filter(|cpu| cpu.is_severe() && !rank.feeds_its_gpu(FED_GPU_PERCENT))?;
        Some((cpu.time_percent.min(cpu.periods_percent), cpu_trouble(&cpu)))
    })
}

pub fn memory(ranks: &[Rank<'_>]) -> Option<Finding> {
    let advice = "Raise the container's memory limit, or run fewer loader workers.";
    of_some(ranks, (FindingKind::MemoryPressure, "The container is short of memory", advice), |rank| {
        let memory = rank.surroundings.memory;
        let stalled = memory.stalled_percent.filter(|&percent| percent >= MEMORY_STALL_PERCENT);
        let stalled = stalled.map(|percent| {
            (percent, format!("Its container waited for memory for {percent:.0}% of the time."))
        });
        let full = memory.limit_percent.filter(|&percent| percent >= NEAR_LIMIT_PERCENT);
        stalled
            .or(full.map(|percent| (0.0, format!("Its container uses {percent:.0}% of its memory limit."))))
    })
}

fn throttled_gpu(ranks: &[Rank<'_>]) -> Option<Finding> {
    of_some(ranks, (FindingKind::GpuThrottled, "A GPU is throttled or hot", GPU_ADVICE), |rank| {
        let gpu = rank.surroundings.gpus.iter().find(|gpu| gpu.health.is_troubled())?;
        Some((0.0, gpu_trouble(&gpu.health)))
    })
}
