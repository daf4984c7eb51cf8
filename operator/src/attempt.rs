//! From a target to orders: ask the agents what they have, choose, and tell them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use gputrace_api::agent::{Candidate, Order, Purpose, Survey, Window, since};
use gputrace_api::limits::{MAX_ATTEMPTS, MAX_PROCESSES};
use gputrace_api::{Failure, Length, Missing, NodeEntry, Phase, Reason, Record, Subject};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;

use crate::agents::Outage;
use crate::plan::{self, Alignment, Choice, Clocks, Exchange, Pick};
use crate::reconcile::Step;
use crate::target::{self, Obstacle, Patience, Pod, Resolved};
use crate::{queue, status};

/// Past this many nodes, their agents' own writes of the status would overload the API server.
const MAX_DIRECT_NODES: usize = 8;
/// How long an agent may be unreachable before a trace.
const AGENT_AWAY: Duration = Duration::from_secs(20);
/// A pod can start before the agent does on a new node.
const NEW_NODE: Duration = Duration::from_mins(1);
/// How long the first processes that poll wait for the rest, at most.
const STRAGGLERS: Duration = Duration::from_mins(2);
const SUSPENDED: Duration = Duration::from_secs(5);

pub enum Outcome {
    Ordered,
    /// With the time after which to look again.
    Wait(Missing, Duration),
    Fail(Vec<Missing>),
}

/// What the agents answered.
#[derive(Default)]
struct Surveyed {
    surveys: BTreeMap<String, Survey>,
    clocks: Clocks,
    took: Duration,
}

pub async fn begin(step: &mut Step<'_>) -> kube::Result<Outcome> {
    let (context, target) = (step.context, &step.request.spec.target);
    let in_grace =
        step.status.start_time.as_ref().is_none_or(|start| since(start.0, Timestamp::now()) < target::GRACE);
    let mut resolved = context.resolver.resolve(&step.reference.namespace, target, in_grace).await?;
    if resolved.suspended {
        (step.status.start_time, step.status.first_poll_time, step.status.ready_time) = (None, None, None);
        return Ok(wait(Reason::WorkloadSuspended.because("The workload is suspended or queued"), SUSPENDED));
    }
    let pods = resolved.nodes.values().flatten().map(Vec::len).sum::<usize>() + resolved.obstacles.len();
    let is_narrowed =
        !target.ranks.is_empty() || target.pod_limit.is_some() || target.process_limit.is_some();
    if let Err(failure) =
        context.policy.check_count(if pods > MAX_PROCESSES && !is_narrowed { pods } else { 0 })
    {
        return Ok(fail(failure));
    }

    let _floor = context.turns.take_floor(&step.reference.namespace).await;
    let (surveyed, picks) = survey(step, &mut resolved, in_grace).await;
    let choice = plan::choose(target, picks, std::mem::take(&mut resolved.obstacles));
    // A survey of many nodes is not repeated every second.
    let again = Duration::from_secs(1) + surveyed.took * 4;
    let attempt = step.status.attempt + 1;
    let begun = surveyed
        .surveys
        .iter()
        .find_map(|(node, survey)| Some((node, survey.ordered.filter(|(n, _)| *n == attempt)?.1)));
    let window = match begun {
        // An earlier operator was stopped between its orders and its note of them.
        Some((node, window)) => move_window(window, |start| surveyed.clocks.to_operator(node, start)),
        None => match decide(step, &choice, &surveyed, resolved.replicas, again).await {
            Ok(window) => window,
            Err(outcome) => return Ok(outcome),
        },
    };
    Ok(order(step, choice, &surveyed, window).await)
}

fn wait(failure: Failure, time: Duration) -> Outcome {
    Outcome::Wait(Missing::new("", "", failure), time)
}

fn fail(failure: Failure) -> Outcome {
    Outcome::Fail(vec![Missing::new("", "", failure)])
}

