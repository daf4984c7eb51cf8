//! `kubectl gputrace`.

mod client;
mod commands;
mod offline;
mod output;
mod progress;
mod signals;
mod target;
mod ui;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::client::cluster::ClusterFlags;
use crate::commands::command::Command;

/// What a shell reports of a program that SIGPIPE ended.
const CLOSED_PIPE_STATUS: u8 = 141;

/// Traces running PyTorch jobs on Kubernetes, and says why they are slow.
#[derive(Parser)]
#[command(version, name = "kubectl-gputrace", bin_name = "kubectl gputrace")]
#[command(after_help = "Start with: kubectl gputrace why job/NAME")]
struct Cli {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    cluster: ClusterFlags,
}

fn main() -> ExitCode {
    let Cli { command, cluster } = Cli::parse();
    match command.run(&cluster, Cli::command) {
        Ok(code) => code,
        Err(error) if output::is_closed_pipe(&error) => ExitCode::from(CLOSED_PIPE_STATUS),
        Err(error) => {
            output::note(format!("error: {}", output::explain(&error)));
            ExitCode::FAILURE
        }
    }
}
