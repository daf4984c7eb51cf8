//! Wires the agent's parts together, starts them in order, and stops them.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use gputrace_api::{AgentInfo, GpuNodeStatus};
use gputrace_gpu::Inventory;
use gputrace_node::artifacts::data_folder::{DataFolder, Place};
use gputrace_node::artifacts::store;
use gputrace_node::capture::uploads::Location;
use gputrace_node::change::Change;
use gputrace_node::metrics::Metrics;
use gputrace_node::node::{Mode, Node, Setup};
use gputrace_node::pods::Pods;
use gputrace_node::supervisor::Supervisor;
use gputrace_protocol::{Capability, Event, Purpose};
use gputrace_service::tls::Identity;
use gputrace_service::{Bucket, Readiness, Tasks, serve_probes, serve_tls};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::Client;
use tokio::sync::{Notify, broadcast, mpsc, watch};
use tokio::time::{sleep, timeout};

use crate::entry::node_entry;
use crate::files::Files;
use crate::runs::live::Meters;
use crate::runs::paces::Paces;
use crate::runs::roster::WorkerIndex;
use crate::runs::watcher::StepWatcher;
use crate::server::{self, Server};
use crate::settings::Settings;
use crate::status_writer::StatusWriter;
use crate::surveyor::Surveyor;
use crate::uploader::Uploader;
use crate::{allocator, inventory, pods, registration};

/// How often to look for new clients and workers, and to forget what is over. A survey looks at once.
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);
/// An operator that falls further behind than this many events must connect again.
const EVENT_BACKLOG: usize = 1024;
/// How long a stopping agent waits for its last entries to be written, and how often it looks.
const LAST_WRITE_TIMEOUT: Duration = Duration::from_secs(5);
const LAST_WRITE_INTERVAL: Duration = Duration::from_millis(100);

/// Where the node's changes go.
#[derive(Clone)]
struct Outlets {
    events: broadcast::Sender<Event>,
    status_writer: Arc<StatusWriter>,
    upload_due: Arc<Notify>,
    inventory: watch::Sender<Option<Arc<Inventory>>>,
}

pub async fn run(settings: &Settings, mut stopping: watch::Receiver<bool>) -> anyhow::Result<()> {
    if settings.flags.purge {
        store::purge(&settings.data_dir())?;
        serve_probes(&settings.probes, Metrics::new().1).await?.set_ready();
        return Ok(stopping.wait_for(|&stop| stop).await.map(drop)?);
    }
    let client = Client::try_default()
        .await
        .context("no cluster: run in a pod, set KUBECONFIG, or use --standalone")?;
    let (died, mut deaths) = mpsc::unbounded_channel();
    let supervisor = Supervisor::new(move |error| drop(died.send(error)));
    let (pods, bucket) = (Arc::new(Pods::in_cluster(&settings.namespace)), settings.storage.bucket());
    let outlets = Outlets::new(&client);
    let mode = Mode::Cluster { pods: Arc::clone(&pods), has_bucket: bucket.is_some() };
    let (node, metrics) = start_node(settings, mode, outlets.clone(), supervisor.clone())?;
    let readiness = serve_probes(&settings.probes, metrics).await?;

    // From here on, polls are answered and open traces collected, even while the API server is away.
    node.captures.recover();
    let mut tasks = Tasks::default();
    let (status, (is_listed, pods_listed)) = (watch::Sender::default(), watch::channel(false));
    let (name, events, found) = (&settings.node, outlets.events.clone(), outlets.inventory.subscribe());
    tasks.spawn("the watch of pods", pods::follow(client.clone(), name.clone(), pods, events, is_listed));
    tasks.spawn("the inventory", inventory::follow(client.clone(), name.clone(), found, status.clone()));
    let uploader = start_uploads(&node, bucket.clone(), &outlets.upload_due, &mut tasks);
    let server = assemble_server(name, &node, bucket, &outlets.events);
    let watcher = StepWatcher {
        workers: Arc::clone(&server.workers),
        holds: Arc::clone(&node.census.holds),
        paces: Arc::clone(&server.paces),
        events: outlets.events.clone(),
        reads_recorders: !settings.no_step_watch && !settings.flags.no_inspection,
    };
    supervisor.spawn("steps", move || watcher.run())?;
    let sweeper = Sweeper {
        node,
        workers: Arc::clone(&server.workers),
        meters: Arc::clone(&server.meters),
        status_writer: Arc::clone(&outlets.status_writer),
        status: status.clone(),
    };
    // A thread that sleeps costs one wakeup a sweep, and a task that hands work to one costs six.
    supervisor.spawn("sweep", move || sweeper.run())?;

    tokio::select! {
        Err(error) = serve(settings, client, server, pods_listed, status, readiness) => return Err(error),
        error = tasks.first_death() => return Err(error),
        Some(error) = deaths.recv() => return Err(error),
        _ = stopping.wait_for(|&stop| stop) => {}
    }
    // The node may be about to go. Polls are answered meanwhile, and the next agent takes up each open trace.
    if let Some(uploader) = uploader {
        uploader.finish().await;
        let written = async {
            while !outlets.status_writer.is_all_written() {
                sleep(LAST_WRITE_INTERVAL).await;
            }
        };
        let _ = timeout(LAST_WRITE_TIMEOUT, written).await;
    }
    Ok(())
}

