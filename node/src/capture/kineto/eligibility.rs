//! Chooses the processes to trace, and names the cause when there are none or some are amiss.

use std::time::Duration;

use gputrace_kineto::{Lineage, Pids};
use gputrace_protocol::{Failure, Problem, Reason};

use crate::daemon::networks::Unserved;
use crate::daemon::registry::Polling;
use crate::host::environment::USE_DAEMON;
use crate::processes::census::Group;
use crate::processes::process::{Process, Role, Silence};

/// The time that a new container or Python process gets to import torch.
const STARTUP_TIME: Duration = Duration::from_mins(1);
/// The time that a new container's entry script gets to set the variable.
const ENTRY_SCRIPT_TIME: Duration = Duration::from_secs(10);
const MAX_LISTED: usize = 12;
const THROUGH_SSHD: &str = "The pod runs sshd, which drops the pod's variables: start the ranks with `mpirun -x \
                            KINETO_USE_DAEMON=1`. On a GPU that needs PyTorch 2.7 or later: read docs/safety.md first. \
                            `kubectl gputrace why` needs no variable.";

#[derive(Debug, Default)]
pub struct Diagnosis {
    /// Indexes into the group's processes.
    pub chosen: Vec<usize>,
    pub problems: Vec<Problem>,
}

/// Why a group gives no process, and whether that is likely to pass by itself.
enum Cause {
    Passing(Failure),
    Lasting(Failure),
}

impl Cause {
    fn passing_if(is_passing: bool, failure: Failure) -> Self {
        if is_passing { Self::Passing(failure) } else { Self::Lasting(failure) }
    }
}

struct Case<'a> {
    group: &'a Group,
    /// The processes that `pids` matches, with their indexes.
    matched: Vec<(usize, &'a Process)>,
}

pub fn diagnose(group: &Group) -> Diagnosis {
    let matched = group
        .processes
        .iter()
        .enumerate()
        .filter(|(_, process)| group.selection.pids.matches(&process.lineage));
    let case = Case { group, matched: matched.collect() };
    let chosen = case.choose();
    let causes = if let Some(failure) = case.still_starting() {
        vec![Cause::Passing(failure)]
    } else if chosen.is_empty() {
        vec![case.why_none()]
    } else {
        case.amiss().into_iter().map(Cause::Lasting).collect()
    };
    let pod = group.pod.as_ref().map(|pod| pod.name.clone()).unwrap_or_default();
    let problem = |cause| match cause {
        Cause::Passing(failure) => Problem { pod: pod.clone(), failure, passing: true },
        Cause::Lasting(failure) => Problem { pod: pod.clone(), failure, passing: false },
    };
    Diagnosis { chosen, problems: causes.into_iter().map(problem).collect() }
}

