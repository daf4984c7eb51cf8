//! From a waiting request to the processes that it will trace: the queue, the target and the survey.

use std::collections::BTreeSet;
use std::time::Duration;

use gputrace_api::Mode;
use gputrace_protocol::limits::MAX_PROCESSES;
use gputrace_protocol::{Failure, Missing, Reason, Survey, since};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

use super::effect::Effect;
use super::moment::{Moment, Transition};
use super::ordering::{MAX_DIRECT_NODES, commit, wait};
use super::stage::Stage;
use super::{ending, inspecting};
use crate::agents::{Interest, Replies};
use crate::request::plan::Findings;
use crate::request::queue::Place;
use crate::request::status::has_stored_traces;
use crate::target::{Obstacle, Resolved, Wait, survey_request};

/// Manifests are applied in any order, so a target that is not there gets this long to appear.
const WAIT_FOR_TARGET: Duration = Duration::from_secs(5);
/// How long the first processes that poll wait for the rest, at most.
const WAIT_FOR_LATE_PROCESSES: Duration = Duration::from_mins(2);
const SUSPENSION_CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// A queued request is woken when a place is free. This is in case that is missed.
const QUEUE_CHECK_INTERVAL: Duration = Duration::from_secs(30);

/// Begins an attempt, the first or a later one.
pub fn begin(moment: Moment<'_>) -> Transition {
    if let Err(failure) = moment.facts.policy.check(&moment.reference().namespace, moment.spec()) {
        return refuse(moment, failure);
    }
    if let Some(due) = start_still_ahead(&moment) {
        return wait_to_start(moment, due);
    }
    // A request gives up its place while it waits to start, and must queue for one again.
    if moment.status.start_time.is_none() || moment.status.reason == Some(Reason::WaitingToStart) {
        return moment.go_to(Stage::Queueing, vec![Effect::TakePlace]);
    }
    resolve(moment)
}

pub fn after_place(mut moment: Moment<'_>, place: Place) -> Transition {
    match place {
        Place::Granted => {
            moment.status.start_time.get_or_insert(MicroTime(moment.now));
            resolve(moment)
        }
        Place::Refused => {
            moment.status.start_time = None;
            let cause = format!(
                "The namespace runs {} requests at once",
                moment.facts.policy.max_active_per_namespace
            );
            wait(moment, Reason::Queued.because(cause), Vec::new(), QUEUE_CHECK_INTERVAL)
        }
    }
}

fn resolve(moment: Moment<'_>) -> Transition {
    let if_absent = if_absent(&moment);
    moment.go_to(Stage::Resolving, vec![Effect::Resolve { if_absent }])
}

pub fn after_resolving(mut moment: Moment<'_>, resolved: Resolved) -> Transition {
    if moment.status.job.is_empty() {
        moment.status.job.clone_from(&resolved.job);
    }
    let target = &moment.spec().target;
    if resolved.suspended && has_stored_traces(&moment.status) {
        return ending::finish_settled(moment);
    }
    if resolved.suspended {
        let status = &mut moment.status;
        (status.start_time, status.first_poll_time, status.ready_time) = (None, None, None);
        let failure = Reason::WorkloadSuspended.because("The workload is suspended or queued");
        return wait(moment, failure, stand_aside(), SUSPENSION_CHECK_INTERVAL);
    }
    // Each pod has a process, so too many pods are refused without a survey.
    let pods = resolved.nodes.values().flatten().map(Vec::len).sum::<usize>() + resolved.obstacles.len();
    let is_narrowed =
        !target.ranks.is_empty() || target.pod_limit.is_some() || target.process_limit.is_some();
    if pods > MAX_PROCESSES
        && !is_narrowed
        && let Err(failure) = moment.facts.policy.check_count(pods)
    {
        return refuse(moment, failure);
    }

    // On many nodes, some process turns up all the time, and each time would cost a whole survey.
    let interest = if resolved.nodes.len() <= MAX_DIRECT_NODES {
        Interest::EntriesAndProcesses
    } else {
        Interest::Entries
    };
    let listen = Effect::Listen { nodes: resolved.nodes.keys().cloned().collect(), interest };
    let bodies = resolved
        .nodes
        .iter()
        .map(|(node, pods)| (node.clone(), survey_request(moment.reference(), target, pods.as_deref())));
    let (survey, began) = (Effect::Survey(bodies.collect()), moment.now);
    moment.go_to(Stage::Surveying { resolved, began }, vec![listen, survey])
}

