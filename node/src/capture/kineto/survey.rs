//! Says which of the processes that a request reaches can be traced, or why none can.

use std::time::Duration;

use gputrace_protocol::{Candidate, CaptureKind, Failure, Problem, Reason, RequestRef, since};
use jiff::Timestamp;

use crate::capture::kineto::eligibility::diagnose;
use crate::daemon::registry::Polling;
use crate::host::process::to_wire;
use crate::processes::census::Group;
use crate::processes::process::{Process, Role};
use crate::processes::roles;

/// How long a process may wait for optimizer steps for an ended request before others give up on it.
const BLOCKED_LIMIT: Duration = Duration::from_secs(10);

/// The processes to trace, and what is amiss.
#[derive(Default)]
pub struct Choice {
    pub candidates: Vec<Candidate>,
    pub problems: Vec<Problem>,
}

/// A process that a call of dynolog's RPC matches.
pub struct Match {
    pub candidate: Candidate,
    /// It is no launcher or loader, or its own pid was named and nothing else matches.
    pub is_wanted: bool,
    pub is_busy: bool,
    /// It is a client of Ascend's msMonitor.
    pub is_npu: bool,
}

/// Chooses the processes for a request of the operator's.
pub fn choose(groups: &[Group], request: &RequestRef) -> Choice {
    let mut choice = Choice::default();
    for group in groups {
        let diagnosis = diagnose(group);
        choice.problems.extend(diagnosis.problems);
        for process in diagnosis.chosen.into_iter().map(|index| &group.processes[index]) {
            let Some(polling) = &process.kineto else { continue };
            match blocked(process, request, group.now) {
                None => choice.candidates.push(candidate(process, polling)),
                Some(failure) => {
                    choice.problems.push(Problem { pod: process.pod.clone(), failure, passing: false });
                }
            }
        }
    }
    choice
}

/// Lists the processes for a call of dynolog's RPC that names these pids, lowest pid first.
/// Unlike [`choose`] it waits for nothing to start, since the caller is answered at once.
pub fn matches(groups: &[Group], named_pids: &[i32]) -> Vec<Match> {
    let is_worker = |process: &Process| !matches!(process.role, Role::Launcher | Role::Loader | Role::Helper);
    let mut all = Vec::new();
    for group in groups {
        let has_workers = selected_pollers(group).any(|(process, _)| is_worker(process));
        all.extend(selected_pollers(group).map(|(process, polling)| Match {
            candidate: Candidate { unsure: process.role != Role::Worker, ..candidate(process, polling) },
            is_wanted: is_worker(process) || (!has_workers && named_pids.contains(&process.pid)),
            // One whose role is open may turn out to be a loader, whose end during a trace ends the job.
            is_busy: matches!(process.role, Role::Starting | Role::Unknown)
                || process.holds.contains_key(&CaptureKind::Trace)
                || (polling.client.busy && !polling.client.winds_down(group.now)),
            is_npu: polling.client.npu.iter().any(Option::is_some),
        }));
    }
    all.sort_by_key(|found| found.candidate.pid);
    all
}

/// The processes of a group that poll, and match its pids and job id.
pub fn selected_pollers(group: &Group) -> impl Iterator<Item = (&Process, &Polling)> {
    let polling = group.processes.iter().filter_map(|process| Some((process, process.kineto.as_ref()?)));
    polling.filter(|(_, polling)| group.selection.matches(&polling.process))
}

/// A request is never blocked by itself. It may still ask when its own sample has just timed out here.
fn blocked(process: &Process, asking: &RequestRef, now: Timestamp) -> Option<Failure> {
    let hold = process.holds.get(&CaptureKind::Trace).filter(|hold| hold.request != *asking)?;
    (since(hold.blocked_since?, now) > BLOCKED_LIMIT).then(|| {
        let request = &hold.request.name;
        Reason::BlockedByEarlierTrace.because(format!(
            "The process still waits for the optimizer steps of the earlier request {request}"
        ))
    })
}

fn candidate(process: &Process, Polling { client, .. }: &Polling) -> Candidate {
    Candidate {
        process: to_wire(process.id),
        pod: process.pod.clone(),
        container: process.container.clone().unwrap_or_default(),
        pid: process.pid,
        rank: process.rank,
        unsure: process.role == Role::Unsure,
        held_by: process.holds.get(&CaptureKind::Trace).map(|hold| hold.request.clone()),
        next_poll: client.cadence.next_poll(),
        poll_interval: client.cadence.interval(),
        tick: client.tick,
        shows_training: roles::shows_training(process),
        // With no poll to compare, it may be as busy as any.
        cpu_percent: client.cadence.cpu_percent().unwrap_or(100),
        ..Candidate::default()
    }
}