impl Case<'_> {
    fn processes(&self) -> impl Iterator<Item = &Process> {
        self.matched.iter().map(|(_, process)| *process)
    }

    fn is_silent(&self, process: &Process) -> bool {
        process
            .kineto
            .as_ref()
            .is_some_and(|polling| polling.client.cadence.has_fallen_silent(self.group.now))
    }

    fn choose(&self) -> Vec<usize> {
        let selection = &self.group.selection;
        let those = |wanted: &dyn Fn(&Process, Role) -> bool| {
            let polls =
                |process: &Process| process.kineto.as_ref().is_some_and(|p| selection.matches(&p.process));
            let fit =
                |process: &Process| polls(process) && !self.is_silent(process) && process.container.is_some();
            let chosen =
                self.matched.iter().filter(|(_, process)| fit(process) && wanted(process, process.role));
            chosen.map(|(index, ..)| *index).collect::<Vec<_>>()
        };
        let workers = those(&|_, role| matches!(role, Role::Worker | Role::Unsure));
        if !workers.is_empty() {
            return workers;
        }
        // Whoever names a loader's own pid means it.
        let is_named =
            |process: &Process| process.lineage.0.first().is_some_and(|&own| selection.pids.names(own));
        those(&|process, role| matches!(role, Role::Loader | Role::Helper) && is_named(process))
    }

    fn still_starting(&self) -> Option<Failure> {
        let waits = |what: &str| {
            Some(Reason::NotPolling.with_remedy(what, "If this lasts, see the container's log."))
        };
        if self.processes().any(|process| process.network.awaits_client) {
            waits("A process has loaded libkineto, and has not polled yet")
        } else if self.processes().any(|process| process.role == Role::Starting) {
            waits("A child process is still starting")
        } else if self.processes().any(is_loading) {
            waits("A process has just started, and may still be loading")
        } else if self.processes().any(|process| process.polls() && process.container.is_none()) {
            waits("The kubelet has not yet reported the container of a process that polls")
        } else {
            None
        }
    }

    /// What is missing although some processes are traced.
    fn amiss(&self) -> Vec<Failure> {
        let mut failures = Vec::new();
        let is_lost = |process: &Process| {
            process.silence == Some(Silence::Rank)
                || (process.role == Role::Worker && self.is_silent(process))
        };
        if self.processes().any(is_lost) {
            failures.push(Reason::NotPolling.because("A worker does not poll, while others do"));
        }
        failures.extend(self.forked().into_iter().chain(self.unreadable()));
        let polling: Vec<_> = self.processes().filter(|p| p.polls()).map(|p| &p.lineage).collect();
        let is_unmatched = |one: Pids| !polling.iter().any(|lineage| one.matches(lineage));
        let unmatched: Vec<_> = match &self.group.selection.pids {
            Pids::All => Vec::new(),
            Pids::Host(pids) => {
                pids.iter().map(|pid| pid.0).filter(|&pid| is_unmatched(Pids::host(&[pid]))).collect()
            }
            Pids::Container(pids) => {
                pids.iter().map(|pid| pid.0).filter(|&pid| is_unmatched(Pids::container(&[pid]))).collect()
            }
        };
        if !unmatched.is_empty() {
            failures.push(self.no_match(&format!("No process that polls matches pids {unmatched:?}")));
        }
        failures
    }

    fn forked(&self) -> Option<Failure> {
        let forked = self.processes().filter(|process| process.silence == Some(Silence::GpuHolder));
        let pids: Vec<_> = forked.map(|process| process.pid).take(MAX_LISTED).collect();
        (!pids.is_empty()).then(|| {
            Reason::GpuProcessNotPolling.because(format!("The pids {pids:?} hold a GPU, but do not poll"))
        })
    }

    fn unreadable(&self) -> Option<Failure> {
        let pid = self.processes().find(|process| process.role == Role::Unknown)?.pid;
        Some(Reason::NoProcessMatched.with_remedy(
            format!("The pid {pid} polls, but a read of its memory hangs, so its role cannot be told"),
            "Check the pod's network mounts: it may be stuck on one.",
        ))
    }

    fn why_none(&self) -> Cause {
        let Group { pod, selection, processes, ended, .. } = self.group;
        if let Some(failure) =
            self.processes().find_map(|process| process.network.unserved.as_ref().map(unserved))
        {
            return Cause::Lasting(failure);
        }
        if pod.is_some() && processes.is_empty() {
            let remedy =
                "It may have just started or ended. A sandbox such as gVisor or Kata cannot be traced.";
            return Cause::Passing(
                Reason::PodNotRunning.with_remedy("The agent sees no process in the pod", remedy),
            );
        }
        let (names_pids, any_polls) = (selection.pids != Pids::All, processes.iter().any(Process::polls));
        if self.matched.is_empty() {
            if names_pids && ended.iter().any(|lineage: &Lineage| selection.pids.matches(lineage)) {
                return Cause::Lasting(
                    Reason::ProcessGone.because("The process that target.pids names has ended"),
                );
            }
            let cause = if names_pids {
                "No process matches target.pids"
            } else {
                "The namespace has nothing to trace on the node"
            };
            return Cause::passing_if(
                pod.is_some() && !any_polls && self.is_young(STARTUP_TIME),
                self.no_match(cause),
            );
        }
        if let Some(failure) = self.forked().filter(|_| any_polls).or_else(|| self.unreadable()) {
            return Cause::Lasting(failure);
        }
        if self.processes().any(Process::polls) { self.why_no_poller_fits() } else { self.why_none_polls() }
    }

    fn why_no_poller_fits(&self) -> Cause {
        let pollers = || self.processes().filter_map(|process| Some((process, process.kineto.as_ref()?)));
        if !pollers().any(|(_, polling)| self.group.selection.matches(&polling.process)) {
            Cause::Lasting(self.no_match("No process that polls has that target.jobId"))
        } else if pollers().any(|(process, _)| self.is_silent(process)) {
            Cause::Lasting(Reason::NotPolling.because("The process has stopped polling"))
        } else if self.processes().any(|process| process.silence == Some(Silence::Rank)) {
            Cause::Lasting(Reason::NotPolling.because("The launcher polls, but its workers do not"))
        } else if pollers().any(|(process, _)| process.role == Role::Launcher) {
            Cause::Passing(Reason::NoProcessMatched.with_remedy(
                "Only a launcher polls, and it has no workers yet",
                "It may be waiting for its peers: see the container's log.",
            ))
        } else {
            Cause::Lasting(self.no_match("Only loaders and helpers match"))
        }
    }

    fn why_none_polls(&self) -> Cause {
        let pod = self.group.pod.as_ref();
        let has = |name| self.processes().any(|process| process.environment.has(name));
        if has("KINETO_IPC_SOCKET_DIR") {
            let cause = "KINETO_IPC_SOCKET_DIR is set, so the process polls a socket file and not the agent";
            return Cause::Lasting(Reason::SocketDirSet.because(cause));
        }
        if !has(USE_DAEMON) && !pod.is_some_and(|pod| pod.declares_variable) {
            let cause = "KINETO_USE_DAEMON is not set";
            let failure = if self.runs_sshd() {
                Reason::VariableNotSet.with_remedy(cause, THROUGH_SSHD)
            } else {
                Reason::VariableNotSet.because(cause)
            };
            return Cause::passing_if(self.is_young(ENTRY_SCRIPT_TIME), failure);
        }
        let importing =
            self.processes().any(|process| process.name.starts_with("python") && process.age < STARTUP_TIME);
        let starting = importing || self.is_young(STARTUP_TIME) || pod.is_some_and(|pod| !pod.ready);
        let cause = "KINETO_USE_DAEMON is set, but no process polls";
        let failure = if self.runs_sshd() {
            Reason::NotPolling.with_remedy(cause, THROUGH_SSHD)
        } else if starting {
            Reason::NotPolling.with_remedy(
                cause,
                "It may still be importing torch. If this lasts, see the container's log.",
            )
        } else {
            Reason::NotPolling.because(cause)
        };
        Cause::passing_if(starting, failure)
    }

    fn runs_sshd(&self) -> bool {
        self.group.processes.iter().any(|process| process.name.starts_with("sshd"))
    }

    /// Whether some container, or the process that `pids` names, began less than `limit` ago.
    fn is_young(&self, limit: Duration) -> bool {
        let all: Vec<_> = if self.matched.is_empty() {
            self.group.processes.iter().collect()
        } else {
            self.processes().collect()
        };
        all.iter().any(|one| {
            all.iter().filter(|other| other.container == one.container).all(|other| other.age < limit)
        })
    }

    fn no_match(&self, cause: &str) -> Failure {
        let describe = |process: &Process| {
            let job = process.kineto.as_ref()?.process.job.0;
            let place = match (self.group.pod.is_some(), process.container.as_deref()) {
                (true, Some(container)) => format!(" in container {container}"),
                (false, _) if !process.pod.is_empty() => format!(" in pod {}", process.pod),
                _ => String::new(),
            };
            let role = match process.role {
                Role::Launcher => "launcher",
                Role::Loader => "loader",
                Role::Helper => "helper",
                _ => "worker",
            };
            Some(format!("pid {}{place} ({role}, job id {job})", process.pid))
        };
        let polling: Vec<_> = self.group.processes.iter().filter_map(describe).collect();
        match polling.len() {
            0 => Reason::NoProcessMatched.with_remedy(
                format!("{cause}, and none polls"),
                "Check the target, and that it has KINETO_USE_DAEMON=1.",
            ),
            1..=MAX_LISTED => {
                Reason::NoProcessMatched.because(format!("{cause}. These poll: {}", polling.join(", ")))
            }
            count => Reason::NoProcessMatched
                .because(format!("{cause}. {count} poll, such as: {}", polling[..MAX_LISTED].join(", "))),
        }
    }
}

