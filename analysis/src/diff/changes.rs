//! Compares the accounts of two reports.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::result::{Basis, Change, Diff, Lead, Note, PartChange, StepChange};
use crate::digest::account::{Account, Part};
use crate::digest::summary::Summary;
use crate::means::{Mean, Means, NameList};
use crate::render::wording::changes::{NOTHING_TO_COMPARE, note, verdict};
use crate::report::{Finding, FindingKind, Report, TraceReport};
use crate::statistics::{largest, mean, median, rounded, share, total};
use crate::trace::kernel_names::KernelKind;

/// In percent of a step: the least noise that is assumed, and that for a single step, which shows no spread.
const LEAST_NOISE: f64 = 3.0;
const SINGLE_STEP_NOISE: f64 = 10.0;

type Sides<'a> = [Vec<&'a TraceReport>; 2];
type Figure = fn(&Summary) -> Option<f64>;

/// Compares the ranks that both reports have. Reports with longer lists of names give more.
pub fn diff(before: &Report, after: &Report) -> Diff {
    let reports = [before, after];
    let (sides, ranks_differ) = sides(reports);
    if sides.iter().any(Vec::is_empty) {
        return Diff { verdict: NOTHING_TO_COMPARE.into(), ..Diff::default() };
    }
    let has_steps = sides.iter().flatten().all(|trace| trace.summary.steps.is_some());
    let basis = if has_steps { Basis::PerStep } else { Basis::PerCall };
    let (mut new_findings, mut resolved_findings) =
        (findings_only_in(after, before), findings_only_in(before, after));
    if ranks_differ.is_some() {
        // Other ranks give other findings, though nothing changed. A new hang still counts: its stuck rank
        // often records nothing, and that alone makes the ranks differ.
        new_findings.retain(|finding| finding.kind == FindingKind::Hang);
        resolved_findings.clear();
    }
    let mut diff = Diff {
        step: step(&sides, reports).filter(|_| has_steps),
        parts: if has_steps { parts(&sides) } else { Vec::new() },
        locations: locations(&sides, |_| true),
        basis,
        figures: figures(&sides),
        kernels: names(&sides, basis, NameList::Kernels),
        operators: names(&sides, basis, NameList::Operators),
        new_findings,
        resolved_findings,
        ..Diff::default()
    };
    let few_steps =
        sides.iter().flatten().any(|trace| trace.summary.steps.as_ref().is_some_and(|steps| steps.count < 3));
    let notes = ranks_differ.into_iter().chain(moved(reports)).chain(few_steps.then_some(Note::FewSteps));
    let hang = diff.has_new_hang().then_some(Note::Hang);
    let notes = hang.into_iter().chain(notes).chain(caveats(reports)).collect_vec();
    diff.verdict = verdict(&diff, lead(&sides, &diff).as_ref(), &notes);
    diff.notes =
        notes.iter().map(note).chain(reports.iter().flat_map(|report| report.notes.clone())).collect();
    diff
}

fn sides(reports: [&Report; 2]) -> (Sides<'_>, Option<Note>) {
    let mut sides = reports
        .map(|report| report.traces.iter().filter(|trace| trace.summary.event_count > 0).collect_vec());
    let ranks =
        sides.each_ref().map(|traces| traces.iter().filter_map(|trace| trace.rank).collect::<BTreeSet<_>>());
    let (before, after, common) = (sides[0].len(), sides[1].len(), &ranks[0] & &ranks[1]);
    if before == after && (ranks[0] == ranks[1] || ranks.iter().any(BTreeSet::is_empty)) {
        return (sides, None);
    }
    let all = reports.map(|report| report.jobs.iter().map(|job| job.traces).sum::<usize>());
    if !common.is_empty() {
        for side in &mut sides {
            side.retain(|trace| trace.rank.is_some_and(|rank| common.contains(&rank)));
        }
    }
    // Two reports on a large job list different ranks, though both cover them all.
    let is_abridged = reports.iter().any(|report| report.unlisted_traces > 0);
    let [before, after] = if is_abridged { all } else { [before, after] };
    (
        sides,
        (!is_abridged || before != after).then_some(Note::RanksDiffer {
            before,
            after,
            common: common.len(),
        }),
    )
}

