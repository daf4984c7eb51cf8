//! Shell completion, for `kubectl gputrace` and for `kubectl-gputrace`.

use std::ffi::OsString;
use std::io::Write;

use clap_complete::Shell;

#[derive(clap::Args)]
#[command(
    after_help = "For `kubectl gputrace`, put this on your PATH, and kubectl's own completion does the rest:
  kubectl gputrace completion > kubectl_complete-gputrace && chmod +x kubectl_complete-gputrace"
)]
pub struct Completion {
    /// Print this shell's script for the command `kubectl-gputrace` instead.
    shell: Option<Shell>,
}

/// kubectl passes the words so far, and reads one candidate a line and then a directive.
#[derive(clap::Args)]
pub struct Complete {
    #[arg(last = true)]
    words: Vec<OsString>,
}

impl Completion {
    pub fn run(self, mut grammar: clap::Command) -> anyhow::Result<()> {
        let mut script = Vec::new();
        match self.shell {
            Some(shell) => {
                clap_complete::generate(shell, &mut grammar, "kubectl-gputrace", &mut script);
            }
            None => script.extend(b"#!/bin/sh\nexec kubectl-gputrace __complete -- \"$@\"\n"),
        }
        Ok(std::io::stdout().write_all(&script)?)
    }
}

impl Complete {
    pub fn run(self, mut grammar: clap::Command) -> anyhow::Result<()> {
        let (last, mut out) = (self.words.len(), std::io::stdout());
        let words = [OsString::from("kubectl-gputrace")].into_iter().chain(self.words).collect();
        let folder = std::env::current_dir().ok();
        let found = clap_complete::engine::complete(&mut grammar, words, last, folder.as_deref());
        for candidate in found.unwrap_or_default().iter().filter(|candidate| !candidate.is_hide_set()) {
            let help = candidate.get_help().map(ToString::to_string).unwrap_or_default();
            writeln!(
                out,
                "{}\t{}",
                candidate.get_value().display(),
                help.lines().next().unwrap_or_default()
            )?;
        }
        // No file names beside these.
        Ok(writeln!(out, ":4")?)
    }
}
