//! One inspection of this machine's processes, with no daemon and no data folder.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::bail;
use gputrace_inspect::Inspection;
use gputrace_inspect::read::{ReadError, Readers};
use gputrace_protocol::{CaptureKind, InspectionTerms, RequestRef, SurveyRequest};

use crate::capture::inspection::reading::Inspector;
use crate::capture::inspection::survey;
use crate::change::Listener;
use crate::daemon::registry::Registry;
use crate::host::watchdog::{LOOK_TIMEOUT, Watchdog};
use crate::metrics::Metrics;
use crate::pods::{LOCAL_NAMESPACE, Pods};
use crate::processes::census::Census;
use crate::processes::holds::Holds;
use crate::telemetry::gpus::Gpus;

/// How long NVML gets to say which process holds which GPU.
const WAIT_FOR_GPUS: Duration = Duration::from_secs(1);

pub struct LocalInspection {
    /// This machine's name.
    pub node: String,
    /// These processes and their descendants. Empty means all.
    pub pids: Vec<i32>,
    pub job_id: Option<i64>,
    /// The count of processes is filled in here.
    pub terms: InspectionTerms,
    pub most_cores: f64,
}

impl LocalInspection {
    /// Gives each process's pid with its inspection. Fails if no process matches.
    pub fn run(self) -> anyhow::Result<Vec<(i32, Result<Inspection, ReadError>)>> {
        let (census, request) =
            (census()?, RequestRef { namespace: LOCAL_NAMESPACE.to_owned(), ..RequestRef::default() });
        let question =
            SurveyRequest { request, pids: self.pids, job_id: self.job_id, ..SurveyRequest::default() };
        let groups = census.take_for(CaptureKind::Inspection, &census.scan(), &question);
        let (processes, problems) = survey::choose(&groups, &census.watchdog);
        if let Some(problem) = problems.first() {
            let others =
                if rustix::process::geteuid().is_root() { "" } else { " Another user's job needs sudo." };
            bail!("{}{others}", problem.failure.message);
        }
        let inspector =
            Inspector { node: &self.node, readers: &Readers::new(self.most_cores), gpus: &census.gpus };
        let outcomes = inspector.inspect(
            &processes,
            InspectionTerms { processes: processes.len(), ..self.terms },
            || true,
        );
        Ok(processes.iter().map(|process| process.pid).zip(outcomes.unwrap_or_default()).collect())
    }
}

fn census() -> std::io::Result<Census> {
    let (listener, began): (Listener, _) = (Arc::new(drop), Instant::now());
    let watcher = gputrace_gpu::Watcher::start(gputrace_gpu::Settings::default(), drop)?;
    let is_known =
        || watcher.sample().is_some() || watcher.inventory().is_some_and(|found| found.gpus.is_empty());
    while !is_known() && began.elapsed() < WAIT_FOR_GPUS {
        std::thread::sleep(WAIT_FOR_GPUS / 100);
    }
    Ok(Census {
        pods: Arc::new(Pods::standalone()),
        networks: None,
        registry: Arc::new(Registry::new(Arc::clone(&listener), Metrics::new().0)),
        holds: Arc::new(Holds::new(listener)),
        learned: Arc::default(),
        gpus: Gpus { watcher },
        watchdog: Arc::new(Watchdog::new(LOOK_TIMEOUT)),
    })
}
