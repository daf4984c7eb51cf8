//! One process, with all that a capture of any kind needs to know of it.

use std::collections::BTreeMap;
use std::time::Duration;

use gputrace_kineto::{HostPid, Lineage, ProcessId};
use gputrace_protocol::CaptureKind;

use crate::daemon::networks::Network;
use crate::daemon::registry::Polling;
use crate::host::environment::Environment;
use crate::processes::holds::Hold;

/// A process, whether or not it polls.
pub struct Process {
    pub id: ProcessId,
    pub parent: HostPid,
    pub lineage: Lineage,
    /// As `target.pids` numbers it.
    pub pid: i32,
    /// Empty outside any pod.
    pub pod: String,
    /// Absent while the container's name is not known, and empty outside any pod.
    pub container: Option<String>,
    pub age: Duration,
    /// The name of its main thread.
    pub name: String,
    /// The names of all its threads.
    pub threads: Vec<String>,
    /// False when a read of its memory hangs. It then shows no arguments and no environment.
    pub is_readable: bool,
    pub arguments: Vec<String>,
    pub environment: Environment,
    /// NVML shows a context of its own.
    pub holds_gpu: bool,
    /// It was once seen with a DataLoader worker.
    pub has_had_loaders: bool,
    pub network: Network,
    /// What libkineto's daemon knows of it, if it has polled in the last minute.
    pub kineto: Option<Polling>,
    /// Why it should be polling, if it is not.
    pub silence: Option<Silence>,
    /// The request that has it now, for each kind of capture.
    pub holds: BTreeMap<CaptureKind, Hold>,
    pub role: Role,
    /// Its global rank, where that is beyond doubt.
    pub rank: Option<i32>,
}

/// What a process does in its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Worker,
    /// It may be a worker. It is captured, but not missed if it records nothing.
    Unsure,
    Launcher,
    Loader,
    /// A compile worker, or what will most likely be a loader.
    Helper,
    /// Too young to tell. It is not traced yet: a loader that ends during a trace takes the job with it.
    Starting,
    /// It polls, but its memory cannot be read. It is not traced, for the same reason.
    Unknown,
    /// It shows no sign of PyTorch.
    Other,
}

impl Role {
    /// The word that `ps` shows.
    pub fn name(self) -> &'static str {
        match self {
            Self::Worker => "worker",
            Self::Unsure => "unsure",
            Self::Launcher => "launcher",
            Self::Loader => "loader",
            Self::Helper => "helper",
            Self::Starting => "starting",
            Self::Unknown => "unknown",
            Self::Other => "other",
        }
    }
}

/// Why a process that does not poll would be expected to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Silence {
    /// It is a rank of a torchrun that polls.
    Rank,
    /// It holds a GPU, and it has the variable or its parent polls. Most likely it was forked.
    GpuHolder,
}

impl Process {
    pub fn polls(&self) -> bool {
        self.kineto.is_some()
    }
}

/// Builds processes for the tests of their readers.
#[cfg(test)]
impl Process {
    /// An hour-old Python process that polls each second, and uses CPU.
    pub(crate) fn example(pid: i32, parent: i32) -> Self {
        use gputrace_kineto::{ContainerPid, JobId, Relative};

        use crate::daemon::registry::Client;
        use crate::host::environment::USE_DAEMON;

        let relative = |pid| Relative { host: HostPid(pid), container: Some(ContainerPid(pid)) };
        let (id, lineage) =
            (ProcessId { pid: HostPid(pid), start_time: 0 }, Lineage(vec![relative(pid), relative(parent)]));
        let process = gputrace_kineto::Process { id, job: JobId(0), lineage: lineage.clone() };
        Self {
            id,
            parent: HostPid(parent),
            lineage,
            pid,
            pod: "trainer".into(),
            container: Some("main".into()),
            age: Duration::from_hours(1),
            name: "python".into(),
            arguments: vec!["python".into(), "train.py".into()],
            environment: Environment::from_pairs([(USE_DAEMON, "1")]),
            threads: Vec::new(),
            holds_gpu: false,
            network: Network::default(),
            is_readable: true,
            has_had_loaders: false,
            kineto: Some(Polling { process, client: Client::default() }),
            holds: BTreeMap::new(),
            role: Role::Other,
            silence: None,
            rank: None,
        }
        .with_cpu(100)
    }

    pub(crate) fn with_cpu(self, ticks: u64) -> Self {
        self.using_each_second(ticks, Duration::ZERO)
    }

    /// `waited` is the time that it waits for a core.
    pub(crate) fn using_each_second(mut self, ticks: u64, waited: Duration) -> Self {
        for second in 0..4 {
            let sent = jiff::Timestamp::from_second(i64::from(second) - 3).unwrap();
            let cadence = &mut self.kineto.as_mut().unwrap().client.cadence;
            cadence.note(sent, sent);
            cadence.note_usage(crate::daemon::cadence::Usage {
                cpu_ticks: ticks * u64::from(second),
                waited: waited * second,
                ..Default::default()
            });
        }
        self
    }

    pub(crate) fn with_env(self, pairs: &[(&str, &str)]) -> Self {
        Self { environment: Environment::from_pairs(pairs.iter().copied()), ..self }
    }

    pub(crate) fn named(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    pub(crate) fn spawned(self) -> Self {
        Self { arguments: vec!["python".into(), "--multiprocessing-fork".into()], ..self }
    }

    pub(crate) fn young(self) -> Self {
        Self { age: Duration::from_secs(3), ..self }
    }

    pub(crate) fn on_a_gpu(self) -> Self {
        Self { holds_gpu: true, ..self }
    }

    pub(crate) fn mute(self) -> Self {
        Self { kineto: None, ..self }
    }

    pub(crate) fn in_a_process_group(self) -> Self {
        Self { threads: vec!["pt_gloo_runloop".into()], ..self }
    }
}
