//! A worker's global rank, where its environment leaves no doubt.

use crate::processes::process::{Process, Role};
use crate::processes::roles::is_spawned;

/// torchrun's, then those of MPI and Slurm.
const VARIABLES: [&str; 4] = ["RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"];

/// The rank of each process, in the same order.
pub fn assign(processes: &[Process], roles: &[Role]) -> Vec<Option<i32>> {
    let claim = |(process, role): (&Process, &Role)| {
        let rank = claimed(process).filter(|_| matches!(role, Role::Worker | Role::Unsure))?;
        // The children of `mp.spawn` show the pod's RANK, which is the node's. Under torchrun a
        // worker's rank can equal its launcher's, but torchrun adds LOCAL_RANK.
        let inherited = processes.iter().any(|parent| {
            parent.id.pid == process.parent
                && (parent.polls() || !process.polls())
                && claimed(parent) == Some(rank)
                && parent.environment.get("LOCAL_RANK") == process.environment.get("LOCAL_RANK")
        });
        (!inherited && !is_spawned(process)).then_some(rank)
    };
    let claims: Vec<_> = processes.iter().zip(roles).map(claim).collect();
    let is_shared = |process: &Process, rank| {
        // A process that polls is compared only with others that do: its forked children have its variables.
        let same = processes
            .iter()
            .zip(&claims)
            .filter(|(other, _)| other.polls() || !process.polls())
            .filter(|(other, claim)| may_share_a_job(other, process) && **claim == Some(rank));
        same.count() > 1
    };
    // An unsure parent's RANK may be the node's too, as its children then show.
    let is_parent =
        |process: &Process| processes.iter().any(|child| child.parent == process.id.pid && is_spawned(child));
    let sure = |((process, role), claim): ((&Process, &Role), &Option<i32>)| {
        claim.filter(|&rank| !(is_shared(process, rank) || (*role == Role::Unsure && is_parent(process))))
    };
    processes.iter().zip(roles).zip(&claims).map(sure).collect()
}

/// Slurm puts several jobs on one node, and each has a rank 0.
fn may_share_a_job(a: &Process, b: &Process) -> bool {
    a.pod == b.pod && a.environment.get("SLURM_JOB_ID") == b.environment.get("SLURM_JOB_ID")
}

/// The rank that its environment names, which may be another process's.
pub fn claimed(process: &Process) -> Option<i32> {
    VARIABLES.iter().find_map(|name| process.environment.get(name))?.parse().ok().filter(|&rank| rank >= 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranks(processes: &[Process]) -> Vec<Option<i32>> {
        assign(processes, &crate::processes::roles::assign(processes))
    }

    fn with_rank(pid: i32, parent: i32, rank: &str) -> Process {
        Process::example(pid, parent).with_env(&[("RANK", rank)])
    }

    #[test]
    fn torchruns_workers_have_their_own_rank_and_not_the_pods() {
        let worker =
            |pid, rank, local| Process::example(pid, 1).with_env(&[("RANK", rank), ("LOCAL_RANK", local)]);
        let family = [with_rank(1, 0, "0").named("pt_elastic"), worker(2, "0", "0"), worker(3, "1", "1")];
        assert_eq!(ranks(&family), [None, Some(0), Some(1)]);
        assert_eq!(ranks(&family.map(Process::mute)), [None, Some(0), Some(1)], "also without polls");
        assert_eq!(ranks(&[with_rank(1, 0, "5")]), [Some(5)]);
        assert_eq!(
            ranks(&[with_rank(1, 0, "5"), with_rank(3, 2, "5").mute().in_a_process_group()]),
            [Some(5), None]
        );
    }

    #[test]
    fn two_slurm_jobs_on_one_node_each_have_their_ranks() {
        let task =
            |pid, job| Process::example(pid, 1).with_env(&[("SLURM_JOB_ID", job), ("SLURM_PROCID", "0")]);
        assert_eq!(ranks(&[task(2, "7"), task(3, "8")]), [Some(0), Some(0)]);
        assert_eq!(ranks(&[task(2, "7"), task(3, "7")]), [None, None]);
    }

    #[test]
    fn an_inherited_shared_or_unreadable_rank_is_no_rank() {
        assert_eq!(ranks(&[with_rank(1, 0, "1"), with_rank(2, 1, "1").spawned()]), [None, None]);
        assert_eq!(ranks(&[with_rank(2, 1, "1"), with_rank(3, 1, "1")]), [None, None]);
        assert_eq!(ranks(&[with_rank(2, 1, "-1"), with_rank(3, 1, "one")]), [None, None]);
    }
}
