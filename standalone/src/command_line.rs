//! Tells from the command line which program is meant.

use std::process::ExitCode;

use clap::Parser;

use crate::dyno::Dyno;
use crate::settings::Settings;
use crate::why::Why;
use crate::{app, gflags};

/// The name that the program was started under, and its arguments.
fn read() -> (String, Vec<String>) {
    let mut all = std::env::args_os().map(|argument| argument.to_string_lossy().into_owned());
    (all.next().unwrap_or_default().rsplit('/').next().unwrap_or_default().to_owned(), all.collect())
}

/// Whether the command line of a program that does more asks for [`main`].
pub fn is_asked_for() -> bool {
    let (name, arguments) = read();
    matches!(name.as_str(), "dyno" | "dynolog")
        || arguments.first().is_some_and(|first| first == "dyno" || first == "why")
        || arguments.iter().any(|argument| argument == "--standalone")
}

/// Runs the daemon, its client, or an inspection.
pub fn main() -> ExitCode {
    if let Some(status) = gputrace_inspect::read::run_if_asked() {
        return status;
    }
    let (name, arguments) = read();
    let outcome = match name.as_str() {
        _ if arguments.first().is_some_and(|first| first == "why") => Why::parse_from(arguments).run(),
        "dyno" => return Dyno::parse().run(),
        _ if arguments.first().is_some_and(|first| first == "dyno") => {
            return Dyno::parse_from(arguments).run();
        }
        "dynolog" => gflags::translate(arguments).and_then(|ours| app::run(&Settings::parse_from(ours))),
        _ => app::run(&Settings::parse()),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
