//! Compares the ranks of one job, and names those that the others wait for.

use itertools::Itertools;

use super::matching::Rank;
use super::waits::{Comparison, MIN_COLLECTIVES, SURE_STEPS, Waits, compare};
use super::{cause, caveats, median, split};
use crate::digest::{Digest, Window};
use crate::findings::gpu_trouble;
use crate::render::units::{counted, share, time};
use crate::report::{Finding, FindingKind, Job, Straggler, TraceReport};

const MAX_STRAGGLERS: usize = 16;

/// The traces of one job that hold work, each with its place in `traces`.
pub(super) type Recorded<'a> = [(usize, &'a Digest)];

/// Fills in what `job` and `traces` say of waiting, and adds the caveats to `findings`.
pub(super) fn find(
    recorded: &Recorded<'_>,
    traces: &mut [TraceReport],
    job: &mut Job,
    findings: &mut Vec<Finding>,
) -> Vec<Straggler> {
    if recorded.len() < 2 {
        let has_peers = |(_, digest): &(usize, &Digest)| {
            digest.world_size.map_or(!digest.groups.is_empty(), |size| size > 1)
        };
        findings.extend(recorded.iter().any(has_peers).then(caveats::too_few_ranks));
        return Vec::new();
    }
    // A process with no collectives, such as a server's front end, must not narrow the window.
    let peers = recorded.iter().filter(|(_, digest)| !digest.groups.is_empty()).copied().collect_vec();
    if peers.len() < 2 {
        findings.push(caveats::too_few_collectives(0));
        return Vec::new();
    }
    let windows = peers.iter().map(|(_, digest)| digest.summary.window).collect_vec();
    let shared = split::shared_window(&windows).unwrap_or_default();
    let covers = |window: Window| (window.start_us..window.end_us()).contains(&shared.start_us);
    let peers = peers.into_iter().filter(|(_, digest)| covers(digest.summary.window)).collect_vec();
    if peers.len() < 2 {
        findings.push(caveats::no_shared_window());
        return Vec::new();
    }
    let skew =
        peers.iter().map(|(_, digest)| shared.start_us - digest.summary.window.start_us).fold(0.0, f64::max);
    (job.shared_window, job.start_skew_us) = (Some(shared), Some(skew));
    findings.extend((skew > shared.duration_us / 4.0).then(|| caveats::start_skew(skew, shared.duration_us)));

    let ranks =
        peers.iter().map(|&(place, digest)| Rank { digest, node: traces[place].node.clone() }).collect_vec();
    let comparison = compare(&ranks, shared);
    job.matched_collectives = comparison.collectives;
    job.steps = whole_steps(&peers, comparison.window);
    job.compared = comparison.waits.iter().any(|waits| waits.collectives >= MIN_COLLECTIVES);
    if !job.compared {
        let most = comparison.waits.iter().map(|waits| waits.collectives).max();
        findings.push(caveats::too_few_collectives(most.unwrap_or(0)));
        return Vec::new();
    }
    for (&(place, _), waits) in peers.iter().zip(&comparison.waits).filter(|(_, waits)| waits.collectives > 0)
    {
        traces[place].wait_percent = Some(share(waits.suffered, comparison.window.duration_us).min(100.0));
    }
    findings.extend(left_out(recorded, &comparison, job));
    let stragglers = judge(&peers, &comparison, traces, job.steps);
    let stall = comparison
        .waits
        .iter()
        .map(|waits| waits.longest_caused)
        .enumerate()
        .max_by(|a, b| a.1.total_cmp(&b.1));
    if let Some((index, length)) =
        stall.filter(|stall| stragglers.is_empty() && stall.1 > comparison.window.duration_us / 4.0)
    {
        findings.push(caveats::single_stall(&traces[peers[index].0].name, length));
    }
    stragglers
}

/// Of a typical rank's whole steps, as many as fit in `window`.
fn whole_steps(peers: &Recorded<'_>, window: Window) -> usize {
    let fitting = |digest: &Digest| {
        let Some(steps) = &digest.summary.steps else { return 0 };
        // A little less than a step counts: ranks that record the same step begin it at different times.
        (1..=steps.count.min(1 << 16))
            .take_while(|&count| (count as f64 - 0.25) * steps.mean_us <= window.duration_us)
            .count()
    };
    let counts = peers.iter().map(|(_, digest)| fitting(digest)).sorted().collect_vec();
    // One rank is enough for the first step, since the rank that began last defines the window.
    counts[counts.len() / 2].max(counts[counts.len() - 1].min(1))
}

