//! Narrows a job's processes by `ranks`, `podLimit` and `processLimit`.

use std::collections::BTreeSet;

use gputrace_api::{Subject, Target};
use gputrace_protocol::Reason;

use super::pick::Pick;
use crate::target::{Obstacle, Wait, natural_order};

const MAX_LISTED: usize = 12;

#[derive(Debug, Default)]
pub struct Choice {
    /// Lowest ranks first.
    pub picks: Vec<Pick>,
    /// Only those that keep something from the request that it asked for.
    pub obstacles: Vec<Obstacle>,
}

/// Keeps the picks that the target asks for, and the obstacles that still matter then.
pub fn choose(target: &Target, mut picks: Vec<Pick>, mut obstacles: Vec<Obstacle>) -> Choice {
    picks.sort_by(|Pick { process: a, .. }, Pick { process: b, .. }| {
        ((a.rank.is_none(), a.rank, a.unsure).cmp(&(b.rank.is_none(), b.rank, b.unsure)))
            .then_with(|| natural_order(&a.pod, &b.pod))
            .then_with(|| a.pid.cmp(&b.pid))
    });

    // In a job of many pods, a container or a pid need not be in each.
    let narrows = target.container.is_some() || !target.pids.is_empty() || target.job_id.is_some();
    let is_broad = match target.subject() {
        Some(Subject::Workload(_) | Subject::Selector(_)) => narrows,
        subject => matches!(subject, Some(Subject::Accelerator(_))),
    };
    if is_broad && !picks.is_empty() {
        let is_mismatch = |reason| matches!(reason, Reason::ContainerNotFound | Reason::NoProcessMatched);
        obstacles.retain(|obstacle| obstacle.wait != Wait::Never || !is_mismatch(obstacle.missing.reason));
    }
    if !target.ranks.is_empty() {
        by_rank(&target.ranks.iter().copied().collect(), &mut picks, &mut obstacles);
    }

    let mut pods = BTreeSet::new();
    let pod_limit = target.pod_limit.unwrap_or(usize::MAX);
    picks.retain(|Pick { process, .. }| {
        pods.contains(&process.pod) || (pods.len() < pod_limit && pods.insert(process.pod.clone()))
    });
    let process_limit = target.process_limit.unwrap_or(usize::MAX);
    picks.truncate(process_limit);

    // Once a limit is reached, only a pod that may yet bring a lower rank matters.
    let are_lowest = picks.iter().zip(0..).all(|(pick, rank)| pick.process.rank == Some(rank));
    let may_bring_lower = |obstacle: &Obstacle| obstacle.wait == Wait::Briefly && !are_lowest;
    if picks.len() == process_limit {
        obstacles.retain(may_bring_lower);
    } else if pods.len() == pod_limit {
        obstacles.retain(|obstacle| pods.contains(&obstacle.missing.pod) || may_bring_lower(obstacle));
    }
    Choice { picks, obstacles }
}

fn by_rank(wanted: &BTreeSet<i32>, picks: &mut Vec<Pick>, obstacles: &mut Vec<Obstacle>) {
    let known: BTreeSet<_> = picks.iter().filter_map(|pick| pick.process.rank).collect();
    let absent: Vec<_> = wanted.difference(&known).collect();
    let unranked: Vec<_> = picks
        .iter()
        .filter(|pick| pick.process.rank.is_none() && (!pick.process.unsure || known.is_empty()))
        .collect();
    if absent.is_empty() {
        obstacles.clear();
    } else if !unranked.is_empty() {
        let candidates =
            unranked.iter().map(|Pick { process, .. }| format!("pid {} in pod {}", process.pid, process.pod));
        let cause =
            format!("The ranks of these workers cannot be read from their environment: {}", list(candidates));
        obstacles.insert(0, Obstacle::of_target(Reason::RankUnknown.because(cause), Wait::Never));
    } else if obstacles.is_empty() {
        let cause = format!(
            "No worker has rank {}. Those that were found have {}",
            list(absent.iter()),
            list(known.iter())
        );
        obstacles.push(Obstacle::of_target(Reason::NoProcessMatched.because(cause), Wait::Never));
    }
    picks.retain(|pick| pick.process.rank.is_some_and(|rank| wanted.contains(&rank)));
}

