//! What the status says of the length that is recorded, and of why that was chosen.

use std::time::Duration;

use gputrace_analysis::render::counted;
use gputrace_protocol::headroom::spoken;
use gputrace_protocol::pace::spoken_step;
use gputrace_protocol::plan::{Extent, default_duration, watched_step};

use super::moment::Moment;
use crate::request::plan::Findings;

/// Gives `status.length` and `status.lengthReason`. Both are empty for a request that is refused.
pub fn describe(moment: &Moment<'_>, findings: &Findings, extent: Extent) -> (String, String) {
    let spec = moment.spec();
    match (extent, spec.iterations) {
        (_, Some(steps)) => (counted(steps as usize, "step"), String::new()),
        (Extent::Time { duration, .. }, None) if spec.duration.is_some() => (spoken(duration), String::new()),
        (Extent::Time { duration, .. }, None) => (spoken(duration), reason(moment, findings, duration)),
        (Extent::Calls { .. } | Extent::Steps { .. }, None) => Default::default(),
    }
}

fn reason(moment: &Moment<'_>, findings: &Findings, duration: Duration) -> String {
    if !moment.spec().mode.is_trace() {
        return "It is the most for an inspection, which takes longer steps from the flight recorder's history.".to_owned();
    }
    let processes = findings.picks.iter().map(|pick| &pick.process);
    let holds = match watched_step(processes.clone()).filter(|step| !step.is_zero()) {
        Some(step) => {
            let steps = usize::try_from(duration.as_nanos() / step.as_nanos())
                .unwrap_or(usize::MAX)
                .saturating_sub(1);
            format!("It holds about {} of {}", counted(steps, "whole step"), spoken_step(step.as_secs_f64()))
        }
        None => "It is the default for a job whose step is not known".to_owned(),
    };
    match findings.default_duration {
        Some(_) => "It is the default that agent.baseConfig sets.".to_owned(),
        None if duration < default_duration(processes) => {
            format!("{holds}. More would not fit the policy or the job's limits.")
        }
        None => format!("{holds}."),
    }
}