fn start_node(
    settings: &Settings,
    mode: Mode,
    outlets: Outlets,
    supervisor: Supervisor,
) -> anyhow::Result<(Node, prometheus_client::registry::Registry)> {
    let name = settings.node.clone();
    let (node, metrics) = Node::start(Setup {
        name: name.clone(),
        mode,
        flags: settings.flags.clone(),
        folder: DataFolder::new(&settings.data_dir(), Place::Trusted)?,
        retention: settings.storage.retention(),
        listener: Arc::new(move |change| outlets.pass_on(&name, change)),
        supervisor,
    })?;
    // The agent runs on: unanswered polls would delay each job's exit, and each request is told the cause.
    if let Err(error) = node.store.check_writable() {
        tracing::error!("{}", node.store.failure(&error).message);
    }
    Ok((node, metrics))
}

/// Starts the uploader, if there is a bucket.
fn start_uploads(
    node: &Node,
    bucket: Option<Bucket>,
    due: &Arc<Notify>,
    tasks: &mut Tasks,
) -> Option<Arc<Uploader>> {
    let Some(bucket) = bucket else {
        // An earlier agent may have had one.
        node.captures.due_uploads().iter().for_each(|artifact| _ = artifact.mark(Location::OnNode));
        return None;
    };
    let uploader = Arc::new(Uploader {
        bucket,
        captures: Arc::clone(&node.captures),
        store: Arc::clone(&node.store),
        due: Arc::clone(due),
        errors: node.metrics.upload_errors.clone(),
        moving: tokio::sync::Mutex::default(),
    });
    let running = Arc::clone(&uploader);
    tasks.spawn("the uploader", async move { running.run().await });
    Some(uploader)
}

fn assemble_server(
    name: &str,
    node: &Node,
    bucket: Option<Bucket>,
    events: &broadcast::Sender<Event>,
) -> Server {
    let workers =
        WorkerIndex::open(name.to_owned(), node.store.folder.clone(), Arc::clone(&node.logs), events.clone());
    let paces = Arc::new(Paces::default());
    Server {
        node: name.to_owned(),
        surveyor: Surveyor {
            node: name.to_owned(),
            census: Arc::clone(&node.census),
            captures: Arc::clone(&node.captures),
            base_config: Arc::clone(&node.base_config),
            preflight: node.preflight.clone(),
            paces: Arc::clone(&paces),
            bucket,
        },
        captures: Arc::clone(&node.captures),
        files: Files { store: Arc::clone(&node.store), logs: Arc::clone(&node.logs) },
        workers: Arc::new(workers),
        meters: Arc::default(),
        paces,
        pods: Arc::clone(&node.census.pods),
        gpus: node.gpus.clone(),
        events: events.clone(),
    }
}

