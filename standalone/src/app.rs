//! Starts the daemon's parts, and waits for its end.

use std::fs;
use std::io::IsTerminal;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, ensure};
use gputrace_node::artifacts::data_folder::{DataFolder, Place};
use gputrace_node::artifacts::store;
use gputrace_node::daemon::responder::{Responder, Served};
use gputrace_node::daemon::socket::{Socket, socket_file};
use gputrace_node::metrics::Metrics;
use gputrace_node::node::{Mode, Node, Setup};
use gputrace_node::supervisor::Supervisor;
use gputrace_protocol::retention::Retention;
use nix::sys::signal::{SigSet, Signal};
use prometheus_client::registry::Registry;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::request::Tracer;
use crate::rpc::Rpc;
use crate::settings::Settings;
use crate::{connections, probes};

/// How often to forget what is over.
const SWEEP_INTERVAL: Duration = Duration::from_secs(20);
/// libkineto adds its own socket's name to the folder's, and does not check that the whole fits.
const MAX_FOLDER_BYTES: usize = 54;

/// Runs the daemon until SIGTERM or SIGINT, or until one of its threads dies.
pub fn run(settings: &Settings) -> anyhow::Result<()> {
    start_logging(settings)?;
    let (end, ended) = mpsc::channel();
    let on_death = end.clone();
    let supervisor = Supervisor::new(move |error| drop(on_death.send(Err(error))));
    // Before any thread starts, so that each inherits it.
    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]);
    signals.thread_block()?;
    supervisor.spawn("signals", move || Ok(signals.wait().map(|_| drop(end.send(Ok(()))))?))?;

    if settings.flags.purge {
        store::purge(&settings.data_dir())?;
        serve_probes(settings, Metrics::new().1, &supervisor)?;
        return ended.recv()?;
    }
    let socket_dir = settings.socket_dir.as_deref().filter(|folder| !folder.is_empty());
    let _served = start(settings, socket_dir, &supervisor)?;
    let outcome = ended.recv()?;
    // A file that nobody serves delays each job's exit.
    let removed = socket_dir.map_or(Ok(()), |folder| fs::remove_file(socket_file(folder)));
    tracing::info!("stopped");
    outcome.and(removed.context("cannot remove libkineto's socket"))
}

fn start_logging(settings: &Settings) -> anyhow::Result<()> {
    let filter: Targets = settings.log_level.parse().context("--log-level takes a level such as `info`")?;
    let logs = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    let logs = if settings.log_json {
        logs.json().boxed()
    } else {
        logs.with_ansi(std::io::stderr().is_terminal()).boxed()
    };
    tracing_subscriber::registry().with(logs).with(filter).init();
    Ok(())
}

fn start(settings: &Settings, socket_dir: Option<&str>, supervisor: &Supervisor) -> anyhow::Result<Served> {
    // The port first: a second daemon must leave the first one's folder alone.
    let (ip, port) = (settings.ip.unwrap_or(Ipv4Addr::LOCALHOST.into()), settings.port);
    let listener = TcpListener::bind((ip, port))
        .with_context(|| format!("cannot listen on {ip}:{port}; is dynolog running? See --port and --ip"))?;
    let address = listener.local_addr()?;
    // dynolog's client tries only the first address of `localhost`.
    let other_loopback = (IpAddr::from(Ipv6Addr::LOCALHOST), address.port());
    let second = settings.ip.is_none().then(|| TcpListener::bind(other_loopback).ok()).flatten();

    let data_dir = settings.data_dir();
    let cannot_write = || format!("cannot write to {}; choose another --data-dir", data_dir.display());
    let folder = DataFolder::new(&data_dir, Place::Shared)?;
    // Before anything in it is read, since another user could have made it.
    folder.make().with_context(cannot_write)?;
    let (node, metrics) = Node::start(Setup {
        name: settings.node_name(),
        mode: Mode::Standalone,
        flags: settings.flags.clone(),
        folder,
        retention: Retention { age: settings.keep_for, bytes: u64::from(settings.keep_mib) << 20 },
        listener: Arc::new(drop),
        supervisor: supervisor.clone(),
    })?;
    node.store.check_writable().with_context(cannot_write)?;
    let served = serve_polls(&node.responder, socket_dir)?;
    node.captures.recover();

    let tracer = Tracer {
        census: Arc::clone(&node.census),
        captures: Arc::clone(&node.captures),
        registry: Arc::clone(&node.responder.registry),
        base_config: Arc::clone(&node.base_config),
        ignore_headroom: settings.ignore_headroom,
    };
    let rpc = Arc::new(Rpc::new(tracer, node.gpus.clone()));
    serve_probes(settings, metrics, supervisor)?;
    for listener in second.into_iter().chain([listener]) {
        let rpc = Arc::clone(&rpc);
        supervisor
            .spawn("rpc", move || connections::serve(&listener, move |incoming| rpc.answer(incoming)))?;
    }
    supervisor.spawn("sweep", move || {
        loop {
            // There is no status to write.
            node.sweep(|_| true)?;
            std::thread::sleep(SWEEP_INTERVAL);
        }
    })?;
    tracing::info!(%address, "ready");
    Ok(served)
}

fn serve_probes(settings: &Settings, metrics: Registry, supervisor: &Supervisor) -> anyhow::Result<()> {
    let Some(port) = settings.metrics_port else { return Ok(()) };
    let (address, metrics) = (SocketAddr::new(settings.metrics_ip, port), Arc::new(metrics));
    let listener = TcpListener::bind(address)
        .with_context(|| format!("cannot listen on {address}; choose another with --metrics-port"))?;
    // An error is the caller's, who has left or is too slow.
    let answer = move |incoming| drop(probes::answer(incoming, &metrics));
    Ok(supervisor.spawn("probes", move || connections::serve(&listener, answer))?)
}

/// Answers the polls of our own network namespace, or of one folder.
fn serve_polls(responder: &Responder, folder: Option<&str>) -> anyhow::Result<Served> {
    folder.map(clear_socket_file).transpose()?;
    let socket = Socket::bind(folder)
        .context("cannot bind libkineto's socket; is dynolog or another agent running?")?;
    if let Some(folder) = folder {
        fs::set_permissions(socket_file(folder), fs::Permissions::from_mode(0o666))?;
    }
    responder.metrics.sockets.set(1);
    Ok(responder.serve(socket)?)
}

/// Removes what a daemon that was killed has left.
fn clear_socket_file(folder: &str) -> anyhow::Result<()> {
    ensure!(
        folder.len() <= MAX_FOLDER_BYTES,
        "KINETO_IPC_SOCKET_DIR is longer than {MAX_FOLDER_BYTES} bytes, which libkineto cannot use; choose a shorter one"
    );
    ensure!(
        Path::new(folder).is_dir(),
        "KINETO_IPC_SOCKET_DIR is {folder}, which is no folder; make it, before the jobs start too"
    );
    let file = socket_file(folder);
    if fs::symlink_metadata(&file).is_ok_and(|found| found.file_type().is_socket())
        && UnixDatagram::unbound()?
            .connect(&file)
            .is_err_and(|error| error.kind() == std::io::ErrorKind::ConnectionRefused)
    {
        fs::remove_file(file)?;
    }
    Ok(())
}
