//! The orders of an inspection.

use std::time::Duration;

use gputrace_api::{Length, Subject, Target};
use gputrace_protocol::plan::Extent;
use gputrace_protocol::{InspectionTerms, Order, Reach, Reason};

use super::moment::Moment;
use crate::request::plan::Findings;
use crate::target::Obstacle;

fn duration(moment: &Moment<'_>) -> Duration {
    let asked = match moment.spec().length() {
        Length::Time { duration, .. } => duration,
        Length::Steps(_) => Duration::ZERO,
    };
    asked.min(moment.facts.policy.max_duration.into())
}

pub fn extent(moment: &Moment<'_>) -> Extent {
    Extent::Time { duration: duration(moment), warmup: Duration::ZERO }
}

/// Each node begins at once. Ranks are compared by the numbers of their collectives, and need no common start.
pub fn orders(moment: &Moment<'_>, findings: &Findings, empty: &Order) -> Vec<(String, Order)> {
    let terms = InspectionTerms {
        duration: duration(moment),
        may_end_early: moment.spec().duration.is_none(),
        reach: reach(&moment.spec().target, &findings.obstacles),
        processes: findings.picks.len(),
        clock_ahead_us: 0,
    };
    let order = |(node, processes): (String, _)| {
        let clock_ahead_us = findings.clocks.ahead_of_most(&node).as_micros().try_into().unwrap_or(0);
        let deadline = findings.clocks.to_node(&node, empty.deadline);
        (
            node,
            Order {
                processes,
                inspection: Some(InspectionTerms { clock_ahead_us, ..terms }),
                deadline,
                ..empty.clone()
            },
        )
    };
    findings.processes_by_node(&findings.picks.iter().collect::<Vec<_>>()).into_iter().map(order).collect()
}

fn reach(target: &Target, obstacles: &[Obstacle]) -> Reach {
    let Target { container, pids, ranks, job_id, process_limit, pod_limit, accelerator_type, .. } = target;
    // With any other obstacle, a pod may have ranks that nobody could look for.
    let has_no_rank = |obstacle: &Obstacle| {
        matches!(obstacle.missing.reason, Reason::PodNotRunning | Reason::NoProcessMatched)
    };
    if container.is_some()
        || !pids.is_empty()
        || !ranks.is_empty()
        || job_id.is_some()
        || process_limit.is_some()
    {
        Reach::Processes
    } else if matches!(target.subject(), Some(Subject::Workload(_)))
        && pod_limit.is_none()
        && accelerator_type.is_none()
        && obstacles.iter().all(has_no_rank)
    {
        Reach::Job
    } else {
        Reach::Pods
    }
}
