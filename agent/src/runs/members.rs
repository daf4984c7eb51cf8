//! The PyTorch processes of every pod that has one that polls, holds a GPU or has a process group.

use std::collections::{BTreeMap, BTreeSet};

use gputrace_gpu::Visibility;
use gputrace_kineto::{HostPid, ProcessId};
use gputrace_node::host::environment::Environment;
use gputrace_node::host::watchdog::Subject;
use gputrace_node::host::{devices, process};
use gputrace_node::processes::census::{Census, Group, Scan};
use gputrace_node::processes::process::{Process, Role};
use gputrace_protocol::{Member, PodRef, RequestRef, RosterPod, SurveyRequest, Worker};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

const LOCAL_RANK_VARIABLES: [&str; 3] = ["LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"];
const NODE_RANK_VARIABLES: [&str; 3] = ["GROUP_RANK", "NODE_RANK", "SLURM_NODEID"];

/// Lists the members of the pods that these processes are in, each pod with its uid.
pub fn members(
    census: &Census,
    scan: &Scan,
    node: &str,
    pids: impl Iterator<Item = HostPid>,
) -> Vec<(String, RosterPod)> {
    let mut namespaces = BTreeMap::<_, BTreeSet<_>>::new();
    for pod in pids.filter_map(|pid| census.pods.owner_of(pid)?.pod().cloned()) {
        namespaces.entry(pod.namespace.clone()).or_default().insert((pod.name.clone(), pod.uid.clone()));
    }
    let mut all = Vec::new();
    for (namespace, pods) in namespaces {
        let question = SurveyRequest {
            request: RequestRef { namespace: namespace.clone(), ..RequestRef::default() },
            pods: Some(pods.iter().cloned().map(|(name, uid)| PodRef { name, uid }).collect()),
            ..SurveyRequest::default()
        };
        for ((name, uid), group) in pods.into_iter().zip(census.take(scan, &question)) {
            let members =
                group.processes.iter().filter_map(|process| member(census, node, &group, process)).collect();
            all.push((uid, RosterPod { namespace: namespace.clone(), name, members, log: None }));
        }
    }
    all
}

fn member(census: &Census, node: &str, group: &Group, process: &Process) -> Option<Member> {
    let is_worker = is_worker(census, group, process);
    // Loaders come and go with each epoch, and would only make the roster change.
    let is_listed = is_worker || (process.polls() && matches!(process.role, Role::Launcher | Role::Unsure));
    let worker = is_listed.then(|| describe(census, node, process))??;
    Some(Member { process: process::to_wire(process.id), is_worker, worker })
}

/// Whether a run counts the process among its workers. One that does not poll counts only if it
/// should be polling, is surely a worker, or runs PyTorch on a GPU.
fn is_worker(census: &Census, group: &Group, process: &Process) -> bool {
    let may_be_a_rank = |child: &Process| {
        child.silence.is_some()
            || child.role == Role::Starting
            || (child.polls() && !matches!(child.role, Role::Loader | Role::Helper))
    };
    let id = process.id;
    match process.role {
        _ if process.silence.is_some() => true,
        Role::Loader | Role::Starting => false,
        Role::Worker => true,
        _ if !process.polls() => {
            let has_torch = move || process::has_loaded(id.pid, &["libtorch"]);
            process.holds_gpu && census.watchdog.run(Subject::Memory(id), has_torch) == Ok(true)
        }
        // A parent of workers is most likely their launcher.
        Role::Unsure => !group.processes.iter().any(|child| child.parent == id.pid && may_be_a_rank(child)),
        _ => false,
    }
}

fn describe(census: &Census, node: &str, process: &Process) -> Option<Worker> {
    let (pid, rank) = (process.id.pid, process.rank);
    // Where the global rank is in doubt, these are inherited too.
    let number = |names: [&str; 3]| {
        rank.and(names.iter().find_map(|name| process.environment.get(name)?.parse().ok()))
    };
    Some(Worker {
        id: format!("{pid}-{}", process.id.start_time),
        rank,
        local_rank: number(LOCAL_RANK_VARIABLES),
        node_rank: number(NODE_RANK_VARIABLES),
        pod: process.pod.clone(),
        container: process.container.clone()?,
        node: node.to_owned(),
        pid: process.pid,
        start_time: Timestamp::from_second((Timestamp::now() - process.age).as_second()).ok().map(Time),
        alive: true,
        carried_over: false,
        gpus: census.gpus.held_by(pid).into_iter().map(|gpu| gpu.index).collect(),
        visible_gpus: visible_gpus(census, process.id).unwrap_or_default(),
    })
}

/// The indexes of the GPUs that a process's variables and device files let it use.
fn visible_gpus(census: &Census, id: ProcessId) -> Option<Vec<i64>> {
    let inventory = census.gpus.watcher.inventory().filter(|inventory| !inventory.gpus.is_empty())?;
    let look = move || (Environment::effective(id.pid, None), devices::gpu_minors(id.pid));
    let (environment, minors) = census.watchdog.run(Subject::Files(id), look).ok()?;
    let visible = inventory.visible_gpus(Visibility {
        cuda_visible_devices: environment.get("CUDA_VISIBLE_DEVICES"),
        nvidia_visible_devices: environment.get("NVIDIA_VISIBLE_DEVICES"),
        device_minors: minors.as_deref(),
    });
    Some(visible.iter().map(|gpu| gpu.index).collect())
}
