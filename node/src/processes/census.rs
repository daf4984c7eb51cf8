//! Gathers what `/proc` and the other parts show of the processes that a request may reach.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use gputrace_kineto::{HostPid, JobId, Lineage, Pids, Selection};
use gputrace_protocol::{CaptureKind, PodRef, SurveyRequest};
use jiff::Timestamp;

use crate::daemon::networks::{Network, Networks, Unserved};
use crate::daemon::registry::Registry;
use crate::host::environment::{Environment, USE_DAEMON};
use crate::host::process;
use crate::host::watchdog::{Subject, Watchdog};
use crate::pods::{Owner, Pods};
use crate::processes::holds::Holds;
use crate::processes::learned::Learned;
use crate::processes::process::{Process, Role};
use crate::processes::{ranks, roles};
use crate::telemetry::gpus::Gpus;

/// Finds processes, in two steps: [`Self::scan`] brings the node up to date, and [`Self::take`] only reads.
pub struct Census {
    pub pods: Arc<Pods>,
    /// Absent for a standalone agent, which has its one socket from the start.
    pub networks: Option<Networks>,
    pub registry: Arc<Registry>,
    pub holds: Arc<Holds>,
    pub learned: Arc<Learned>,
    pub gpus: Gpus,
    pub watchdog: Arc<Watchdog>,
}

/// Every process of the node at one moment, with its network.
pub struct Scan(Vec<(HostPid, Network)>);

impl Scan {
    pub fn pids(&self) -> impl Iterator<Item = HostPid> {
        self.0.iter().map(|(pid, _)| *pid)
    }
}

/// The processes of one pod or, for a `node` target, all that the request's namespace may reach.
#[derive(Default)]
pub struct Group {
    /// Absent for a `node` target.
    pub pod: Option<PodFacts>,
    pub selection: Selection,
    pub processes: Vec<Process>,
    /// The lineages of processes that polled in the last minute, and have ended.
    pub ended: Vec<Lineage>,
    pub now: Timestamp,
}

#[derive(Default)]
pub struct PodFacts {
    pub name: String,
    pub ready: bool,
    /// Its spec sets `KINETO_USE_DAEMON`, whatever its processes show.
    pub declares_variable: bool,
}

impl Census {
    /// Lists the node's processes. On the way it serves new libkineto clients, and notes who has loaders.
    pub fn scan(&self) -> Scan {
        let processes = match &self.networks {
            Some(networks) => networks.scan(),
            None => process::all_pids().into_iter().map(|pid| (pid, Network::default())).collect(),
        };
        let near_clients =
            processes.iter().filter(|(_, network)| network.has_clients || self.networks.is_none());
        for &(loader, _) in near_clients.filter(|(pid, _)| process::is_named(*pid, roles::LOADER_THREAD)) {
            if let Some(parent) = process::stat(loader).and_then(|stat| process::stat(HostPid(stat.ppid))) {
                self.learned.note_loaders(process::id_of(&parent));
            }
        }
        Scan(processes)
    }

    /// Describes the processes that a request reaches: one group for each of its pods, in their order.
    pub fn take(&self, scan: &Scan, question: &SurveyRequest) -> Vec<Group> {
        self.take_for(CaptureKind::Trace, scan, question)
    }

