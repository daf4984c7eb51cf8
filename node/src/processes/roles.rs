//! Tells workers from the launchers and loaders beside them.
//!
//! No single sign will do. A parent can be a launcher (torchrun, `mp.spawn`) or a rank (Lightning).
//! A spawned child can be a loader, a rank (`mp.spawn`) or a server's worker (vLLM). So a process
//! is left out only on a sure sign, and is traced otherwise.

use std::time::Duration;

use crate::host::environment::USE_DAEMON;
use crate::processes::process::{Process, Role, Silence};

/// The time that a spawned process gets to import its modules and show what it is.
const SETTLING_TIME: Duration = Duration::from_secs(30);

/// The name that a DataLoader worker gives its main thread.
pub const LOADER_THREAD: &str = "pt_data_worker";
const TORCHRUN_THREAD: &str = "pt_elastic";
/// Threads that only a process with a process group, a GPU's autograd or a DataLoader has.
const WORKER_THREADS: [&str; 5] =
    ["pt_gloo_runloop", "gloo_tcp_loop", "pt_nccl_", "pt_autograd_", "pt_data_pin"];

/// The role of each process, in the same order.
pub fn assign(processes: &[Process]) -> Vec<Role> {
    let family = Family(processes);
    processes.iter().map(|process| family.role(process)).collect()
}

/// For each process that does not poll, why it would be expected to.
pub fn silences(processes: &[Process]) -> Vec<Option<Silence>> {
    let family = Family(processes);
    processes.iter().map(|process| family.silence(process)).collect()
}

struct Family<'a>(&'a [Process]);

impl Family<'_> {
    fn role(&self, process: &Process) -> Role {
        if !process.polls() {
            return match (self.role_without_polls(process), self.silence(process)) {
                (role, None) => role,
                (Role::Worker | Role::Other, Some(_)) => Role::Worker,
                (_, Some(_)) => Role::Unsure,
            };
        }
        if !process.is_readable {
            return Role::Unknown;
        }
        // What holds a GPU is never left out.
        match self.role_on_cpu(process) {
            role if !process.holds_gpu => role,
            Role::Worker => Role::Worker,
            Role::Unsure if self.children(process).all(|child| !child.holds_gpu) => Role::Worker,
            _ => Role::Unsure,
        }
    }

    fn silence(&self, process: &Process) -> Option<Silence> {
        if process.polls() {
            return None;
        }
        let parent = self.polling_parent(process);
        if process.holds_gpu && (process.environment.has(USE_DAEMON) || parent.is_some()) {
            return Some(Silence::GpuHolder);
        }
        let is_rank = parent.is_some_and(|parent| is_torchrun(parent) && is_rank_of(parent, process))
            && process.name != LOADER_THREAD
            && process.age >= SETTLING_TIME
            && self.children(process).next().is_none();
        is_rank.then_some(Silence::Rank)
    }

    fn role_without_polls(&self, process: &Process) -> Role {
        let will_poll = |parent: &Process| {
            is_rank_of(parent, process) || (is_spawned(process) && !self.is_surely_worker(parent))
        };
        // A shell between torchrun and a rank has the rank's variables too.
        let is_launched = process.name.starts_with("python")
            && self.parent(process).is_some_and(|parent| is_torchrun(parent) && is_rank_of(parent, process));
        if process.name == LOADER_THREAD {
            Role::Loader
        } else if process.age < SETTLING_TIME && self.polling_parent(process).is_some_and(will_poll) {
            Role::Starting
        } else if is_torchrun(process) {
            Role::Launcher
        } else if is_helper(process) {
            Role::Helper
        } else if is_launched || self.does_a_workers_job(process) {
            Role::Worker
        } else {
            Role::Other
        }
    }

    /// The role of a process that polls, whether or not it holds a GPU.
    fn role_on_cpu(&self, process: &Process) -> Role {
        let parent = self.polling_parent(process);
        if let Some(role) = self.by_own_signs(process, parent) {
            return role;
        }
        let mut children =
            self.children(process).filter(|child| child.polls() && !is_helper(child)).peekable();
        let has_children = children.peek().is_some();
        let asleep = process.kineto.as_ref().is_some_and(|polling| polling.client.cadence.is_asleep());
        match (has_children, asleep) {
            (true, true) => Role::Launcher,
            (true, false) => Role::Unsure,
            (false, _) if parent.is_some() => Role::Unsure,
            (false, _) => Role::Worker,
        }
    }

    fn by_own_signs(&self, process: &Process, parent: Option<&Process>) -> Option<Role> {
        if process.name == LOADER_THREAD {
            Some(Role::Loader)
        } else if is_torchrun(process) {
            Some(Role::Launcher)
        } else if is_helper(process) {
            Some(Role::Helper)
        } else if self.is_surely_worker(process) {
            Some(Role::Worker)
        } else if process.age < SETTLING_TIME && is_spawned(process) {
            let is_of_a_worker = parent.is_some_and(|parent| self.is_surely_worker(parent));
            Some(if is_of_a_worker { Role::Helper } else { Role::Starting })
        } else {
            None
        }
    }

    /// Whether a process that is known to run PyTorch is a worker.
    fn is_surely_worker(&self, process: &Process) -> bool {
        // A spawned child inherits its parent's LOCAL_RANK.
        (has_local_rank(process) && !is_spawned(process) && !is_torchrun(process))
            || self.does_a_workers_job(process)
    }

    /// Whether it has the threads or the loaders that only a PyTorch worker has.
    fn does_a_workers_job(&self, process: &Process) -> bool {
        has_workers_threads(&process.threads)
            || process.has_had_loaders
            || self.children(process).any(|child| child.name == LOADER_THREAD)
    }

    fn parent(&self, process: &Process) -> Option<&Process> {
        self.0.iter().find(|other| other.id.pid == process.parent)
    }

    fn polling_parent(&self, process: &Process) -> Option<&Process> {
        self.parent(process).filter(|parent| parent.polls())
    }

    fn children(&self, process: &Process) -> impl Iterator<Item = &Process> {
        let pid = process.id.pid;
        self.0.iter().filter(move |other| other.parent == pid)
    }
}

