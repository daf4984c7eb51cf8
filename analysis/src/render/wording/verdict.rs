//! A report in one line.

use itertools::Itertools;

use super::findings::Worded;
use crate::render::units::capitalized;
use crate::report::{FindingKind, Job};
use crate::text::clipped;

const MAX_BYTES: usize = 240;
/// Beside a finding, a caveat on the records is named only from this share of the time.
const LARGE_CAVEAT: f64 = 10.0;

/// Takes the findings in their order.
pub(crate) fn verdict(all: &[Worded], jobs: &[Job]) -> String {
    use FindingKind::{
        CannotCompare, IncompleteRecord, NoWholeStep, PartialComparison, PeriodicStall, PipelineImbalance,
        ProfilerOverhead, RotatingStraggler, SingleStall, Straggler, WarmUp,
    };
    let first_of = |kinds: &[FindingKind]| all.iter().find(|worded| kinds.contains(&worded.finding.kind));
    let lead = all.first().filter(|worded| !worded.finding.kind.is_caveat());
    let prefix = if jobs.len() > 1 { format!("{} separate jobs. ", jobs.len()) } else { String::new() };
    if let Some(grave) = lead.filter(|lead| lead.finding.kind.is_grave()) {
        return clipped(&format!("{prefix}{}", grave.headline), MAX_BYTES);
    }
    if jobs.iter().all(|job| job.traces == 0) {
        return format!("{prefix}Nothing was recorded");
    }

    let late = first_of(&[Straggler, PeriodicStall, PipelineImbalance, RotatingStraggler]);
    let on_stragglers = match (late, first_of(&[SingleStall, CannotCompare, PartialComparison])) {
        (Some(late), _) if lead.is_some_and(|lead| std::ptr::eq(lead, late)) => None,
        (Some(late), _) if late.finding.kind == RotatingStraggler => {
            Some("ranks also take turns at being late".into())
        }
        (Some(late), _) => {
            let percent = late.finding.percent.unwrap_or(0.0);
            Some(format!("the others also wait {percent:.0}% of the time for {}", late.finding.subjects()))
        }
        (None, Some(doubt)) => Some(doubt.headline.clone()),
        (None, None) => jobs.iter().any(|job| job.compared).then(|| "no straggler".to_owned()),
    };
    let mut clauses = lead.map(|lead| lead.headline.clone()).into_iter().collect_vec();
    clauses.extend(on_stragglers.map(|clause| if lead.is_some() { clause } else { capitalized(&clause) }));
    let on_records = first_of(&[IncompleteRecord, WarmUp, ProfilerOverhead]).filter(|caveat| {
        lead.is_none() || caveat.finding.percent.is_some_and(|percent| percent >= LARGE_CAVEAT)
    });
    // Idle time that is the profiler's, or only a lack of records, says nothing of the job.
    let idle = jobs
        .iter()
        .exactly_one()
        .ok()
        .and_then(|job| job.idle_percent)
        .filter(|_| lead.is_none() && on_records.is_none());
    if clauses.is_empty() {
        clauses
            .push(if on_records.is_some() { "Nothing else stands out" } else { "Nothing stands out" }.into());
    }
    clauses.extend(idle.map(|idle| format!("GPU idle {idle:.1}%")));

    let is_larger = |caveat: &&Worded| lead.is_none_or(|lead| caveat.finding.percent > lead.finding.percent);
    let (before, after) = (on_records.filter(is_larger), on_records.filter(|caveat| !is_larger(caveat)));
    let before = before.map(|caveat| format!("{}. ", capitalized(&caveat.headline))).unwrap_or_default();
    let after = after.into_iter().chain(first_of(&[NoWholeStep])).map(|caveat| &caveat.headline).join("; ");
    let after = if after.is_empty() { after } else { format!(" ({})", clipped(&after, 100)) };
    clipped(&format!("{prefix}{before}{}", clauses.join("; ")), MAX_BYTES - after.len()) + &after
}
