//! Makes the report on a set of traces: `job` finds the evidence, and `render` words it.

use std::path::Path;

use itertools::Itertools;

use crate::digest::account::Account;
use crate::digest::upgrade::upgraded;
use crate::evidence::{Evidence, Observation};
use crate::job::rank::recorded_and_silent;
use crate::job::review::review;
use crate::job::split;
use crate::means::{self, NameList};
use crate::member::Member;
use crate::render::wording::findings::{Worded, word, word_stragglers};
use crate::render::wording::setting::{Setting, Subject};
use crate::render::wording::values;
use crate::render::wording::verdict::verdict;
use crate::report::{Finding, Report, TraceReport};
use crate::text::{clipped, printable};

const MAX_STRAGGLERS: usize = 16;
const MAX_LISTED_EMPTY: usize = 16;

pub fn analyze(members: &[Member<'_>]) -> Report {
    let upgraded_digests = members.iter().map(|member| member.digest.and_then(upgraded)).collect_vec();
    let members = members
        .iter()
        .zip(&upgraded_digests)
        .map(|(member, digest)| Member { digest: digest.as_deref().or(member.digest), ..*member });
    let members = members.collect_vec();
    let jobs = split::jobs(&members);
    let subjects = members.iter().zip(names(&members, jobs.len() > 1)).map(|(member, name)| Subject {
        file: member.file,
        rank: member.rank(),
        name,
        node: member.node().map(printable),
        pod: member.context.pod.as_deref().map(printable),
    });
    let subjects = subjects.collect_vec();
    let (mut report, mut results) = (Report::default(), vec![OwnResults::default(); members.len()]);
    let add = |places: &Vec<_>| add_job(&mut report, &mut results, &members, &subjects, places);
    let mut worded = jobs.iter().flat_map(add).collect_vec();
    if jobs.len() > 1 {
        let separate = Observation::of_job(Evidence::SeparateJobs { count: jobs.len() });
        worded.push(word(&separate, &Setting { traces: &subjects, traits: &[] }));
    }
    worded.sort_by(|a, b| by_importance(&a.finding, &b.finding));
    report.stragglers.sort_by(|a, b| b.delay_percent.total_cmp(&a.delay_percent));
    report.verdict = verdict(&worded, &report.jobs);
    report.findings = worded.into_iter().map(|worded| worded.finding).collect();
    let listed = if members.iter().any(is_outline) {
        list_only_detailed(&mut report, &members)
    } else {
        (0..members.len()).collect()
    };
    let of_place =
        |place: usize| trace_report(&members[place], &subjects[place], std::mem::take(&mut results[place]));
    report.traces = listed.into_iter().map(of_place).collect();
    report.notes = values::notes(
        members.iter().filter_map(|member| Some((member.file, &member.digest?.record.unusable[..]))),
    );
    report.top_kernels = means::top(&report.traces, NameList::Kernels);
    report.top_operators = means::top(&report.traces, NameList::Operators);
    report
}

/// What the review of its job says of one member.
#[derive(Clone, Default)]
struct OwnResults {
    job: usize,
    findings: Vec<Finding>,
    accounts: Vec<Account>,
    wait_percent: Option<f64>,
}

fn trace_report(member: &Member<'_>, subject: &Subject<'_>, own: OwnResults) -> TraceReport {
    TraceReport {
        file: subject.file.to_owned(),
        rank: subject.rank,
        name: subject.name.clone(),
        node: subject.node.clone(),
        pod: subject.pod.clone(),
        job: own.job,
        summary: member.digest.map(|digest| digest.summary.clone()).unwrap_or_default(),
        wait_percent: own.wait_percent,
        gpu_health: member.context.gpu_health.clone(),
        cpu_throttling: member.context.cpu_throttling,
        accounts: own.accounts,
        compute: member.digest.map(|digest| digest.compute.clone()).unwrap_or_default(),
        minor_names: member.digest.map(|digest| digest.minor_names.clone()).unwrap_or_default(),
        findings: own.findings,
    }
}

fn is_outline(member: &Member<'_>) -> bool {
    member.digest.is_some_and(|digest| digest.outline.is_some())
}

/// Gives the places of the members to list, and points the report at that list. It lacks the outlines and most
/// members that recorded nothing, unless the report names them.
fn list_only_detailed(report: &mut Report, members: &[Member<'_>]) -> Vec<usize> {
    let whole = members.iter().positions(|member| member.digest.is_some() && !is_outline(member));
    let empty = members.iter().positions(|member| member.digest.is_none()).take(MAX_LISTED_EMPTY);
    let stragglers = report.stragglers.iter().map(|straggler| straggler.trace);
    let highlights = report.highlights.iter().map(|highlight| highlight.trace);
    let listed =
        whole.chain(empty).chain(stragglers).chain(highlights).sorted_unstable().dedup().collect_vec();
    report.unlisted_traces = members.len() - listed.len();
    let stragglers = report.stragglers.iter_mut().map(|straggler| &mut straggler.trace);
    for trace in stragglers.chain(report.highlights.iter_mut().map(|highlight| &mut highlight.trace)) {
        *trace = listed.partition_point(|place| place < trace);
    }
    listed
}

/// What makes the figures moot comes first, then what costs the most time, and then the caveats.
fn by_importance(a: &Finding, b: &Finding) -> std::cmp::Ordering {
    let tier = |finding: &Finding| (finding.kind.is_caveat(), !finding.kind.is_grave());
    tier(a).cmp(&tier(b)).then(b.percent.unwrap_or(0.0).total_cmp(&a.percent.unwrap_or(0.0)))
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

/// Adds a job's figures and stragglers to the report, and gives its findings.
fn add_job(
    report: &mut Report,
    results: &mut [OwnResults],
    members: &[Member<'_>],
    subjects: &[Subject<'_>],
    places: &[usize],
) -> Vec<Worded> {
    let (ranks, silent) = recorded_and_silent(members, places);
    let review = review(&ranks, &silent);
    report.highlights.extend(review.highlights);
    let traits = ranks
        .iter()
        .flat_map(|rank| rank.digest.record.traits.iter().copied())
        .sorted()
        .dedup()
        .collect_vec();

    let setting = Setting { traces: subjects, traits: &traits };
    for (rank, own) in ranks.iter().zip(review.ranks) {
        let observations = own.observations.iter().filter(|_| !rank.is_outline());
        let findings = observations.map(|found| word(found, &setting).finding.about([].into_iter()));
        let findings = findings.sorted_by(by_importance).collect();
        let trace = &mut results[rank.trace];
        (trace.findings, trace.accounts, trace.wait_percent) = (findings, own.accounts, own.wait_percent);
    }
    for &place in places {
        results[place].job = report.jobs.len();
    }
    report.jobs.push(review.job);

    let stragglers = review.observations.iter().flat_map(|found| word_stragglers(found, &setting));
    let stragglers = stragglers.sorted_by(|a, b| b.delay_percent.total_cmp(&a.delay_percent));
    report.stragglers.extend(stragglers.take(MAX_STRAGGLERS));
    let of_job = |found: &Observation| {
        let mut worded = word(found, &setting);
        // Among several jobs, a finding on a whole job says which.
        if found.traces.is_empty() && members.len() > places.len() {
            worded.finding = worded.finding.about(places.iter().map(|&place| setting.name(place)));
        }
        worded
    };
    review.observations.iter().map(of_job).collect()
}