fn step(sides: &Sides<'_>, reports: [&Report; 2]) -> Option<StepChange> {
    // The mean step, the variance of that mean, and the number of steps.
    let measure = |side: usize| {
        let steps = || sides[side].iter().filter_map(|trace| trace.summary.steps.as_ref());
        let (mean, count) =
            (mean(steps().map(|steps| steps.mean_us))?, median(steps().map(|steps| steps.count as f64))?);
        // A stall that comes back is part of the job, and no noise.
        let is_explained = !findings_only_in(reports[side], reports[1 - side]).is_empty();
        let has_stalls =
            reports[side].findings.iter().any(|finding| finding.kind == FindingKind::PeriodicStall)
                || is_explained && steps().all(|steps| steps.long_count > 1);
        let deviations = steps().filter_map(|steps| {
            let stated = if has_stalls { steps.typical_deviation_us } else { steps.deviation_us };
            // A digest of version 1 has only the range.
            stated.or((steps.count > 1).then_some((steps.max_us - steps.min_us) / 3.0))
        });
        Some((mean, median(deviations).unwrap_or(0.0).powi(2) / count.max(1.0), count))
    };
    let (before, after) = (measure(0)?, measure(1)?);
    let fewest = before.2.min(after.2);
    // About the 95% bound of Student's t for so few steps.
    let errors = if fewest < 5.0 { 3.5 } else { 2.5 };
    let least = if fewest < 2.0 { SINGLE_STEP_NOISE } else { LEAST_NOISE };
    Some(StepChange {
        before_us: before.0,
        after_us: after.0,
        percent: share(after.0 - before.0, before.0),
        noise_percent: share(errors * (before.1 + after.1).sqrt(), before.0).max(least),
    })
}

fn accounts<'a>(traces: &[&'a TraceReport]) -> impl Iterator<Item = &'a Account> {
    traces.iter().filter_map(|trace| trace.accounts.first())
}

/// For each side, the mean over its ranks of the times that `times` gives, for each step.
fn per_step<'a, K: Ord>(
    sides: &Sides<'a>,
    times: impl Fn(&'a Account) -> Vec<(K, f64)>,
) -> BTreeMap<K, [f64; 2]> {
    let mut means = BTreeMap::<K, [f64; 2]>::new();
    for (side, traces) in sides.iter().enumerate() {
        for account in accounts(traces) {
            for (key, time) in times(account) {
                means.entry(key).or_default()[side] +=
                    account.per_step(time).unwrap_or(0.0) / traces.len() as f64;
            }
        }
    }
    means
}

fn parts(sides: &Sides<'_>) -> Vec<PartChange> {
    // Waiting can be set against waiting only if both sides tell it from transfer.
    let is_split = sides.iter().all(|traces| {
        let sum = |test: fn(Part) -> bool| total(accounts(traces).map(|account| account.percent_of(test)));
        sum(|part| part == Part::Communication) <= sum(Part::is_communication) / 4.0
    });
    let shown = |part: Part| if part.is_communication() && !is_split { Part::Communication } else { part };
    let means =
        per_step(sides, |account| account.parts.iter().map(|(&part, &time)| (shown(part), time)).collect());
    let changes = means.into_iter().map(|(part, [before, after])| PartChange {
        part,
        before_us: rounded(before),
        after_us: rounded(after),
    });
    changes.sorted_by(|a, b| b.growth_us().abs().total_cmp(&a.growth_us().abs())).collect()
}

fn locations(sides: &Sides<'_>, is_wanted: impl Fn(Part) -> bool) -> Vec<Change> {
    let has_places = |traces: &Vec<&TraceReport>| accounts(traces).all(|account| account.step_us.is_some());
    if !sides.iter().all(has_places) {
        return Vec::new();
    }
    let means = per_step(sides, |account| {
        let places = account.places.iter().filter(|place| is_wanted(place.part));
        places.filter_map(|place| Some((place.key()?, place.total_us))).collect()
    });
    let changes = means.into_iter().map(|(name, [before, after])| Change {
        name: name.into(),
        before: rounded(before),
        after: rounded(after),
    });
    changes.sorted_by(|a, b| (b.after - b.before).total_cmp(&(a.after - a.before))).collect()
}

fn figures(sides: &Sides<'_>) -> Vec<Change> {
    let figures: [(&str, Figure); 5] = [
        ("stepUs", |summary| Some(summary.steps.as_ref()?.median_us)),
        ("idlePercent", |summary| summary.idle_percent),
        ("computePercent", |summary| summary.compute_percent),
        ("communicationPercent", |summary| summary.communication_percent),
        ("overlapPercent", |summary| summary.overlap_percent),
    ];
    let change = |(name, figure): (&str, Figure)| {
        let [before, after] = sides.each_ref().map(|traces| {
            let values = traces.iter().filter_map(|trace| figure(&trace.summary));
            if name == "stepUs" { median(values).map(rounded) } else { mean(values) }
        });
        Some(Change { name: name.into(), before: before?, after: after? })
    };
    figures.into_iter().filter_map(change).collect()
}

