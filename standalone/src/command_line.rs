//! Tells from the command line which program is meant.

use std::process::ExitCode;

use clap::Parser;

use crate::dyno::Dyno;
use crate::settings::Settings;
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
        || arguments.first().is_some_and(|first| first == "dyno")
        || arguments.iter().any(|argument| argument == "--standalone")
}

/// Runs the daemon, or its client.
pub fn main() -> ExitCode {
    let (name, arguments) = read();
    let outcome = match name.as_str() {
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
