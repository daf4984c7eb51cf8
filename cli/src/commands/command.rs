//! The list of subcommands, and the dispatch to them.

use std::process::ExitCode;

use super::{cancel, completion, diff, doctor, get, list, nodes, ps, run, runs, top, why};
use crate::client::cluster::ClusterFlags;
use crate::client::runtime::block_on;
use crate::offline::command::OfflineCommand;
use crate::ui::server::Ui;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Find the rank and the line at which a job is hung or slow. The job needs no change.
    Why(Box<why::Why>),
    /// Trace a job, and download the traces.
    Run(Box<run::Run>),
    /// Download a request's traces or its inspection. It waits for a request that still runs.
    Get(get::Get),
    /// List requests with their verdicts, and what is still stored of deleted ones.
    List(list::List),
    /// Stop a request.
    Cancel(cancel::Cancel),
    /// List the processes that can be traced now.
    Ps(ps::Ps),
    /// Check everything that a trace needs, from your rights to the job, and say how to mend what is broken.
    Doctor(doctor::Doctor),
    /// List training runs, newest first, or show one.
    Runs(runs::Runs),
    /// Show each worker's step time, CPU, memory and GPUs, live.
    Top(top::Top),
    /// List the nodes and their GPUs.
    Nodes(nodes::Nodes),
    /// Open the dashboard.
    Ui(Ui),
    #[command(flatten)]
    Offline(OfflineCommand),
    /// Say what got slower between two traces, folders of them, or requests.
    Diff(diff::Diff),
    /// Print a script for shell completion.
    Completion(completion::Completion),
    #[command(name = "__complete", hide = true, disable_help_flag = true)]
    Complete(completion::Complete),
}

impl Command {
    /// Runs the command. `grammar` describes the whole command line, for completion.
    pub fn run(self, flags: &ClusterFlags, grammar: fn() -> clap::Command) -> anyhow::Result<ExitCode> {
        let succeeded = match self {
            Self::Offline(command) => return command.run(),
            Self::Diff(command) => return command.run(flags),
            Self::Completion(command) => command.run(grammar()),
            Self::Complete(command) => command.run(grammar()),
            Self::Run(command) => return block_on(command.run(flags)),
            Self::Why(command) => return block_on(command.run(flags)),
            Self::Get(command) => return block_on(command.run(flags)),
            Self::List(command) => block_on(command.run(flags)),
            Self::Cancel(command) => block_on(command.run(flags)),
            Self::Ps(command) => block_on(command.run(flags)),
            Self::Runs(command) => block_on(command.run(flags)),
            Self::Top(command) => block_on(command.run(flags)),
            Self::Nodes(command) => block_on(command.run(flags)),
            Self::Ui(command) => block_on(command.run(flags)),
            Self::Doctor(command) => return block_on(command.run(flags)),
        };
        succeeded.map(|()| ExitCode::SUCCESS)
    }
}
