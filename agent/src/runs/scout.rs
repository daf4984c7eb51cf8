//! Finds the PyTorch workers that neither poll nor hold a GPU, by the names of their threads.

use std::collections::HashMap;

use gputrace_kineto::{HostPid, ProcessId};
use gputrace_node::host::process;
use gputrace_node::pods::Pods;
use gputrace_node::processes::census::Scan;
use gputrace_node::processes::roles::has_workers_threads;

/// What each Python of the node showed at the last look.
#[derive(Default)]
pub struct Scout(HashMap<ProcessId, Look>);

#[derive(Clone, Copy)]
struct Look {
    threads: i64,
    /// How often it has been seen with that many.
    times: u8,
    is_worker: bool,
}

impl Scout {
    pub fn workers(&mut self, scan: &Scan, pods: &Pods) -> Vec<HostPid> {
        let look = |pid: HostPid| {
            let stat = process::stat(pid)?;
            let (id, threads) = (process::id_of(&stat), stat.num_threads);
            let look = match self.0.get(&id) {
                // A new thread names itself a moment after it starts, so each count gets a second look.
                Some(last) if last.is_worker || last.threads == threads && last.times >= 2 => *last,
                last => Look {
                    threads,
                    times: if last.is_some_and(|last| last.threads == threads) { 2 } else { 1 },
                    is_worker: has_workers_threads(&process::thread_names(pid)),
                },
            };
            Some((id, look))
        };
        self.0 = scan.pids().filter(|&pid| process::runs_python(pid)).filter_map(look).collect();
        let is_in_pod = |pid: &HostPid| pods.owner_of(*pid).is_some_and(|owner| owner.pod().is_some());
        self.0.iter().filter(|(_, look)| look.is_worker).map(|(id, _)| id.pid).filter(is_in_pod).collect()
    }
}
