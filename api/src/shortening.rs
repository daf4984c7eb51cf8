//! From an analysis to the part of it that fits a status.

use gputrace_analysis::Report;
use gputrace_protocol::clip;

use crate::summary::{Finding, Straggler, Summary};

pub const MAX_STRAGGLERS: usize = 8;
const MAX_FINDINGS: usize = 12;
const MAX_TEXT_BYTES: usize = 500;

/// Cuts a text down to what a summary has room for.
pub fn text(text: &str) -> String {
    clip(text, MAX_TEXT_BYTES)
}

/// The first findings, as a summary has them.
pub fn findings(all: &[gputrace_analysis::Finding]) -> Vec<Finding> {
    let finding = |found: &gputrace_analysis::Finding| Finding {
        kind: found.kind.name(),
        title: text(&found.title),
        concerns: text(&found.subjects()),
        evidence: text(&gputrace_analysis::render::evidence(found)),
        next_step: text(&found.next_step),
        location: text(found.location.as_deref().unwrap_or_default()),
    };
    all.iter().take(MAX_FINDINGS).map(finding).collect()
}

impl Summary {
    /// Cuts a report down to what a status has room for.
    pub fn of_traces(report: &Report) -> Self {
        // Figures of separate jobs do not add up.
        let job = if let [job] = &report.jobs[..] { job.clone() } else { gputrace_analysis::Job::default() };
        let straggler = |found: &gputrace_analysis::Straggler| Straggler {
            rank: found.rank,
            pod: found.pod.clone().unwrap_or_default(),
            node: found.node.clone().unwrap_or_default(),
            delay_us: found.delay_us,
            delay_percent: found.delay_percent,
            delay_per_step_us: found.delay_per_step_us,
            cause: text(&found.gpu.iter().fold(found.cause.clone(), |cause, gpu| format!("{cause} {gpu}"))),
            location: text(found.location.as_deref().unwrap_or_default()),
        };
        Self {
            verdict: text(&report.verdict),
            traces: report.jobs.iter().map(|job| job.traces).sum::<usize>().try_into().unwrap_or_default(),
            idle_percent: job.idle_percent,
            compute_percent: job.compute_percent,
            communication_percent: job.communication_percent,
            overlap_percent: job.overlap_percent,
            step_us: job.step_us,
            hang: None,
            stragglers: report.stragglers.iter().take(MAX_STRAGGLERS).map(straggler).collect(),
            findings: findings(&report.findings),
        }
    }
}