fn left_out(recorded: &Recorded<'_>, comparison: &Comparison, job: &Job) -> Option<Finding> {
    let compared = comparison.waits.iter().filter(|waits| waits.collectives > 0).count();
    let mut reasons = Vec::new();
    if let Some(size) = job.world_size.filter(|&size| size as usize > recorded.len()) {
        reasons.push(format!(
            "These are {} of {size} ranks, and may all wait for one that was not traced.",
            recorded.len()
        ));
    }
    if compared < recorded.len() {
        reasons.push(format!(
            "{} shared no collective with the others.",
            counted(recorded.len() - compared, "trace")
        ));
    }
    let truncated = || recorded.iter().flat_map(|(_, digest)| &digest.groups).filter(|group| group.truncated);
    if truncated().any(|group| group.collectives.is_empty()) {
        reasons.push("A rank has so many process groups that the waits in some were not kept.".into());
    }
    if truncated().any(|group| !group.collectives.is_empty()) {
        reasons.push(format!(
            "Of so many collectives, only those of the last {} were kept.",
            time(comparison.window.duration_us)
        ));
    }
    (!reasons.is_empty()).then(|| caveats::partial(&reasons))
}

fn judge(
    peers: &Recorded<'_>,
    comparison: &Comparison,
    traces: &[TraceReport],
    steps: usize,
) -> Vec<Straggler> {
    let on_gpu = peers.iter().all(|(_, digest)| digest.summary.kernel_count > 0);
    let late = comparison.waits.iter().enumerate().filter(|(_, waits)| waits.is_straggler(steps, on_gpu));
    let late = late.sorted_by(|a, b| b.1.net().total_cmp(&a.1.net())).collect_vec();
    let on_time = (0..peers.len()).filter(|index| late.iter().all(|late| late.0 != *index));
    let others = on_time.map(|index| peers[index].1).collect_vec();
    let step = median(peers.iter().filter_map(|(_, digest)| Some(digest.summary.steps.as_ref()?.mean_us)));
    let trouble = |place: usize| traces[place].gpu_health.as_ref().and_then(gpu_trouble);
    // A whole job at its power cap explains no rank's delay.
    let is_rare = peers.iter().filter(|(place, _)| trouble(*place).is_some()).count() * 2 <= peers.len();
    let describe = |&(index, waits): &(usize, &Waits)| {
        let ((place, digest), length) = (peers[index], comparison.window.duration_us);
        let (trace, activity) = (&traces[place], cause::excess(digest, &others, waits.caused));
        Straggler {
            rank: trace.rank,
            name: trace.name.clone(),
            file: trace.file.clone(),
            trace: place,
            node: trace.node.clone(),
            pod: trace.pod.clone(),
            delay_us: waits.caused.round(),
            delay_percent: share(waits.caused, length).min(100.0),
            delay_per_step_us: step
                .filter(|_| steps > 0)
                .map(|step| (waits.caused * (step / length).min(1.0)).round()),
            last_in: waits.last_in,
            collectives: waits.collectives,
            cause: cause::sentence(digest, &others, activity.as_ref(), waits.caused),
            activity,
            gpu: trouble(place).filter(|_| is_rare),
            tentative: steps < SURE_STEPS,
        }
    };
    late.iter().take(MAX_STRAGGLERS).map(describe).collect()
}

pub(super) fn finding(stragglers: &[Straggler]) -> Option<Finding> {
    let worst = stragglers.first()?;
    let node = worst.node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
    let sentences = [
        Some(format!(
            "The others waited {} for {}{node}, or {:.0}% of the compared time. It came last to {} of {}.",
            time(worst.delay_us),
            worst.name,
            worst.delay_percent,
            worst.last_in,
            counted(worst.collectives, "collective"),
        )),
        Some(worst.cause.clone()),
        worst.gpu.clone(),
        worst.tentative.then(|| "With fewer than three whole steps, this may not hold in others.".to_owned()),
    ];
    let title =
        if stragglers.len() > 1 { "Stragglers hold the job back" } else { "A straggler holds the job back" };
    let evidence = sentences.into_iter().flatten().join(" ");
    let finding =
        Finding::new(FindingKind::Straggler, title, evidence, cause::next_step(worst.activity.as_ref()));
    Some(Finding {
        percent: Some(worst.delay_percent),
        ..finding.about(stragglers.iter().map(|late| late.name.as_str()))
    })
}