/// Whether the process has a rank, a process group, a data loader or a GPU, or starts ranks.
pub fn shows_training(process: &Process) -> bool {
    process.rank.is_some()
        || process.holds_gpu
        || process.has_had_loaders
        || has_workers_threads(&process.threads)
        || has_local_rank(process)
        || is_torchrun(process)
}

/// Whether one of these names is that of a thread which only a PyTorch worker has.
pub fn has_workers_threads(threads: &[String]) -> bool {
    threads.iter().any(|thread| WORKER_THREADS.iter().any(|name| thread.starts_with(name)))
}

pub fn is_spawned(process: &Process) -> bool {
    process.arguments.iter().any(|argument| argument == "--multiprocessing-fork")
}

/// Whether the child got its `LOCAL_RANK` from the parent, which has none itself.
fn is_rank_of(parent: &Process, child: &Process) -> bool {
    has_local_rank(child) && !has_local_rank(parent)
}

fn has_local_rank(process: &Process) -> bool {
    process.environment.has("LOCAL_RANK")
}

fn is_torchrun(process: &Process) -> bool {
    let names = ["torchrun", "torch.distributed.run", "torch.distributed.launch"];
    let is_launcher =
        |argument: &String| argument.rsplit('/').next().is_some_and(|name| names.contains(&name));
    // Only what Python itself runs counts, and not a script's own arguments.
    let program = process.arguments.iter().skip(1).find(|argument| !argument.starts_with('-'));
    process.name == TORCHRUN_THREAD || program.is_some_and(is_launcher)
}

fn is_helper(process: &Process) -> bool {
    let is_compiler = |argument: &String| argument.contains("_inductor/compile_worker");
    process.name == LOADER_THREAD || process.arguments.iter().any(is_compiler)
}

