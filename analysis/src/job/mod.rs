//! Makes the report on a set of traces, from their digests alone.

mod cause;
mod caveats;
mod matching;
mod split;
mod stragglers;
mod verdict;
mod waits;

use std::path::Path;

use itertools::Itertools;

use crate::digest::{Digest, Summary};
use crate::findings;
use crate::member::Member;
use crate::render::units::{clipped, printable};
use crate::report::{Finding, FindingKind, Job, Report, Straggler, TraceReport};

pub fn analyze(members: &[Member<'_>]) -> Report {
    let jobs = split::jobs(members);
    let traces = members.iter().zip(names(members, jobs.len() > 1)).map(|(member, name)| TraceReport {
        file: member.file.to_owned(),
        rank: member.rank(),
        name,
        node: member.node(),
        pod: member.context.pod.as_deref().map(printable),
        summary: member.digest.map(|digest| digest.summary.clone()).unwrap_or_default(),
        gpu_health: member.context.gpu_health.clone(),
        findings: member
            .recorded()
            .map(|digest| findings::of_trace(digest, member.context))
            .unwrap_or_default(),
        ..TraceReport::default()
    });
    let mut report = Report { traces: traces.collect(), ..Report::default() };
    for places in &jobs {
        add_job(&mut report, members, places);
    }
    if jobs.len() > 1 {
        report.findings.push(caveats::separate_jobs(jobs.len()));
    }
    report.stragglers.sort_by(|a, b| b.delay_percent.total_cmp(&a.delay_percent));
    // What makes the other figures moot comes first, then what costs the most time.
    let tier = |finding: &Finding| match finding.kind {
        kind if kind > FindingKind::NoGpuEvents && !kind.is_caveat() => FindingKind::DataLoader,
        kind => kind,
    };
    report.findings.sort_by(|a, b| tier(a).cmp(&tier(b)).then(cost(b).total_cmp(&cost(a))));
    report.verdict = verdict::verdict(&report);
    report
}

fn cost(finding: &Finding) -> f64 {
    finding.percent.unwrap_or(0.0)
}

/// The shortest names that tell the members apart.
fn names(members: &[Member<'_>], several_jobs: bool) -> Vec<String> {
    let base = |member: &Member<'_>| {
        Path::new(member.file).file_name().map(|name| name.to_string_lossy().into_owned())
    };
    let pods = members.iter().filter_map(|member| member.context.pod.as_ref()).counts();
    let bases = members.iter().filter_map(base).counts();
    let name = |(index, member): (usize, &Member<'_>)| {
        let pod = member.context.pod.as_ref();
        let place = (pod.filter(|pod| pods[pod] == 1).cloned())
            .or(base(member).map(|base| if bases[&base] == 1 { base } else { member.file.to_owned() }))
            .or(pod.map(|pod| format!("a process of {pod}")))
            .unwrap_or_else(|| format!("process {}", index + 1));
        match member.rank() {
            Some(rank) if several_jobs => format!("{place} (rank {rank})"),
            Some(rank) => format!("rank {rank}"),
            None => place,
        }
    };
    members.iter().enumerate().map(|member| clipped(&printable(&name(member)), 256)).collect()
}

fn add_job(report: &mut Report, members: &[Member<'_>], places: &[usize]) {
    let recorded = places.iter().filter_map(|&place| Some((place, members[place].recorded()?))).collect_vec();
    let mut job = figures(&recorded.iter().map(|&(_, digest)| digest).collect_vec());
    let mut findings = Vec::new();
    let stragglers = stragglers::find(&recorded, &mut report.traces, &mut job, &mut findings);
    // More steps would not help, and another caveat says what does.
    let is_cut = recorded
        .iter()
        .flat_map(|(_, digest)| &digest.groups)
        .any(|group| group.truncated && !group.collectives.is_empty());
    if !recorded.is_empty() && job.steps == 0 && !(is_cut && job.step_us.is_some()) {
        let length = median(recorded.iter().map(|(_, digest)| digest.summary.timeline.window.duration_us));
        let compared = job.shared_window.map_or(f64::MAX, |window| window.duration_us);
        findings.push(caveats::no_whole_step(length.unwrap_or(0.0).min(compared)));
    }
    if members.len() > places.len() {
        let names = || places.iter().map(|&place| report.traces[place].name.as_str());
        findings = findings.into_iter().map(|finding| finding.about(names())).collect();
    }
    findings.extend(stragglers::finding(&stragglers));

    // An empty trace with no rank and no GPU is a launcher's, which has nothing to record.
    let is_quiet = |member: &Member<'_>| {
        member.recorded().is_none()
            && (member.digest.is_none() || member.rank().is_some() || member.context.holds_gpu)
    };
    let quiet = places
        .iter()
        .filter(|&&place| is_quiet(&members[place]))
        .map(|&place| report.traces[place].name.as_str());
    let quiet = quiet.collect_vec();
    findings.extend((!quiet.is_empty()).then(|| caveats::nothing_recorded(&quiet, recorded.len())));

    for &place in places {
        let trace = &mut report.traces[place];
        trace.job = report.jobs.len();
        discount_early_start(trace, &job);
    }
    findings.extend(gathered(places.iter().map(|&place| &report.traces[place]), &stragglers));
    report.findings.extend(findings);
    report.stragglers.extend(stragglers);
    report.jobs.push(job);
}

/// A rank that began to record long before another spends that time in a collective, by no fault of the job.
fn discount_early_start(trace: &mut TraceReport, job: &Job) {
    let (Some(shared), timeline) = (job.shared_window, &trace.summary.timeline) else { return };
    let slice = timeline.window.duration_us / timeline.communication.len() as f64;
    let slices = timeline.communication.chars().filter_map(|digit| digit.to_digit(10)).zip(1..);
    let is_early = |end: u32| timeline.window.start_us + slice * f64::from(end) <= shared.start_us;
    let (early, all) = slices.fold((0, 0), |(early, all), (ninths, end)| {
        (early + ninths * u32::from(is_early(end)), all + ninths)
    });
    if early * 4 > all * 3 {
        trace.findings.retain(|finding| finding.kind != FindingKind::CommunicationNotOverlapped);
    }
}

/// One finding of each kind, with the evidence of the trace that it hurts most.
fn gathered<'a>(traces: impl Iterator<Item = &'a TraceReport>, stragglers: &[Straggler]) -> Vec<Finding> {
    let all = traces.flat_map(|trace| trace.findings.iter().map(|finding| (trace.name.as_str(), finding)));
    let all =
        all.sorted_by(|a, b| a.1.kind.cmp(&b.1.kind).then(cost(b.1).total_cmp(&cost(a.1)))).collect_vec();
    let gather = |same: &[(&str, &Finding)]| {
        let (name, worst) = same[0];
        let mut finding = worst.clone().about(same.iter().map(|&(name, _)| name));
        if same.len() > 1 {
            finding.evidence = format!("Worst on {name}: {}", finding.evidence);
        }
        if let (FindingKind::CommunicationNotOverlapped, Some(straggler)) = (finding.kind, stragglers.first())
        {
            finding.next_step = format!(
                "This includes the wait for {}. Deal with that first, and trace again.",
                straggler.name
            );
        }
        finding
    };
    all.chunk_by(|a, b| a.1.kind == b.1.kind).map(gather).collect()
}

fn figures(digests: &[&Digest]) -> Job {
    let mean = |figure: fn(&Summary) -> Option<f64>| {
        mean(digests.iter().filter_map(|digest| figure(&digest.summary)))
    };
    let steps = || digests.iter().filter_map(|digest| digest.summary.steps.as_ref());
    Job {
        traces: digests.len(),
        world_size: digests.iter().find_map(|digest| digest.world_size),
        idle_percent: mean(|summary| summary.idle_percent),
        compute_percent: mean(|summary| summary.compute_percent),
        communication_percent: mean(|summary| summary.communication_percent),
        overlap_percent: mean(|summary| summary.overlap_percent),
        step_us: median(steps().map(|steps| steps.median_us)),
        steps: steps().map(|steps| steps.count).max().unwrap_or(0),
        ..Job::default()
    }
}

/// To two decimals.
pub(crate) fn rounded(value: f64) -> f64 {
    (value * 100.0).round() / 100.0
}

pub(crate) fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then(|| rounded(sum / count))
}

pub(crate) fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let values = values.sorted_unstable_by(f64::total_cmp).collect_vec();
    Some(values.get(values.len() / 2)?.midpoint(values[(values.len() - 1) / 2]))
}
