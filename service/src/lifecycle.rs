//! A program's start and end.

use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(clap::Args, Debug)]
pub struct Logging {
    /// What to log: a level, or a filter such as `info,gputrace_agent=debug`.
    #[arg(long, default_value = "info")]
    log_level: String,

    /// Log one JSON object a line.
    #[arg(long)]
    log_json: bool,
}

/// Runs a program. Its argument turns true on SIGTERM or SIGINT, and it should then return.
pub fn run<F>(logging: &Logging, program: impl FnOnce(watch::Receiver<bool>) -> F) -> ExitCode
where
    F: Future<Output = anyhow::Result<()>>,
{
    match try_run(logging, program) {
        Ok(()) => {
            tracing::info!("stopped");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn try_run<F>(logging: &Logging, program: impl FnOnce(watch::Receiver<bool>) -> F) -> anyhow::Result<()>
where
    F: Future<Output = anyhow::Result<()>>,
{
    let filter: Targets = logging.log_level.parse().context("--log-level takes a level such as `info`")?;
    let logs = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    let filtered = tracing_subscriber::registry().with(filter);
    if logging.log_json {
        filtered.with(logs.json()).init();
    } else {
        filtered.with(logs.with_ansi(std::io::stderr().is_terminal())).init();
    }
    // An error only says that one is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();

    // Two, whatever the node has: a GPU node's 200 cores would otherwise mean 200 threads.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let result = runtime.block_on(async {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let (stop, stopping) = watch::channel(false);
        tokio::spawn(async move {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            stop.send_replace(true);
        });
        program(stopping).await
    });
    // A blocking read of a pod's hung file system must not hold up the exit.
    runtime.shutdown_timeout(Duration::from_secs(1));
    result
}

/// Raises the limit on open files as far as it may go. Some container runtimes begin with 1,024, and the operator has
/// a connection to each node.
pub fn allow_many_connections() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::warn!(%error, limit = limit.current, "cannot raise the limit on open files");
    }
}