#[cfg(test)]
mod tests {
    use super::Role::{Helper, Launcher, Loader, Other, Starting, Unsure, Worker};
    use super::*;

    fn process(pid: i32, parent: i32) -> Process {
        Process::example(pid, parent)
    }

    fn rank(pid: i32) -> Process {
        process(pid, 1).with_env(&[("LOCAL_RANK", "0")])
    }

    #[test]
    fn a_lone_process_is_a_worker_even_when_it_hangs() {
        assert_eq!(assign(&[process(1, 0).with_cpu(0), process(2, 1).mute()]), [Worker, Other]);
    }

    #[test]
    fn torchrun_is_left_out_and_its_ranks_are_awaited_or_missed() {
        let torchrun = process(1, 0).named("pt_elastic");
        let family = [torchrun, rank(2), rank(3).mute().young(), rank(4).mute()];
        assert_eq!(assign(&family), [Launcher, Worker, Starting, Worker]);
        assert_eq!(silences(&family), [None, None, None, Some(Silence::Rank)]);
    }

    #[test]
    fn a_job_in_which_nothing_polls_has_its_roles_and_nobody_is_missed() {
        let family = [
            process(1, 0).named("pt_elastic"),
            rank(2),
            rank(3).named("sh"),
            process(4, 3).in_a_process_group(),
            process(5, 4).named("pt_data_worker"),
        ]
        .map(Process::mute);
        assert_eq!(assign(&family), [Launcher, Worker, Other, Worker, Loader]);
        assert_eq!(silences(&family), [None; 5]);
    }

    #[test]
    fn torchrun_is_known_by_its_command_while_it_starts() {
        let command =
            |text: &str| Process { arguments: text.split(' ').map(Into::into).collect(), ..process(1, 0) };
        assert_eq!(assign(&[command("python /opt/bin/torchrun train.py")]), [Launcher]);
        assert_eq!(assign(&[command("python -u -m torch.distributed.run train.py")]), [Launcher]);
        assert_eq!(assign(&[command("python train.py --launcher torchrun")]), [Worker]);
    }

    #[test]
    fn the_children_of_mp_spawn_are_traced_with_or_without_a_process_group() {
        let family = [
            process(1, 0).with_cpu(0),
            process(2, 1).spawned().young().in_a_process_group(),
            process(3, 1).spawned(),
        ];
        assert_eq!(assign(&family), [Launcher, Worker, Unsure]);
    }

    #[test]
    fn a_parent_that_is_a_rank_itself_is_traced() {
        assert_eq!(assign(&[process(1, 0).with_cpu(0).in_a_process_group(), rank(2)]), [Worker, Worker]);
        assert_eq!(assign(&[process(1, 0), process(2, 1).spawned()]), [Unsure, Unsure]);
    }

    #[test]
    fn loaders_are_never_traced_not_even_before_they_have_their_name() {
        let young = |pid| process(pid, 1).spawned().young();
        assert_eq!(assign(&[process(1, 0), young(2), young(3).mute()]), [Unsure, Starting, Starting]);
        let family = [process(1, 0).with_cpu(0), young(2).named("pt_data_worker"), young(3), young(4).mute()];
        assert_eq!(assign(&family), [Worker, Loader, Helper, Other]);
        let of_a_rank = process(3, 2).spawned().young().with_env(&[("LOCAL_RANK", "0")]);
        assert_eq!(assign(&[rank(2), of_a_rank]), [Worker, Helper]);
    }

    #[test]
    fn a_servers_retitled_workers_are_traced() {
        let retitled = |pid, parent, title: &str| Process {
            arguments: vec![title.into()],
            ..process(pid, parent).with_env(&[]).young()
        };
        let family = [
            process(1, 0),
            retitled(2, 1, "VLLM::EngineCore"),
            retitled(3, 2, "VLLM::Worker").in_a_process_group(),
        ];
        assert_eq!(assign(&family), [Unsure, Unsure, Worker]);
    }
}
