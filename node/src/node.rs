//! Wires the parts of a node together. Only a program's top level holds the whole.

use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use gputrace_gpu::{Container, GpuCollector, MetricsOptions};
use gputrace_inspect::read::Readers;
use gputrace_kineto::HostPid;
use gputrace_protocol::retention::Retention;
use gputrace_protocol::storage::StorageState;
use jiff::Timestamp;

use crate::artifacts::data_folder::DataFolder;
use crate::artifacts::store::Store;
use crate::capture::kineto::preflight::checks::Preflight;
use crate::capture::service::Captures;
use crate::capture::tools::Tools;
use crate::change::Listener;
use crate::daemon::base_config::BaseConfig;
use crate::daemon::lookups::Lookups;
use crate::daemon::networks::Networks;
use crate::daemon::registry::Registry;
use crate::daemon::responder::Responder;
use crate::flags::NodeFlags;
use crate::host::notifier::Notifier;
use crate::host::space::MIB;
use crate::host::watchdog::{LOOK_TIMEOUT, Watchdog};
use crate::metrics::Metrics;
use crate::pods::Pods;
use crate::processes::census::Census;
use crate::processes::holds::Holds;
use crate::processes::learned::Learned;
use crate::supervisor::Supervisor;
use crate::telemetry::gpus::Gpus;
use crate::telemetry::logs::Logs;

/// What a program tells its node.
pub struct Setup {
    /// The node's name.
    pub name: String,
    pub mode: Mode,
    pub flags: NodeFlags,
    pub folder: DataFolder,
    pub retention: Retention,
    pub listener: Listener,
    pub supervisor: Supervisor,
}

pub enum Mode {
    /// It finds and serves every pod's network namespace by itself.
    Cluster { pods: Arc<Pods>, has_bucket: bool },
    /// It serves only the sockets that the program gives to [`Node::responder`].
    Standalone,
}

pub struct Node {
    pub responder: Responder,
    pub base_config: Arc<BaseConfig>,
    pub census: Arc<Census>,
    pub preflight: Preflight,
    pub captures: Arc<Captures>,
    pub store: Arc<Store>,
    pub gpus: Gpus,
    pub logs: Arc<Logs>,
    pub metrics: Metrics,
    retention: Retention,
}

impl Node {
    /// Starts the parts, and gives them with the registry of their metrics. The program then calls
    /// [`Captures::recover`] once, and [`Self::sweep`] every few seconds.
    pub fn start(setup: Setup) -> anyhow::Result<(Self, prometheus_client::registry::Registry)> {
        let Setup { name, mode, flags, folder, retention, listener, supervisor } = setup;
        let (metrics, mut exported) = Metrics::new();
        let (pods, first_storage_state) = match &mode {
            Mode::Cluster { pods, has_bucket: true } => (Arc::clone(pods), StorageState::Uploading),
            Mode::Cluster { pods, has_bucket: false } => (Arc::clone(pods), StorageState::OnNode),
            Mode::Standalone => (Arc::new(Pods::standalone()), StorageState::OnNode),
        };
        let responder = start_daemon(&listener, &metrics, &supervisor)?;
        let registry = Arc::clone(&responder.registry);
        let base_config = Arc::new(BaseConfig::new(flags.base_config.clone()));
        let store = Arc::new(Store::open(folder, u64::from(flags.min_free_mib) * MIB));
        let logs = Arc::new(Logs::new(Arc::clone(&store)));
        // With no operator to say whose run a process is, its Slurm job says.
        let jobs = matches!(mode, Mode::Standalone).then(|| Arc::clone(&registry));
        let gpus = start_gpus(&flags, &logs, jobs, &listener, &supervisor)?;
        exported.register_collector(gpu_collector(&name, &flags, &gpus, Arc::clone(&pods)));

        let (holds, learned) = (Arc::new(Holds::new(Arc::clone(&listener))), Arc::new(Learned::default()));
        let watchdog = Arc::new(Watchdog::new(LOOK_TIMEOUT));
        let census = Arc::new(Census {
            pods: Arc::clone(&pods),
            networks: matches!(mode, Mode::Cluster { .. })
                .then(|| Networks::new(responder.clone(), Arc::clone(&pods))),
            registry: Arc::clone(&registry),
            holds: Arc::clone(&holds),
            learned: Arc::clone(&learned),
            gpus: gpus.clone(),
            watchdog: Arc::clone(&watchdog),
        });
        let readers =
            (!flags.no_inspection).then(|| Readers::new(f64::from(flags.max_sampler_cpu_percent) / 100.0));
        let preflight = Preflight {
            node: name.clone(),
            base_config: Arc::clone(&base_config),
            recent_storage_use: Arc::default(),
            pods: Arc::clone(&pods),
            holds: Arc::clone(&holds),
            learned: Arc::clone(&learned),
            store: Arc::clone(&store),
            gpus: gpus.clone(),
            readers: readers.clone(),
            watchdog,
        };
        let tools = Tools {
            node: name,
            max_trace_bytes: u64::from(flags.max_trace_mib) * MIB,
            first_storage_state,
            pods,
            registry,
            base_config: Arc::clone(&base_config),
            holds,
            learned,
            notifier: Notifier::start(&supervisor)
                .context("cannot use inotify; raise fs.inotify.max_user_instances")?,
            store: Arc::clone(&store),
            gpus: gpus.clone(),
            readers,
            metrics: metrics.clone(),
            listener,
            supervisor,
        };
        let captures = Arc::new(Captures::new(preflight.clone(), tools));
        let node = Self {
            responder,
            base_config,
            census,
            preflight,
            captures,
            store,
            gpus,
            logs,
            metrics,
            retention,
        };
        Ok((node, exported))
    }