/// Gives the candidates with their times by the operator's clock, and adds to the obstacles.
async fn survey(step: &Step<'_>, resolved: &mut Resolved, in_grace: bool) -> (Surveyed, Vec<Pick>) {
    let (agents, target) = (&step.context.agents, &step.request.spec.target);
    let eager = resolved.nodes.len() <= MAX_DIRECT_NODES;
    let ask = async |node: &String, pods: &Option<Vec<Arc<Pod>>>| {
        if !agents.has_agent(node) {
            let is_new = pods.iter().flatten().any(|pod| pod.age(Timestamp::now()) < NEW_NODE);
            return Err((Reason::NoAgent.because("The node has no gputrace agent"), in_grace || is_new));
        }
        let question = target::question(step.reference.clone(), target, pods.as_deref());
        let link = agents.link(node, &step.reference, eager);
        link.settle().await;
        let sent = Timestamp::now();
        let survey = link
            .survey(&question)
            .await
            .map_err(|Outage { since, failure }| (failure, since.elapsed() < AGENT_AWAY))?;
        Ok((Exchange { sent, asked: survey.asked, answered: survey.now, received: Timestamp::now() }, survey))
    };
    let answers = join_all(resolved.nodes.iter().map(|(node, pods)| ask(node, pods))).await;

    let (mut surveyed, mut exchanges) = (Surveyed::default(), Vec::new());
    for ((node, pods), answer) in resolved.nodes.iter().zip(answers) {
        match answer {
            Ok((exchange, survey)) => {
                let problems =
                    survey.problems.iter().map(|p| Obstacle::new(&p.pod, node, p.failure.clone(), p.passing));
                resolved.obstacles.extend(problems);
                surveyed.took = surveyed.took.max(since(exchange.sent, exchange.received));
                surveyed.surveys.insert(node.clone(), survey);
                exchanges.push((node.as_str(), exchange));
            }
            Err((failure, passing)) => {
                let names = pods.as_ref().map_or_else(
                    || vec![String::new()],
                    |pods| pods.iter().map(|pod| pod.name_any()).collect(),
                );
                resolved
                    .obstacles
                    .extend(names.iter().map(|pod| Obstacle::new(pod, node, failure.clone(), passing)));
            }
        }
    }
    surveyed.clocks = Clocks::measure(exchanges);
    let mut picks = Vec::new();
    for (node, survey) in &mut surveyed.surveys {
        let convert = |time| surveyed.clocks.to_operator(node, time);
        picks.extend(survey.candidates.drain(..).map(|process| Pick {
            node: node.clone(),
            process: Candidate {
                next_poll: convert(process.next_poll),
                tick: process.tick.map(convert),
                ..process
            },
        }));
    }
    (surveyed, picks)
}

/// The window to order now, or why not.
async fn decide(
    step: &mut Step<'_>,
    choice: &Choice,
    surveyed: &Surveyed,
    replicas: bool,
    again: Duration,
) -> Result<Window, Outcome> {
    let (context, spec, now) = (step.context, &step.request.spec, Timestamp::now());
    let Choice { picks, obstacles } = choice;
    context.policy.check_count(picks.len()).map_err(fail)?;

    let awaited = if picks.is_empty() {
        obstacles.iter().find(|obstacle| obstacle.patience != Patience::None)
    } else {
        // Leave time for the trace of those that are there.
        let first = step.status.first_poll_time.get_or_insert(MicroTime(now)).0;
        let patience =
            STRAGGLERS.min(step.deadline().map_or(Duration::MAX, |deadline| since(first, deadline) / 2));
        obstacles.iter().find(|obstacle| obstacle.patience == Patience::Some && now < first + patience)
    };
    if let Some(obstacle) = awaited {
        context.turns.leave(&step.reference.uid);
        return Err(Outcome::Wait(obstacle.missing.clone(), again));
    }
    if picks.is_empty() {
        return Err(Outcome::Fail(obstacles.iter().map(|obstacle| obstacle.missing.clone()).collect()));
    }

    let due = step.status.ready_time.get_or_insert(MicroTime(now)).0 + spec.start_after();
    if now < due {
        context.agents.lose_interest(&step.reference.uid);
        return Err(wait(
            Reason::WaitingToStart.because(format!("The trace begins after {due:.0}")),
            since(now, due),
        ));
    }
    if let Some(other) =
        context.turns.claim(&step.reference, queue::seniority(&step.request.metadata), picks, Instant::now())
    {
        return Err(wait(Reason::WaitingForTurn.because(format!("The request {other} comes first")), again));
    }

    match spec.length() {
        Length::Time { duration, warmup } => {
            // Every rank needs the same, so the longest of the nodes' defaults holds.
            let default =
                |field: fn(&Survey) -> Option<Duration>| surveyed.surveys.values().filter_map(field).max();
            let duration = default(|survey| survey.duration)
                .filter(|_| spec.duration.is_none())
                .unwrap_or(duration)
                .min(context.policy.max_duration.into());
            let warmup = default(|survey| survey.warmup).filter(|_| spec.warmup.is_none()).unwrap_or(warmup);
            let processes: Vec<_> = picks.iter().map(|pick| &pick.process).collect();
            let start = gputrace_api::schedule::start_time(
                &processes,
                warmup,
                now,
                surveyed.took,
                step.status.attempt + 1,
            );
            Ok(Window::Timed { start, warmup, duration })
        }
        Length::Steps(count) => {
            let same_owner =
                !replicas && matches!(spec.target.subject(), Some(Subject::Pod(_) | Subject::Workload(_)));
            let align = if plan::is_one_job(picks, same_owner) {
                align_steps(step, picks, surveyed, again).await?
            } else {
                1
            };
            Ok(Window::Steps { count, align })
        }
    }
}