fn list(items: impl ExactSizeIterator<Item = impl ToString>) -> String {
    let more = items.len().saturating_sub(MAX_LISTED);
    let text = items.take(MAX_LISTED).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    if more == 0 { text } else { format!("{text} and {more} more") }
}

#[cfg(test)]
mod tests {
    use gputrace_api::Workload;
    use gputrace_protocol::Candidate;

    use super::*;

    fn pick(pod: &str, pid: i32, rank: Option<i32>) -> Pick {
        Pick { node: pod.into(), process: Candidate { pod: pod.into(), pid, rank, ..Candidate::default() } }
    }

    /// The pod that sorts first has the higher ranks.
    fn job() -> Vec<Pick> {
        vec![pick("a", 12, Some(2)), pick("a", 13, Some(3)), pick("b", 11, Some(1)), pick("b", 10, Some(0))]
    }

    fn target() -> Target {
        Target { workload: Some(Workload::default()), ..Target::default() }
    }

    fn obstacle(reason: Reason, wait: Wait) -> Vec<Obstacle> {
        vec![Obstacle::new("c", "", reason.because("It is so"), wait)]
    }

    fn outcome(target: &Target, picks: Vec<Pick>, obstacles: Vec<Obstacle>) -> (Vec<i32>, Vec<Reason>) {
        let Choice { picks, obstacles } = choose(target, picks, obstacles);
        (
            picks.iter().map(|pick| pick.process.pid).collect(),
            obstacles.iter().map(|o| o.missing.reason).collect(),
        )
    }

    #[test]
    fn limits_hold_across_the_job_lowest_ranks_first() {
        assert_eq!(outcome(&Target { process_limit: Some(3), ..target() }, job(), vec![]).0, [10, 11, 12]);
        assert_eq!(outcome(&Target { pod_limit: Some(1), ..target() }, job(), vec![]).0, [10, 11]);
        let unranked = vec![pick("w-10", 1, None), pick("w-2", 2, None)];
        assert_eq!(outcome(&Target { pod_limit: Some(1), ..target() }, unranked, vec![]).0, [2]);
    }

    #[test]
    fn a_pod_beyond_the_limit_is_missed_only_if_it_may_hold_a_lower_rank() {
        let (two, starting) =
            (Target { process_limit: Some(2), ..target() }, obstacle(Reason::PodNotRunning, Wait::Briefly));
        assert_eq!(outcome(&two, job(), starting.clone()).1, []);
        assert_eq!(outcome(&two, job()[..2].to_vec(), starting.clone()).1, [Reason::PodNotRunning]);
        assert_eq!(outcome(&target(), job(), starting).1, [Reason::PodNotRunning]);
    }

    #[test]
    fn ranks_are_found_missed_or_unknown() {
        let ranks = |ranks: &[i32]| Target { ranks: ranks.to_vec(), ..target() };
        assert_eq!(
            outcome(&ranks(&[3, 0]), job(), obstacle(Reason::NoAgent, Wait::Briefly)),
            (vec![10, 13], vec![])
        );
        assert_eq!(outcome(&ranks(&[0, 9]), job(), vec![]), (vec![10], vec![Reason::NoProcessMatched]));
        assert_eq!(
            outcome(&ranks(&[9]), job(), obstacle(Reason::NoAgent, Wait::Never)),
            (vec![], vec![Reason::NoAgent])
        );

        let ray = choose(&ranks(&[0]), vec![pick("w", 7, None)], vec![]);
        let missing = &ray.obstacles[0].missing;
        assert!(ray.picks.is_empty() && missing.reason == Reason::RankUnknown);
        assert!(missing.message.contains("pid 7 in pod w") && missing.message.contains("target.pids"));
    }

    #[test]
    fn a_container_need_not_be_in_every_pod() {
        let (narrow, other) = (
            Target { container: Some("main".into()), ..target() },
            obstacle(Reason::ContainerNotFound, Wait::Never),
        );
        assert_eq!(outcome(&narrow, job(), other.clone()).1, []);
        assert_eq!(outcome(&narrow, vec![], other).1, [Reason::ContainerNotFound]);
    }
}
