//! Puts the agents' surveys together into what a request can trace now.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use gputrace_api::{Subject, Target};
use gputrace_protocol::{Candidate, Reason, Sampling, StepMeasurement, Survey, since};
use jiff::Timestamp;
use kube::ResourceExt;

use super::choice::{Choice, choose};
use super::clocks::{Clocks, Exchange};
use super::pick::Pick;
use crate::agents::{Agents, Outage, Replies, Reply};
use crate::target::{Obstacle, Pod, Resolved, Sign, Wait};

/// How long a request waits for an agent that cannot be reached before a trace.
const WAIT_FOR_UNREACHABLE_AGENT: Duration = Duration::from_secs(20);
/// How long it waits for a node's first agent, from a pod's start. On a new node, the pod can come first.
const WAIT_FOR_FIRST_AGENT: Duration = Duration::from_mins(1);
/// A waiting request surveys at least this often, or its claim would run out.
const MAX_SURVEY_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default)]
pub struct Findings {
    /// The processes to trace, lowest ranks first.
    pub picks: Vec<Pick>,
    /// What keeps the request from the rest of its target.
    pub obstacles: Vec<Obstacle>,
    /// The picks have one owner, and are not replicas of a server.
    pub same_owner: bool,
    pub clocks: Clocks,
    /// About how long it takes to call every node once.
    pub round_trip: Duration,
    /// The longest duration that a node's base config sets. Every rank needs the same.
    pub default_duration: Option<Duration>,
    /// The longest warm-up that one sets.
    pub default_warmup: Option<Duration>,
    /// The request's latest measurement of a step, by node.
    pub measurements: BTreeMap<String, StepMeasurement>,
    /// How far the request's samples have come. Absent if a picked process has an agent of release 1, which takes none.
    pub sampling: Option<Sampling>,
    /// The pods that are left out because they only serve the job.
    pub helpers: BTreeSet<String>,
}

impl Findings {
    /// `if_absent` says whether to wait for a node that has no agent.
    pub fn of(
        target: &Target,
        resolved: &Resolved,
        replies: Replies<Survey>,
        if_absent: Wait,
        now: Timestamp,
    ) -> Self {
        let (mut obstacles, mut surveys) = (resolved.obstacles.clone(), BTreeMap::new());
        for (node, reply) in replies {
            match reply {
                Ok(reply) => {
                    let problems = reply.answer.problems.iter();
                    obstacles.extend(problems.map(|problem| {
                        Obstacle::new(
                            &problem.pod,
                            &node,
                            problem.failure.clone(),
                            Wait::briefly_if(problem.passing),
                        )
                    }));
                    surveys.insert(node, reply);
                }
                Err(outage) => {
                    let pods = resolved.nodes.get(&node).and_then(Option::as_deref);
                    obstacles.extend(unsurveyed(&node, pods, &outage, if_absent, now));
                }
            }
        }

        let clocks = Clocks::measure(surveys.iter().map(|(node, reply)| (node.as_str(), exchange(reply))));
        let mut picks: Vec<_> =
            surveys.iter().flat_map(|(node, reply)| picks(node, &reply.answer, &clocks)).collect();
        let helpers = helpers(resolved, &picks, &obstacles, surveys.values().map(|reply| &reply.answer));
        picks.retain(|pick| !helpers.contains(&pick.process.pod));
        obstacles.retain(|obstacle| !helpers.contains(&obstacle.missing.pod));
        let Choice { picks, obstacles } = choose(target, picks, obstacles);
        let calls = surveys.values().map(|reply| since(reply.sent, reply.received)).collect();
        let answers = || surveys.iter().map(|(node, reply)| (node, &reply.answer));
        let sampling = picks.iter().try_fold(Sampling::default(), |all, pick| {
            let Sampling { round, is_running } = surveys.get(&pick.node)?.answer.sampling?;
            Some(Sampling { round: all.round.max(round), is_running: all.is_running || is_running })
        });
        Self {
            sampling,
            helpers,
            picks,
            obstacles,
            same_owner: !resolved.replicas
                && matches!(target.subject(), Some(Subject::Pod(_) | Subject::Workload(_))),
            clocks,
            round_trip: round_trip(calls),
            default_duration: answers().filter_map(|(_, survey)| survey.duration).max(),
            default_warmup: answers().filter_map(|(_, survey)| survey.warmup).max(),
            measurements: answers()
                .filter_map(|(node, survey)| Some((node.clone(), survey.pacing?)))
                .collect(),
        }
    }

    /// The pause before the next survey. One of many nodes is not repeated every second.
    pub fn survey_interval(&self) -> Duration {
        (Duration::from_secs(1) + self.round_trip * 4).min(MAX_SURVEY_INTERVAL)
    }