fn is_loading(process: &Process) -> bool {
    let may_grow = |polling: &Polling| {
        let cadence = &polling.client.cadence;
        // An earlier trace shows that it has started, and makes it grow.
        polling.client.tick.is_none() && (!cadence.has_settled() || cadence.is_starved())
    };
    matches!(process.role, Role::Worker | Role::Unsure)
        && process.age < STARTUP_TIME
        && process.kineto.as_ref().is_some_and(may_grow)
}

fn unserved(why: &Unserved) -> Failure {
    match why {
        Unserved::InUse => Reason::SocketInUse.because(
            "Another daemon, such as dynolog, has libkineto's socket in the process's network namespace",
        ),
        Unserved::OwnDynolog => Reason::SocketInUse
            .because("The pod or its node runs its own dynolog, so the agent leaves it alone"),
        Unserved::Denied(error) => Reason::SecurityPolicyDenied
            .because(format!("The agent may not enter the process's network namespace: {error}")),
    }
}

#[cfg(test)]
mod tests {
    use gputrace_kineto::{JobId, Selection};

    use super::*;
    use crate::processes::census::PodFacts;

    fn pod(processes: Vec<Process>) -> Group {
        Group { pod: Some(PodFacts { ready: true, ..PodFacts::default() }), processes, ..Group::default() }
    }

    fn with_pids(group: Group, pids: &[i32]) -> Group {
        Group { selection: Selection { job: None, pids: Pids::container(pids) }, ..group }
    }

    fn run(mut group: Group) -> Diagnosis {
        group.classify();
        diagnose(&group)
    }