    /// Does the same for any kind of capture. The kind decides which of a whole node's processes are worth a look.
    pub fn take_for(&self, kind: CaptureKind, scan: &Scan, question: &SurveyRequest) -> Vec<Group> {
        let mut groups = self.empty_groups(question);
        let mut pollers: HashMap<_, _> =
            self.registry.pollers().into_iter().map(|polling| (polling.process.id, polling)).collect();
        let polling_pids: HashSet<_> = pollers.keys().map(|id| id.pid).collect();
        let is_by_node = question.pods.is_none();

        let mut found = Vec::new();
        for &(pid, ref network) in &scan.0 {
            let Some(owner) = self.pods.owner_of(pid) else { continue };
            let Some(index) = self.group_of(question, &owner) else { continue };
            let Some(stat) = process::stat(pid) else { continue };
            let (id, parent) = (process::id_of(&stat), HostPid(stat.ppid));
            let (kineto, holds_gpu) = (pollers.remove(&id), !self.gpus.held_by(pid).is_empty());
            // A node has thousands of processes, and a pod has a pause process.
            let may_matter = || match kind {
                CaptureKind::Trace => needs_explaining(network),
                CaptureKind::Inspection => process::runs_python(pid),
            };
            let is_bystander = matches!(owner, Owner::Pod { container: None, .. })
                || (is_by_node && groups[index].selection.pids == Pids::All && !may_matter());
            if is_bystander && kineto.is_none() && !holds_gpu && !polling_pids.contains(&parent) {
                continue;
            }
            let memory = self.watchdog.start(Subject::Memory(id), move || {
                (process::arguments(pid), Environment::read(pid).unwrap_or_default())
            });
            let (lineage, learned) = (process::lineage(pid), self.learned.of(id));
            let inner = lineage.0.first().and_then(|own| own.container).filter(|_| !is_by_node);
            let process = Process {
                id,
                parent,
                pid: inner.map_or(pid.0, |inner| inner.0),
                lineage,
                pod: owner.pod().map(|pod| pod.name.clone()).unwrap_or_default(),
                container: match owner {
                    Owner::Pod { container, .. } => container,
                    Owner::Node | Owner::UnknownPod => Some(String::new()),
                },
                age: process::age(id),
                name: stat.comm,
                threads: process::thread_names(pid),
                is_readable: false,
                arguments: Vec::new(),
                environment: Environment::default(),
                holds_gpu,
                has_had_loaders: learned.has_had_loaders,
                network: network.clone(),
                kineto,
                silence: None,
                holds: self.holds.of(id),
                role: Role::Other,
                rank: learned.rank,
            };
            found.push((index, process, memory));
        }
        for (index, mut process, memory) in found {
            if let Ok(memory) = memory.wait() {
                ((process.arguments, process.environment), process.is_readable) = (memory, true);
            }
            groups[index].processes.push(process);
        }
        for polling in pollers.into_values() {
            if let Some(index) = self.group_of(question, &self.pods.owner(&polling.client.placements))
                && !process::is_alive(polling.process.id)
            {
                groups[index].ended.push(polling.process.lineage);
            }
        }
        groups.iter_mut().for_each(Group::classify);
        groups
    }

    fn empty_groups(&self, question: &SurveyRequest) -> Vec<Group> {
        let pids = if question.pods.is_none() {
            Pids::host(&question.pids)
        } else {
            Pids::container(&question.pids)
        };
        let selection = Selection { job: question.job_id.map(JobId), pids };
        let group =
            |pod| Group { pod, selection: selection.clone(), now: Timestamp::now(), ..Group::default() };
        match &question.pods {
            None => vec![group(None)],
            Some(pods) => pods.iter().map(|pod| group(Some(self.pod_facts(question, pod)))).collect(),
        }
    }

    /// The index of the group that a process belongs to, if the request reaches it.
    fn group_of(&self, question: &SurveyRequest, owner: &Owner) -> Option<usize> {
        let in_container = match (&question.container, owner) {
            (None, _) | (_, Owner::Pod { container: None, .. }) => true,
            (Some(wanted), Owner::Pod { container: Some(name), .. }) => wanted == name,
            (Some(_), Owner::Node | Owner::UnknownPod) => false,
        };
        if !in_container || !self.pods.may_reach(&question.request.namespace, owner) {
            return None;
        }
        let Some(pods) = &question.pods else { return Some(0) };
        let uid = &owner.pod()?.uid;
        pods.iter().position(|pod| pod.uid == *uid)
    }

    fn pod_facts(&self, question: &SurveyRequest, PodRef { name, uid }: &PodRef) -> PodFacts {
        let pod = self.pods.by_uid(uid).unwrap_or_default();
        let declares_variable = pod.containers.iter().any(|container| {
            question.container.as_ref().is_none_or(|wanted| *wanted == container.name)
                && container.environment.has(USE_DAEMON)
        });
        PodFacts { name: name.clone(), ready: pod.is_ready, declares_variable }
    }
}

impl Group {
    /// Works out each process's role and rank from the whole group. A rank that a trace told stays, if no other is found.
    pub(crate) fn classify(&mut self) {
        let (roles, silences) = (roles::assign(&self.processes), roles::silences(&self.processes));
        let ranks = ranks::assign(&self.processes, &roles);
        for (index, process) in self.processes.iter_mut().enumerate() {
            process.role = roles[index];
            process.silence = silences[index];
            process.rank = ranks[index].or(process.rank);
        }
    }
}

/// Whether a process in this network may be a client that we have not heard.
fn needs_explaining(network: &Network) -> bool {
    network.awaits_client || matches!(network.unserved, Some(Unserved::InUse | Unserved::OwnDynolog))
}