fn names(sides: &Sides<'_>, basis: Basis, list: NameList) -> Vec<Change> {
    let steps = |trace: &TraceReport| {
        let steps = trace.summary.steps.as_ref().filter(|_| basis == Basis::PerStep);
        steps.map_or(1.0, |steps| {
            // A trace by duration also holds parts of the steps before and after its whole ones.
            let fitting = trace.summary.timeline.window.duration_us / steps.mean_us.max(1.0);
            if steps.source == "ProfilerStep" { steps.count as f64 } else { fitting }.max(1.0)
        })
    };
    let means = sides.each_ref().map(|traces| Means::new(traces, list, steps));
    let change = |(name, &checksum): (&&str, &u32)| {
        let [before, after] = means.each_ref().map(|means| means.of(checksum));
        let time = |mean: Mean| {
            rounded(if basis == Basis::PerStep { mean.time_us } else { mean.time_us / mean.count.max(1e-9) })
        };
        let change = Change { name: (*name).into(), before: time(before), after: time(after) };
        // By calls, a change weighs as much as it is made.
        let calls = if after.count > 0.0 { after.count } else { before.count };
        let growth = (change.after - change.before) * if basis == Basis::PerStep { 1.0 } else { calls };
        let doubt = if growth > 0.0 { before.doubt_us } else { after.doubt_us };
        (growth.abs() > doubt + 1e-6).then_some((growth, change))
    };
    let changes = means[0].names.iter().merge(&means[1].names).dedup().filter_map(change);
    changes.sorted_by(|a, b| b.0.total_cmp(&a.0)).map(|(_, change)| change).collect()
}

fn lead(sides: &Sides<'_>, diff: &Diff) -> Option<Lead> {
    let step = diff.step?;
    let change = if step.is_clear() {
        *diff.parts.iter().find(|change| change.growth_us() * step.percent > 0.0)?
    } else {
        // Idle time can hide a change of the GPU's own work.
        let is_clear = |change: &&PartChange| {
            let least = change.before_us.max(step.before_us / 5.0) * step.noise_percent.max(20.0) / 100.0;
            change.part == Part::Compute && change.growth_us().abs() > least
        };
        *diff.parts.iter().find(is_clear)?
    };
    // More waiting is an effect. Its cause is on the rank that the others wait for.
    let waiting =
        diff.parts.iter().find(|change| change.part == Part::Waiting).map_or(0.0, PartChange::growth_us);
    let after: BTreeMap<_, _> = sides[1].iter().map(|&trace| (&trace.name, trace)).collect();
    let own_changes = sides[0].iter().filter(|_| waiting / change.growth_us() >= 0.5).filter_map(|&before| {
        let alone = [vec![before], vec![*after.get(&before.name)?]];
        let is_cause = |own: &PartChange| !own.part.is_communication() && own.growth_us() / waiting >= 0.5;
        let own = parts(&alone).into_iter().find(is_cause)?;
        Some(((alone, own), own.growth_us().abs()))
    });
    Some(match largest(own_changes) {
        Some(((alone, own), _)) => {
            Lead { change: own, rank: Some(alone[0][0].name.clone()), name: name_in(&alone, own) }
        }
        None => Lead { change, rank: None, name: name_in(sides, change) },
    })
}

/// The kernel, operator or place that holds a third or more of a part's change.
fn name_in(sides: &Sides<'_>, change: PartChange) -> Option<String> {
    let on_gpu = accounts(&sides[1]).any(|account| account.gpu.is_some());
    let mut candidates = match change.part {
        Part::Compute if !on_gpu => names(sides, Basis::PerStep, NameList::Operators),
        Part::Compute | Part::Transfer | Part::Communication => {
            names(sides, Basis::PerStep, NameList::Kernels)
        }
        part => locations(sides, |own| own == part),
    };
    candidates.retain(|name| {
        !on_gpu || KernelKind::of(&name.name).is_communication() == change.part.is_communication()
    });
    let shares =
        candidates.into_iter().map(|name| (name.name, (name.after - name.before) / change.growth_us()));
    largest(shares).filter(|(_, share)| *share >= 1.0 / 3.0).map(|(name, _)| name)
}

fn findings_only_in(report: &Report, other: &Report) -> Vec<Finding> {
    let was_compared = other.jobs.iter().any(|job| job.compared);
    let is_own = |finding: &&Finding| {
        !finding.kind.is_caveat()
            && (was_compared || !finding.kind.is_between_ranks())
            && other.findings.iter().all(|other| other.kind != finding.kind)
    };
    report.findings.iter().filter(is_own).cloned().collect()
}

fn moved([before, after]: [&Report; 2]) -> Option<Note> {
    let (from, to) = (&before.stragglers.first()?.name, &after.stragglers.first()?.name);
    let is_gone = after.stragglers.iter().all(|straggler| straggler.name != *from);
    is_gone.then(|| Note::StragglerMoved { from: from.clone(), to: to.clone() })
}

fn caveats(reports: [&Report; 2]) -> impl Iterator<Item = Note> {
    let bears_on_figures = |finding: &&Finding| {
        matches!(
            finding.kind,
            FindingKind::IncompleteRecord | FindingKind::ProfilerOverhead | FindingKind::WarmUp
        )
    };
    reports.into_iter().zip([false, true]).flat_map(move |(report, is_after)| {
        report
            .findings
            .iter()
            .filter(bears_on_figures)
            .map(move |finding| Note::Caveat { is_after, title: finding.title.clone() })
    })
}