/// Listens for the operator, publishes where, and serves it for good.
async fn serve(
    settings: &Settings,
    client: Client,
    server: Server,
    mut pods_listed: watch::Receiver<bool>,
    status: watch::Sender<GpuNodeStatus>,
    readiness: Readiness,
) -> anyhow::Result<Infallible> {
    let &Settings { ip, port, .. } = settings;
    let listener = tokio::net::TcpListener::bind((ip, port))
        .await
        .with_context(|| format!("cannot listen on {ip}:{port}; see --ip and --port"))?;
    let (identity, address) = (Identity::generate()?, listener.local_addr()?);
    let tls = identity.server(registration::trusted_operators(&client, &settings.namespace).await?)?;
    pods_listed.wait_for(|&is_listed| is_listed).await?;
    let mut tasks = Tasks::default();
    tasks.spawn("the server", serve_tls(listener, tls, server::routes(server)));

    let agent = AgentInfo {
        address: address.to_string(),
        fingerprint: identity.fingerprint(),
        version: gputrace_service::VERSION.to_owned(),
        namespace: settings.namespace.clone(),
        capabilities: Capability::CURRENT.into(),
    };
    status.send_modify(|status| status.agent = Some(agent));
    registration::publish(client, settings.node.clone(), status.subscribe()).await;
    readiness.set_ready();
    tracing::info!(node = settings.node, %address, "ready");
    Err(tasks.first_death().await)
}

impl Outlets {
    fn new(client: &Client) -> Self {
        Self {
            events: broadcast::Sender::new(EVENT_BACKLOG),
            status_writer: Arc::new(StatusWriter::new(client.clone())),
            upload_due: Arc::default(),
            inventory: watch::Sender::default(),
        }
    }

    fn pass_on(&self, node: &str, change: Change) {
        // An operator that is not listening gets every entry when it connects.
        let announce = |event| drop(self.events.send(event));
        match change {
            Change::Processes => announce(Event::Processes),
            Change::Report { request, purpose, report } => match purpose {
                Purpose::Trace => self.status_writer.submit(request, node_entry(node, report)),
                Purpose::BatchedTrace => announce(Event::Entry { request, entry: node_entry(node, report) }),
                Purpose::Pacing => {}
            },
            Change::Forgotten { purpose: Purpose::Pacing, .. } => {}
            Change::Forgotten { uid, .. } => {
                self.status_writer.forget(&uid);
                announce(Event::Forgotten { uid });
            }
            Change::UploadDue => self.upload_due.notify_one(),
            Change::Inventory(inventory) => drop(self.inventory.send_replace(Some(inventory))),
        }
    }
}

/// The work that is done every few seconds.
struct Sweeper {
    node: Node,
    workers: Arc<WorkerIndex>,
    meters: Arc<Meters>,
    status_writer: Arc<StatusWriter>,
    /// What the `GpuNode` should show.
    status: watch::Sender<GpuNodeStatus>,
}

impl Sweeper {
    fn run(&self) -> anyhow::Result<()> {
        let census = &self.node.census;
        loop {
            self.workers.refresh(census, &census.scan());
            self.meters.read(&self.workers.roster());
            self.node.sweep(|uid| self.status_writer.is_written(uid))?;
            let catalog = &self.node.store.catalog;
            let (since, automatic) = (catalog.keeps_since(), catalog.keeps_automatic_since());
            // The first release's CRD would refuse the second field, and its operator makes no automatic requests.
            let times = [Some(MicroTime(since)), (automatic > since).then_some(MicroTime(automatic))];
            self.status.send_if_modified(|status| {
                let before = [status.keeps_since.take(), status.keeps_automatic_since.take()];
                [status.keeps_since, status.keeps_automatic_since] = times.clone();
                before != times
            });
            allocator::return_freed_memory();
            std::thread::sleep(SWEEP_INTERVAL);
        }
    }
}