    /// The nodes of the picked processes, in the order of their names.
    pub fn nodes(&self) -> Vec<String> {
        let nodes: BTreeSet<_> = self.picks.iter().map(|pick| &pick.node).collect();
        nodes.into_iter().cloned().collect()
    }

    /// These picks as their agents are to get them, with their times by those agents' clocks.
    pub fn processes_by_node(&self, picks: &[&Pick]) -> BTreeMap<String, Vec<Candidate>> {
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        for Pick { node, process } in picks {
            let samples = process.samples.with_times(|time| self.clocks.to_node(node, time));
            by_node.entry(node.clone()).or_default().push(Candidate {
                samples,
                limits: Vec::new(),
                ..process.clone()
            });
        }
        by_node
    }
}

/// The names of the target's pods that only serve the job.
fn helpers<'a>(
    resolved: &Resolved,
    picks: &[Pick],
    obstacles: &[Obstacle],
    surveys: impl Iterator<Item = &'a Survey> + Clone,
) -> BTreeSet<String> {
    // An agent of release 1 does not say which process shows training.
    let all_tell = surveys.clone().all(|survey| survey.sampling.is_some());
    let contents: HashMap<_, _> =
        surveys.flat_map(|survey| &survey.contents).map(|(pod, &is)| (pod.as_str(), is)).collect();
    let passing = obstacles.iter().filter(|obstacle| obstacle.wait == Wait::Briefly);
    let starting: HashSet<_> = passing.map(|obstacle| obstacle.missing.pod.as_str()).collect();
    let mut trains = HashMap::<_, bool>::new();
    for Pick { process, .. } in picks {
        *trains.entry(process.pod.as_str()).or_default() |= process.shows_training || !all_tell;
    }
    resolved.helpers(|pod| match trains.get(pod) {
        Some(true) => Sign::Worker,
        Some(false) => Sign::Poller,
        None => Sign::Silent { contents: contents.get(pod).copied(), may_yet: starting.contains(pod) },
    })
}

/// Estimates the time of one call to every node, from each one's. The nodes are called in waves, and a
/// slow one holds up no other.
fn round_trip(mut calls: Vec<Duration>) -> Duration {
    calls.sort_unstable();
    let (Some(slowest), Some(median)) = (calls.last(), calls.get(calls.len() / 2)) else {
        return Duration::ZERO;
    };
    let earlier_waves = (calls.len() - 1) / Agents::CALLED_AT_ONCE;
    *slowest + median.saturating_mul(earlier_waves.try_into().unwrap_or(u32::MAX))
}

fn exchange(reply: &Reply<Survey>) -> Exchange {
    Exchange {
        sent: reply.sent,
        asked: reply.answer.asked,
        answered: reply.answer.now,
        received: reply.received,
    }
}

fn picks<'a>(node: &'a str, survey: &'a Survey, clocks: &'a Clocks) -> impl Iterator<Item = Pick> + 'a {
    let convert = |time| clocks.to_operator(node, time);
    survey.candidates.iter().map(move |process| Pick {
        node: node.to_owned(),
        process: Candidate {
            next_poll: convert(process.next_poll),
            tick: process.tick.map(convert),
            samples: process.samples.with_times(convert),
            ..process.clone()
        },
    })
}

/// The obstacles for a node that gave no survey: one for each of its pods, or one for the node.
fn unsurveyed(
    node: &str,
    pods: Option<&[Arc<Pod>]>,
    outage: &Outage,
    if_absent: Wait,
    now: Timestamp,
) -> Vec<Obstacle> {
    let has_new_pod = pods.into_iter().flatten().any(|pod| pod.age(now) < WAIT_FOR_FIRST_AGENT);
    let wait = match outage.failure.reason {
        Reason::NoAgent if has_new_pod => Wait::Briefly,
        Reason::NoAgent => if_absent,
        Reason::AgentUnreachable => Wait::briefly_if(outage.length(now) < WAIT_FOR_UNREACHABLE_AGENT),
        _ => Wait::Never,
    };
    let names =
        pods.map_or_else(|| vec![String::new()], |pods| pods.iter().map(|pod| pod.name_any()).collect());
    names.iter().map(|pod| Obstacle::new(pod, node, outage.failure.clone(), wait)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_slow_node_counts_once_however_many_waves_there_are() {
        let millis = |nodes: usize| {
            let mut calls = vec![Duration::from_millis(10); nodes - 1];
            calls.push(Duration::from_secs(5));
            round_trip(calls).as_millis()
        };
        assert_eq!([1, 256, 257, 1024].map(millis), [5000, 5000, 5010, 5030]);
        assert_eq!(round_trip(Vec::new()), Duration::ZERO);
    }
}
