//! Which processes have loaded PyTorch, and which build of it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use gputrace_kineto::ProcessId;
use gputrace_protocol::PodContents;

use crate::host::pytorch::{self, Build};
use crate::host::watchdog::{Pending, Subject, Watchdog};
use crate::processes::census::Group;
use crate::processes::process::{Process, Role};
use crate::processes::{ranks, roles};

/// Of one group. Each look has a thread.
const MAX_LOOKS: usize = 128;

pub type Builds = HashMap<ProcessId, Build>;

/// The looks for [`Builds`], which have begun.
pub struct PendingBuilds(Vec<(ProcessId, Pending<Option<Build>>)>);

impl PendingBuilds {
    pub fn wait(self) -> Builds {
        self.0.into_iter().filter_map(|(id, look)| Some((id, look.wait().ok()??))).collect()
    }
}

/// Begins to read the build of each process that has one. A loader has its parent's.
pub fn builds(groups: &[Group], watchdog: &Watchdog) -> PendingBuilds {
    let start = |process: &Process| {
        let id = process.id;
        (id, watchdog.start(Subject::Files(id), move || Build::of(id)))
    };
    let wanted = groups.iter().flat_map(|group| {
        group
            .processes
            .iter()
            .filter(|process| process.polls() || process.role != Role::Loader)
            .take(MAX_LOOKS)
    });
    PendingBuilds(wanted.map(start).collect())
}

/// One warning for each of these builds that the variable harms.
pub fn version_warnings(builds: &Builds) -> Vec<String> {
    builds.values().filter_map(Build::warning).collect::<BTreeSet<_>>().into_iter().collect()
}

/// The looks for what each pod is running, which have begun.
pub struct PendingContents(Vec<(String, PodLook)>);

enum PodLook {
    Training,
    /// Whether each of its processes has loaded PyTorch.
    Processes(Vec<Pending<bool>>),
}

impl PendingContents {
    /// Gives each pod's contents by its name. A pod that cannot be told is left out.
    pub fn wait(self) -> BTreeMap<String, PodContents> {
        let of_pod = |look| {
            let PodLook::Processes(looks) = look else { return Some(PodContents::Training) };
            let loaded: Vec<_> = looks.into_iter().map(|look| look.wait().ok()).collect::<Option<_>>()?;
            Some(if loaded.contains(&true) { PodContents::PyTorch } else { PodContents::NoPyTorch })
        };
        self.0.into_iter().filter_map(|(pod, look)| Some((pod, of_pod(look)?))).collect()
    }
}

/// Begins to find out what each pod in which nothing polls is running.
pub fn contents(groups: &[Group], watchdog: &Watchdog) -> PendingContents {
    let of_pod = |processes: &[Process]| {
        let has_rank = |process| roles::shows_training(process) || ranks::claimed(process).is_some();
        if processes.iter().any(has_rank) {
            return Some(PodLook::Training);
        }
        if processes.is_empty()
            || processes.len() > MAX_LOOKS
            || processes.iter().any(|process| !process.is_readable)
        {
            return None;
        }
        let start = |process: &Process| {
            let id = process.id;
            watchdog.start(Subject::Memory(id), move || pytorch::package_folder(id).is_some())
        };
        Some(PodLook::Processes(processes.iter().map(start).collect()))
    };
    let silent = groups.iter().filter(|group| !group.processes.iter().any(Process::polls));
    let looks =
        silent.filter_map(|group| Some((group.pod.as_ref()?.name.clone(), of_pod(&group.processes)?)));
    PendingContents(looks.collect())
}