async fn align_steps(
    step: &Step<'_>,
    picks: &[Pick],
    surveyed: &Surveyed,
    again: Duration,
) -> Result<u32, Outcome> {
    let Some(Pick { node, process }) = picks.iter().find(|pick| !pick.process.unsure) else { return Ok(1) };
    let pacing = surveyed.surveys.get(node).and_then(|survey| survey.pacing);
    let slowest =
        picks.iter().map(|pick| pick.process.poll_interval).max().unwrap_or_default() + surveyed.took * 2;
    let link = step.context.agents.link(node, &step.reference, true);
    match plan::align(pacing, slowest, surveyed.clocks.to_node(node, Timestamp::now())) {
        Alignment::Go(align) => return Ok(align),
        Alignment::Wait => {}
        Alignment::Measure { round, align } => {
            let order =
                new_order(step, surveyed, node, vec![process.clone()], Window::Steps { count: 1, align });
            // If it fails, the next survey shows why.
            let _ = link
                .order(&Order {
                    attempt: round,
                    purpose: Purpose::Pacing,
                    record: Record::default(),
                    ..order
                })
                .await;
        }
    }
    Err(wait(
        Reason::AligningSteps.because("One rank's step is being measured, so that all record the same steps"),
        again,
    ))
}

fn move_window(window: Window, convert: impl Fn(Timestamp) -> Timestamp) -> Window {
    match window {
        Window::Timed { start, warmup, duration } => {
            Window::Timed { start: convert(start), warmup, duration }
        }
        steps @ Window::Steps { .. } => steps,
    }
}

fn new_order(
    step: &Step<'_>,
    surveyed: &Surveyed,
    node: &str,
    processes: Vec<Candidate>,
    window: Window,
) -> Order {
    let spec = &step.request.spec;
    Order {
        namespace_uid: None,
        kind: gputrace_protocol::CaptureKind::Trace,
        request: step.reference.clone(),
        attempt: step.status.attempt + 1,
        purpose: if step.status.batched { Purpose::BatchedTrace } else { Purpose::Trace },
        processes,
        window: move_window(window, |start| surveyed.clocks.to_node(node, start)),
        record: spec.record,
        ignore_headroom: spec.ignore_headroom,
        deadline: surveyed
            .clocks
            .to_node(node, step.deadline().unwrap_or_else(|| Timestamp::now() + spec.timeout())),
    }
}

async fn order(
    step: &mut Step<'_>,
    Choice { picks, obstacles }: Choice,
    surveyed: &Surveyed,
    window: Window,
) -> Outcome {
    let attempt = step.status.attempt + 1;
    let begun =
        surveyed.surveys.iter().filter(|(_, survey)| survey.ordered.is_some_and(|(n, _)| n == attempt));
    let mut by_node: BTreeMap<_, Vec<_>> = begun.map(|(node, _)| (node.clone(), Vec::new())).collect();
    let mut missing: Vec<_> =
        obstacles.into_iter().map(|o| o.missing).filter(|m| !by_node.contains_key(&m.node)).collect();
    for Pick { node, process } in picks {
        by_node.entry(node).or_default().push(process);
    }
    step.status.batched |= by_node.len() > MAX_DIRECT_NODES;

    let shared = &*step;
    let send = async |(node, processes): (String, Vec<Candidate>)| {
        let order = new_order(shared, surveyed, &node, processes, window);
        let link = shared.context.agents.link(&node, &shared.reference, false);
        link.order(&order).await.map_err(|outage| Missing::new("", &node, outage.failure))
    };
    let mut entries: Vec<NodeEntry> = Vec::new();
    for answer in join_all(by_node.into_iter().map(send)).await {
        match answer {
            Ok(entry) if entry.attempt == attempt => entries.push(entry),
            Ok(entry) => missing.push(Missing::new(
                "",
                &entry.name,
                Reason::Timeout.because("The agent has given the request up"),
            )),
            Err(unreachable) => missing.push(unreachable),
        }
    }
    if let (true, Some(first)) = (entries.is_empty(), missing.last()) {
        return Outcome::Wait(first.clone(), Duration::from_secs(1));
    }

    step.context.turns.leave(&step.reference.uid);
    let status = &mut step.status;
    let (processes, nodes) = (entries.iter().map(|entry| entry.traces.len()).sum::<usize>(), entries.len());
    let retry = if attempt > 1 { format!(", attempt {attempt} of {MAX_ATTEMPTS}") } else { String::new() };
    let nodes = if nodes == 1 { "1 node".into() } else { format!("{nodes} nodes") };
    status.message = format!("Tracing {} on {nodes}{retry}.", crate::status::count(processes));
    (status.phase, status.reason, status.attempt, status.missing) = (Phase::Tracing, None, attempt, missing);
    status.target_nodes =
        if status.batched { Vec::new() } else { entries.iter().map(|entry| entry.name.clone()).collect() };
    status::merge(status, entries);
    if let Some(warning) = surveyed.clocks.warning() {
        status::warn(status, &warning);
    }
    Outcome::Ordered
}
