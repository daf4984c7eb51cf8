//! A report in one line.

use crate::digest::Activity;
use crate::digest::ActivityKind::DataLoader;
use crate::render::units::{activity, capitalized, clipped, time};
use crate::report::{Finding, FindingKind, Report, Straggler};

const MAX_BYTES: usize = 240;

pub(super) fn verdict(report: &Report) -> String {
    let finding = |kind| report.findings.iter().find(|finding| finding.kind == kind);
    let qualifier = match finding(FindingKind::NoWholeStep) {
        Some(_) => " (no whole step was traced; try iterations)",
        None => "",
    };
    let jobs =
        if report.jobs.len() > 1 { format!("{} separate jobs. ", report.jobs.len()) } else { String::new() };
    let line = match (finding(FindingKind::NothingRecorded), report.stragglers.first()) {
        (Some(quiet), _) => {
            format!("{} recorded nothing: idle, between steps or stuck", subject(&quiet.subjects()))
        }
        (None, Some(worst)) => straggler(worst, report.stragglers.len()),
        (None, None) if report.jobs.iter().all(|job| job.traces == 0) => "Nothing was recorded".into(),
        (None, None) => without_straggler(report, finding(FindingKind::CannotCompare).is_some()),
    };
    clipped(&format!("{jobs}{line}"), MAX_BYTES - qualifier.len()) + qualifier
}

/// A file's or a pod's name keeps its case.
fn subject(name: &str) -> String {
    if name.starts_with("rank ") || name.starts_with("ranks ") { capitalized(name) } else { name.into() }
}

fn straggler(worst: &Straggler, count: usize) -> String {
    let node = worst.node.as_ref().map(|node| format!(" on {}", clipped(node, 48))).unwrap_or_default();
    let role = match (count, worst.tentative) {
        (1, false) => "is the straggler".to_owned(),
        (1, true) => "is the likely straggler".to_owned(),
        (_, false) => format!("is the worst of {count} stragglers"),
        (_, true) => format!("is the worst of {count} likely stragglers"),
    };
    let delay = match worst.delay_per_step_us {
        Some(delay) => format!("{} a step", time(delay)),
        None => format!("{:.0}% of the time", worst.delay_percent),
    };
    let cause = worst.activity.as_ref().map(|cause| {
        let name = if cause.kind == DataLoader { String::new() } else { clipped(&cause.name, 40) };
        format!(" while it is {}", activity(&Activity { name, ..*cause }))
    });
    let gpu = if worst.gpu.is_some() { "; its GPU was throttled or hot" } else { "" };
    format!(
        "{}{node} {role}: the others wait {delay}{}{gpu}",
        subject(&clipped(&worst.name, 64)),
        cause.unwrap_or_default()
    )
}

fn without_straggler(report: &Report, cannot_compare: bool) -> String {
    let mut parts = Vec::new();
    if let [job] = &report.jobs[..] {
        parts.extend(job.idle_percent.map(|idle| format!("GPU idle {idle:.1}%")));
    }
    let describe = |finding: &Finding| {
        let (first, rest) = finding.title.split_at(1);
        first.to_lowercase() + rest
    };
    parts.extend(report.findings.iter().find(|finding| !finding.kind.is_caveat()).map(describe));
    let is_partial = report.findings.iter().any(|finding| finding.kind == FindingKind::PartialComparison);
    if cannot_compare {
        parts.push("too little to tell whether there is a straggler".into());
    } else if report.jobs.iter().any(|job| job.compared) {
        parts.insert(
            0,
            if is_partial { "no straggler in the part that was compared" } else { "no straggler" }.into(),
        );
    }
    if parts.is_empty() { "Nothing stands out".into() } else { capitalized(&parts.join("; ")) }
}
