//! The list of offline commands, and the dispatch to them.

use std::process::ExitCode;

use super::{analyze, merge};

#[derive(clap::Subcommand)]
pub enum OfflineCommand {
    /// Say where a step's time goes, and which rank holds the others back, from traces or an inspection
    Analyze(analyze::Arguments),
    /// Put the traces of many ranks on one timeline, for Perfetto
    Merge(merge::Arguments),
}

impl OfflineCommand {
    /// Runs the command. The status is a failure if any file was left out, even when the others gave a result.
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Analyze(arguments) => analyze::run(&arguments),
            Self::Merge(arguments) => merge::run(arguments),
        }
    }
}
