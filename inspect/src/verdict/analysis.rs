//! Makes the report on the digests of an inspection.

use std::collections::{BTreeMap, HashSet};

use gputrace_analysis::render::{capitalized, time};
use gputrace_analysis::statistics::{median, rounded};
use gputrace_analysis::{FindingKind, Role};
use itertools::Itertools;

use super::absence::Absence;
use super::blame::Blame;
use super::jobs::{self, Job};
use super::rank::Rank;
use super::words::{Statement, at, duration, finding, names};
use super::{caveats, costs, motion, stall_wording, straggler_wording, stragglers};
use crate::digest::node::Digest;
use crate::frame::Frame;
use crate::inspection::Process;
use crate::report::{Highlight, Motion, ProfileStack, Report, StackGroup};

const MAX_GROUPS: usize = 32;
const MAX_FINDINGS: usize = 16;
const MAX_SUSPECTS: usize = 16;

pub fn analyze(digests: &[Digest]) -> Report {
    let jobs = jobs::split(digests.iter().flat_map(Rank::all_of).collect());
    let mut reports = jobs.iter().map(|job| (job, of_job(job))).sorted_by_key(|(job, report)| {
        let problems = report.findings.iter().filter(|finding| !finding.kind.is_caveat()).count();
        (report.motion, report.stragglers.is_empty(), problems == 0, std::cmp::Reverse(job.ranks.len()))
    });
    let Some((job, mut report)) = reports.next() else {
        let verdict = "No process could be read.".to_owned();
        return Report { headline: verdict.clone(), verdict, ..Report::default() };
    };
    if jobs.len() > 1 {
        let others =
            reports.flat_map(|(_, other)| other.findings).filter(|finding| !finding.kind.is_caveat());
        report.findings.extend(others.take(MAX_FINDINGS));
        let pods = job.ranks.iter().map(|rank| &rank.process.pod).find(|pod| !pod.is_empty());
        let which =
            pods.map_or_else(|| format!("pid {}", job.ranks[0].process.pid), |pod| format!("the pod {pod}"));
        let evidence = format!(
            "The processes belong to {} jobs. The verdict is on the one that fares worst, which has {which}.",
            jobs.len()
        );
        report.findings.push(finding(
            FindingKind::SeparateJobs,
            "Several jobs were inspected",
            evidence,
            "Inspect one job at a time.",
        ));
        report.findings.sort_by_key(|finding| finding.kind.is_caveat());
    }
    let all = || jobs.iter().flat_map(|job| &job.ranks);
    Report {
        ranks: all().count(),
        nodes: all().map(|rank| &rank.process.node).unique().count(),
        seconds: rounded(all().map(|rank| rank.seconds).fold(0.0, f64::max)),
        profile: profile(digests),
        ..report
    }
}

fn of_job(job: &Job<'_>) -> Report {
    let (ranks, absence) = (&job.ranks[..], Absence::of(job));
    let step = median(ranks.iter().filter_map(|rank| rank.rhythm()?.step_seconds));
    let mut report = Report {
        step_us: step.map(|step| (step * 1e6).round()),
        time: costs::time_shares(ranks),
        ..Report::default()
    };
    let stall = motion::stall(ranks, &absence);
    let (statement, named) = if let Some(stall) = &stall {
        let (mut statement, hang) = stall_wording::word(stall, ranks, &absence);
        statement.findings.extend(costs::memory(ranks));
        (report.motion, report.hang) = (stall.motion, hang);
        (statement, stall.blame.ranks())
    } else {
        report.motion = Motion::Moving;
        of_moving_job(ranks, step, absence.gone.is_empty() && absence.unseen.is_empty(), &mut report)
    };
    let is_absence_blamed = stall.is_some_and(|stall| matches!(stall.blame, Blame::Absent(_)));
    let Statement { verdict, headline, details, mut findings } = statement;
    findings.extend(caveats::caveats(ranks, &absence, is_absence_blamed));
    Report {
        verdict,
        headline,
        details,
        findings,
        groups: groups(ranks, &named),
        highlights: highlights(ranks, &named),
        ..report
    }
}