pub fn after_survey(
    mut moment: Moment<'_>,
    resolved: &Resolved,
    replies: Replies<Survey>,
    began: Timestamp,
) -> Transition {
    let findings = Findings::of(&moment.spec().target, resolved, replies, if_absent(&moment), moment.now);
    if let Err(failure) = moment.facts.policy.check_count(findings.picks.len()) {
        return refuse(moment, failure);
    }
    if !findings.picks.is_empty() {
        moment.status.first_poll_time.get_or_insert(MicroTime(moment.now));
    }
    if let Some(Obstacle { missing, .. }) = obstacle_to_wait_for(&moment, &findings) {
        let pod = if missing.pod.is_empty() { String::new() } else { format!("pod/{}: ", missing.pod) };
        let failure = Failure { reason: missing.reason, message: pod + &missing.message };
        return wait(moment, failure, vec![Effect::ReleaseClaim], findings.survey_interval());
    }
    if findings.picks.is_empty() {
        return ending::fail(
            moment,
            findings.obstacles.into_iter().map(|obstacle| obstacle.missing).collect(),
        );
    }

    moment.status.ready_time.get_or_insert(MicroTime(moment.now));
    if let Some(due) = start_still_ahead(&moment) {
        return wait_to_start(moment, due);
    }
    if moment.spec().mode == Mode::Inspect {
        // It only reads, so it needs no turn with its processes, and no plan.
        let extent = inspecting::extent(&moment);
        return commit(moment, findings, extent);
    }
    let claim = Effect::Claim { picks: findings.picks.clone(), surveyed: began };
    moment.go_to(Stage::Claiming(findings), vec![claim])
}

fn obstacle_to_wait_for<'a>(moment: &Moment<'_>, findings: &'a Findings) -> Option<&'a Obstacle> {
    // The processes that gave a trace were there, and nothing else is worth holding that back for.
    let mut obstacles = findings.obstacles.iter().filter(|_| !has_stored_traces(&moment.status));
    if findings.picks.is_empty() {
        return obstacles.find(|obstacle| obstacle.wait != Wait::Never);
    }
    // A rank that never arrives is what an inspection is there to find. `startAfter` asks for the whole job.
    if moment.spec().mode == Mode::Inspect && moment.spec().start_after().is_zero() {
        return None;
    }
    // Half of the time that was left stays for the trace of those that are there.
    let first_poll = moment.status.first_poll_time.as_ref()?.0;
    let half = moment.deadline().map_or(Duration::MAX, |deadline| since(first_poll, deadline) / 2);
    let is_patient = moment.now < first_poll + WAIT_FOR_LATE_PROCESSES.min(half);
    obstacles.find(|obstacle| is_patient && obstacle.wait == Wait::Briefly)
}

/// Whether to wait for a target or an agent that is not there.
fn if_absent(moment: &Moment<'_>) -> Wait {
    Wait::briefly_if(
        moment.status.start_time.as_ref().is_none_or(|start| since(start.0, moment.now) < WAIT_FOR_TARGET),
    )
}

/// The end of `startAfter`, if that wait has begun and is not over.
fn start_still_ahead(moment: &Moment<'_>) -> Option<Timestamp> {
    let wait = Some(moment.spec().start_after()).filter(|wait| !wait.is_zero())?;
    Some(moment.status.ready_time.as_ref()?.0 + wait).filter(|&due| moment.now < due)
}

fn wait_to_start(moment: Moment<'_>, due: Timestamp) -> Transition {
    let pause = since(moment.now, due);
    wait(
        moment,
        Reason::WaitingToStart.because(format!("The trace begins after {due:.0}")),
        stand_aside(),
        pause,
    )
}

/// Gives up all that the request holds, before a wait that may last for hours.
fn stand_aside() -> Vec<Effect> {
    vec![
        Effect::ReleaseClaim,
        Effect::LeavePlace,
        Effect::Listen { nodes: BTreeSet::new(), interest: Interest::Entries },
    ]
}

fn refuse(moment: Moment<'_>, failure: Failure) -> Transition {
    ending::fail(moment, vec![Missing::new("", "", failure)])
}