    fn problems(group: Group) -> Vec<(Reason, bool)> {
        run(group).problems.iter().map(|problem| (problem.failure.reason, problem.passing)).collect()
    }

    fn torchrun() -> Group {
        let rank = |pid| Process::example(pid, 1).with_env(&[("LOCAL_RANK", "0")]);
        pod(vec![
            Process::example(1, 0).named("pt_elastic"),
            rank(7),
            rank(8),
            Process::example(9, 8).named("pt_data_worker"),
        ])
    }

    #[test]
    fn pid_1_finds_the_workers_and_a_loaders_own_pid_finds_the_loader() {
        assert_eq!(run(with_pids(torchrun(), &[1])).chosen, [1, 2]);
        assert_eq!(run(with_pids(torchrun(), &[9])).chosen, [3]);
        assert_eq!(problems(torchrun()), []);
    }

    #[test]
    fn a_mismatch_lists_who_polls() {
        let message = &run(with_pids(torchrun(), &[99])).problems[0].failure.message;
        assert!(message.contains("pid 1 in container main (launcher, job id 0), pid 7 "), "{message}");
        let other_job = Group { selection: Selection { job: Some(JobId(4)), pids: Pids::All }, ..torchrun() };
        assert_eq!(problems(other_job), [(Reason::NoProcessMatched, false)]);

        let partly = || with_pids(torchrun(), &[7, 99]);
        assert_eq!(
            (run(partly()).chosen, problems(partly())),
            (vec![1], vec![(Reason::NoProcessMatched, false)])
        );
    }

    #[test]
    fn a_start_is_waited_for_and_a_lasting_cause_is_not() {
        let quiet = || Process::example(1, 0).mute();
        assert_eq!(problems(pod(vec![quiet().young()])), [(Reason::NotPolling, true)]);
        assert_eq!(problems(pod(vec![quiet()])), [(Reason::NotPolling, false)]);
        assert_eq!(problems(pod(vec![quiet().with_env(&[]).young()])), [(Reason::VariableNotSet, true)]);
        assert_eq!(problems(pod(vec![quiet().with_env(&[])])), [(Reason::VariableNotSet, false)]);
        let shell_loop = vec![quiet(), Process::example(2, 1).mute().named("sleep").young()];
        assert_eq!(problems(pod(shell_loop)), [(Reason::NotPolling, false)]);
        assert_eq!(
            problems(pod(vec![Process::example(1, 0).named("pt_elastic")])),
            [(Reason::NoProcessMatched, true)]
        );
    }

    #[test]
    fn a_new_process_that_hardly_gets_a_core_is_waited_for_although_its_memory_stands_still() {
        let waiting = |millis| Process::example(1, 0).using_each_second(2, Duration::from_millis(millis));
        assert_eq!(problems(pod(vec![waiting(970).young()])), [(Reason::NotPolling, true)]);
        assert_eq!(problems(pod(vec![waiting(600).young()])), []);
        assert_eq!(problems(pod(vec![waiting(970)])), []);
    }

    #[test]
    fn a_pod_that_runs_sshd_is_told_how_to_pass_the_variable_on() {
        let sshd = || Process::example(1, 0).mute().named("sshd");
        for sshd in [sshd(), sshd().with_env(&[])] {
            assert!(run(pod(vec![sshd])).problems[0].failure.message.contains("mpirun -x KINETO_USE_DAEMON"));
        }
    }

    #[test]
    fn what_holds_a_gpu_is_traced_or_named() {
        let mut job = torchrun();
        job.processes = job.processes.into_iter().map(Process::on_a_gpu).collect();
        assert_eq!(run(job).chosen, [0, 1, 2, 3]);

        let forked = || pod(vec![Process::example(1, 0), Process::example(7, 1).mute().on_a_gpu()]);
        assert_eq!(
            (run(forked()).chosen, problems(forked())),
            (vec![0], vec![(Reason::GpuProcessNotPolling, false)])
        );
        assert_eq!(problems(with_pids(forked(), &[7])), [(Reason::GpuProcessNotPolling, false)]);
    }

    #[test]
    fn a_process_whose_memory_hangs_is_named_and_the_others_are_traced() {
        let job =
            || pod(vec![Process::example(1, 0), Process { is_readable: false, ..Process::example(7, 0) }]);
        assert_eq!((run(job()).chosen, problems(job())), (vec![0], vec![(Reason::NoProcessMatched, false)]));
    }

    #[test]
    fn a_frozen_process_is_not_offered() {
        let later =
            || Group { now: jiff::Timestamp::from_second(20).unwrap(), ..pod(vec![Process::example(1, 0)]) };
        assert_eq!((run(later()).chosen, problems(later())), (vec![], vec![(Reason::NotPolling, false)]));
    }
}