/// The first of the named ranks, and after each one of the others. With none named, it gives the first rank.
fn highlights(ranks: &[Rank<'_>], named: &[Rank<'_>]) -> Vec<Highlight> {
    let highlight = |rank: &Rank<'_>, role| {
        let Process { node, pod, pid, rank, .. } = rank.process.clone();
        Highlight { role, rank, node, pod, pid }
    };
    let ids: HashSet<_> = named.iter().map(|rank| rank.id()).collect();
    let peers =
        ranks.iter().filter(|rank| !ids.contains(&rank.id())).take(named.len().clamp(1, MAX_SUSPECTS));
    let suspects = named.iter().take(MAX_SUSPECTS).map(|rank| highlight(rank, Role::Suspect));
    suspects.interleave(peers.map(|rank| highlight(rank, Role::Peer))).collect()
}

/// Also gives the ranks that it names.
fn of_moving_job<'a>(
    ranks: &[Rank<'a>],
    step: Option<f64>,
    is_whole: bool,
    report: &mut Report,
) -> (Statement, Vec<Rank<'a>>) {
    let (comparison, costs) = (stragglers::compare(ranks, step), costs::findings(ranks));
    if !comparison.slow.is_empty() {
        let (mut statement, stragglers) = straggler_wording::word(&comparison.slow, ranks, step);
        report.needs_trace = stragglers[0].location.is_empty();
        report.stragglers = stragglers;
        statement.findings.extend(costs);
        return (statement, comparison.slow.iter().map(|slow| slow.rank).collect());
    }
    let silence = ranks
        .iter()
        .map(|rank| rank.progress.as_ref().map(|progress| progress.silent_seconds))
        .reduce(|a, b| Some(a?.min(b?)))
        .flatten();
    let pace = match (step, silence) {
        (Some(step), Some(silence)) if silence > 2.0 * step + 1.0 => {
            format!("The job runs, but has recorded no collective for {}", duration(silence))
        }
        (Some(step), _) => format!("The job moves, with a step of {}", time(step * 1e6)),
        (None, _) => "The job moves".to_owned(),
    };
    let alike = match (ranks.len(), comparison.is_conclusive && is_whole) {
        (1, _) => "",
        (_, true) => " No rank's Python code holds the others up.",
        (_, false) => " No rank stands out, though a small delay would not show.",
    };
    let mostly = report.time.first().filter(|most| !most.location.is_empty());
    let mostly = mostly.map(|most| {
        format!(
            " The largest share of the time, {:.0}%, is spent {}{}.",
            most.percent,
            most.activity.words(),
            at(&most.location)
        )
    });
    report.needs_trace = costs.is_empty();
    let (headline, verdict) = match costs.first() {
        Some(first) => {
            (format!("{pace}. {}.", first.title), format!("{pace}. {}. {}", first.title, first.evidence))
        }
        None => (format!("{pace}.{alike}"), format!("{pace}.{alike}{}", mostly.unwrap_or_default())),
    };
    let details = costs.first().map(|first| first.evidence.clone()).into_iter().collect();
    (Statement { verdict, headline, details, findings: costs }, Vec::new())
}

fn groups(ranks: &[Rank<'_>], named: &[Rank<'_>]) -> Vec<StackGroup> {
    let named: HashSet<_> = named.iter().map(|rank| rank.id()).collect();
    let alike = ranks
        .iter()
        .copied()
        .into_group_map_by(|rank| (!named.contains(&rank.id()), rank.usual().activity, rank.usual_stack()));
    let in_order = alike.into_iter().sorted_by_key(|(key, ranks)| {
        (key.0, std::cmp::Reverse(ranks.len()), ranks[0].number(), ranks[0].process.pid)
    });
    let group = |((_, activity, stack), ranks): ((_, _, Vec<&Frame>), Vec<Rank<'_>>)| StackGroup {
        who: capitalized(&names(&ranks)),
        count: ranks.len(),
        activity,
        location: crate::digest::places::location(&stack),
        stack: stack.into_iter().cloned().collect(),
    };
    in_order.take(MAX_GROUPS).map(group).collect()
}

fn profile(digests: &[Digest]) -> Vec<ProfileStack> {
    let mut merged = BTreeMap::<_, u64>::new();
    for digest in digests {
        for (&stack, &samples) in &digest.profile {
            let all = merged.entry(digest.stack(stack)).or_default();
            *all = all.saturating_add(samples);
        }
    }
    merged
        .into_iter()
        .map(|(stack, samples)| ProfileStack { stack: stack.into_iter().cloned().collect(), samples })
        .collect()
}
