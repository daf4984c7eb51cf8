//! Chooses the processes to inspect. None needs to poll, and a rank may not have its process group yet.

use std::collections::HashSet;
use std::time::Duration;

use gputrace_kineto::{JobId, Pids, ProcessId};
use gputrace_protocol::{Candidate, Failure, Launch, Problem, Reason};

use crate::host::process::{runs_python, to_wire};
use crate::host::pytorch;
use crate::host::watchdog::{Subject, Watchdog};
use crate::processes::census::Group;
use crate::processes::process::{Process, Role};
use crate::processes::{ranks, roles};

/// The time that a new container gets to import torch.
const STARTUP_TIME: Duration = Duration::from_mins(1);
/// Of one group. Each look has a thread.
const MAX_LOOKS: usize = 256;

/// The processes to inspect, and why a group gives none.
pub fn choose(groups: &[Group], watchdog: &Watchdog) -> (Vec<Candidate>, Vec<Problem>) {
    let start = |process: &Process| {
        let id = process.id;
        (id, watchdog.start(Subject::Memory(id), move || pytorch::package_folder(id).is_some()))
    };
    let undecided = groups
        .iter()
        .flat_map(|group| matching(group).filter(|process| may_be_worker(process)).take(MAX_LOOKS));
    let looks: Vec<_> = undecided.map(start).collect();
    // A Python whose memory map cannot be read is stuck, which makes it the more worth a look.
    let with_torch: HashSet<_> = looks
        .into_iter()
        .filter_map(|(id, look)| look.wait().unwrap_or(runs_python(id.pid)).then_some(id))
        .collect();

    let (mut candidates, mut problems) = (Vec::new(), Vec::new());
    for group in groups {
        let chosen = of_group(group, &with_torch);
        if chosen.is_empty() {
            let (failure, passing) = why_none(group);
            problems.push(Problem {
                pod: group.pod.as_ref().map(|pod| pod.name.clone()).unwrap_or_default(),
                failure,
                passing,
            });
        }
        candidates.extend(chosen);
    }
    (candidates, problems)
}

fn matching(group: &Group) -> impl Iterator<Item = &Process> {
    let job_of = |process: &Process| {
        JobId(process.environment.get("SLURM_JOB_ID").and_then(|id| id.parse().ok()).unwrap_or(0))
    };
    group.processes.iter().filter(move |process| {
        process.container.is_some()
            && group.selection.pids.matches(&process.lineage)
            && group.selection.job.is_none_or(|job| job == job_of(process))
    })
}

fn may_be_worker(process: &Process) -> bool {
    !matches!(process.role, Role::Worker | Role::Launcher | Role::Loader | Role::Helper)
}

fn is_below(process: &Process, ancestor: &Process) -> bool {
    process.lineage.0.iter().skip(1).any(|relative| relative.host == ancestor.id.pid)
}

fn of_group(group: &Group, with_torch: &HashSet<ProcessId>) -> Vec<Candidate> {
    let workers: Vec<_> = matching(group).filter(|process| process.role == Role::Worker).collect();
    // A rank can be stuck in `import torch` itself.
    let is_launched =
        |process: &Process| process.environment.has("LOCAL_RANK") && runs_python(process.id.pid);
    let serves = |process: &Process, worker: &Process| {
        is_below(worker, process)
            || is_below(process, worker)
                && process.environment.get("LOCAL_RANK") == worker.environment.get("LOCAL_RANK")
    };
    let others = matching(group).filter(|process| {
        may_be_worker(process)
            && (with_torch.contains(&process.id) || is_launched(process))
            && (process.holds_gpu || !workers.iter().any(|worker| serves(process, worker)))
    });
    let mut chosen: Vec<_> = workers.iter().copied().chain(others).collect();
    if chosen.is_empty() {
        // Whoever names a process's own pid means it.
        let is_named = |process: &&Process| {
            process.lineage.0.first().is_some_and(|&own| group.selection.pids.names(own))
        };
        chosen = matching(group).filter(is_named).filter(|process| runs_python(process.id.pid)).collect();
    }
    let candidate = |process: &&Process| {
        let is_parent = process.role != Role::Worker && chosen.iter().any(|other| is_below(other, process));
        let parent = group.processes.iter().find(|parent| parent.id.pid == process.parent);
        let inherits = parent.is_some_and(|parent| {
            runs_python(parent.id.pid) && ranks::claimed(parent) == ranks::claimed(process)
        });
        let rank = process.rank.or(ranks::claimed(process).filter(|_| !is_parent && !inherits));
        Candidate {
            process: to_wire(process.id),
            pod: process.pod.clone(),
            container: process.container.clone().unwrap_or_default(),
            pid: process.pid,
            rank,
            unsure: is_parent,
            shows_training: rank.is_some() || roles::shows_training(process),
            launch: Some(launch(process, rank)),
            ..Candidate::default()
        }
    };
    chosen.iter().map(candidate).collect()
}

fn launch(process: &Process, rank: Option<i32>) -> Launch {
    let environment = &process.environment;
    let number = |name| environment.get(name)?.parse::<i32>().ok().filter(|&number| number >= 0);
    let mut checksum = flate2::Crc::new();
    for name in ["MASTER_ADDR", "MASTER_PORT", "SLURM_JOB_ID"] {
        checksum.update(environment.get(name).unwrap_or_default().as_bytes());
    }
    Launch {
        // Only torchrun, which also sets LOCAL_RANK, counts processes in it. Others may count pods.
        world_size: number("LOCAL_RANK").and(number("WORLD_SIZE")),
        ranks: rank
            .zip(number("LOCAL_RANK"))
            .map(|(rank, local)| rank - local)
            .zip(number("LOCAL_WORLD_SIZE")),
        job: checksum.sum(),
    }
}

/// The failure, and whether it is likely to pass by itself.
fn why_none(group: &Group) -> (Failure, bool) {
    let none = |cause, remedy| Reason::NoProcessMatched.with_remedy(cause, remedy);
    if group.pod.is_some() && group.processes.is_empty() {
        let remedy =
            "It may have just started or ended. A sandbox such as gVisor or Kata cannot be inspected.";
        return (Reason::PodNotRunning.with_remedy("The agent sees no process in the pod", remedy), true);
    }
    let is_young = group.pod.is_some() && group.processes.iter().all(|process| process.age < STARTUP_TIME);
    if matching(group).any(|process| process.role == Role::Launcher) {
        (
            none(
                "Only a launcher runs, and it has no workers",
                "It may be waiting for its peers: see the container's log.",
            ),
            true,
        )
    } else if group.selection.pids != Pids::All || group.selection.job.is_some() {
        (Reason::NoProcessMatched.because("No PyTorch process has those pids and that job id"), is_young)
    } else {
        (none("No process has loaded PyTorch", "Check the target, and that the job has started."), is_young)
    }
}