    /// Forgets and deletes what is over. An error means that the program must start again.
    ///
    /// `is_in_status` says whether the status of the request with this uid has its latest report.
    pub fn sweep(&self, is_in_status: impl Fn(&str) -> bool) -> anyhow::Result<()> {
        let (now, Store { folder, catalog, .. }) = (Timestamp::now(), &*self.store);
        ensure!(!self.gpus.watcher.has_panicked(), "a thread that watches the GPUs panicked");
        self.responder.registry.expire();
        self.census.learned.forget_ended();
        // Reading it logs a change or a mistake, also while no request comes.
        self.base_config.get();
        self.captures.sweep(now, is_in_status);
        match folder.make() {
            Ok(()) => self.logs.expire(self.retention),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound && folder.is_orphaned() => {
                bail!(
                    "{} was removed on the node; the agent ends, so that it is mounted again",
                    folder.root().display()
                );
            }
            // It may be another user's now, so nothing in it is touched.
            Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => return Ok(()),
            Err(_) => {}
        }
        // Each request, and `doctor`, says why the folder cannot be written.
        if let Err(error) = catalog.restore() {
            tracing::debug!(%error, "cannot write the catalog");
        }
        if let Err(error) = catalog.expire(self.retention, now) {
            tracing::warn!(%error, "cannot delete an expired trace");
        }
        self.metrics.kept_bytes.set(catalog.bytes().try_into().unwrap_or(i64::MAX));
        Ok(())
    }
}

fn start_daemon(
    listener: &Listener,
    metrics: &Metrics,
    supervisor: &Supervisor,
) -> std::io::Result<Responder> {
    let registry = Arc::new(Registry::new(Arc::clone(listener), metrics.clone()));
    let lookups = Arc::new(Lookups::new(Arc::clone(&registry), metrics.clone()));
    let queue = Arc::clone(&lookups);
    supervisor.spawn("lookups", move || queue.run())?;
    Ok(Responder { registry, lookups, metrics: metrics.clone(), supervisor: supervisor.clone() })
}

/// Watches the GPUs, and logs each sample. The processes in `jobs` are logged by their Slurm jobs.
fn start_gpus(
    flags: &NodeFlags,
    logs: &Arc<Logs>,
    jobs: Option<Arc<Registry>>,
    listener: &Listener,
    supervisor: &Supervisor,
) -> std::io::Result<Gpus> {
    let (logs, supervisor) = ((!flags.no_gpu_log).then(|| Arc::clone(logs)), supervisor.clone());
    Gpus::start(flags, Arc::clone(listener), move |inventory, sample| {
        let Some(logs) = &logs else { return };
        supervisor.run("gpu-sampler", || {
            let pollers = jobs.iter().flat_map(|registry| registry.pollers());
            let by_job: Vec<_> =
                pollers.map(|polling| (polling.process.job, polling.process.id.pid)).collect();
            logs.append(inventory, sample, &by_job);
            Ok(())
        });
    })
}

fn gpu_collector(
    node: &str,
    flags: &NodeFlags,
    gpus: &Gpus,
    pods: Arc<Pods>,
) -> Box<dyn prometheus_client::collector::Collector> {
    let options = MetricsOptions { node: node.to_owned(), dcgm: flags.dcgm_metrics };
    Box::new(GpuCollector::new(gpus.watcher.clone(), options, move |pid| {
        let owner = pods.owner_of(HostPid(pid))?;
        let container = owner.container().map(|container| container.name.clone()).unwrap_or_default();
        owner.pod().map(|pod| Container {
            namespace: pod.namespace.clone(),
            pod: pod.name.clone(),
            container,
        })
    }))
}
