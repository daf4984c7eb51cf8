//! The cluster's node agent: it joins the work of `gputrace_node` to the operator, the API server and the bucket.
//!
//! With `--standalone`, or linked as `dynolog` or `dyno`, it is `gputrace_standalone` instead.

mod allocator;
mod app;
mod entry;
mod files;
mod inventory;
mod large_requests;
mod pods;
mod registration;
mod runs;
mod server;
mod settings;
mod status_writer;
mod surveyor;
mod uploader;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    if let Some(status) = gputrace_inspect::read::run_if_asked() {
        return status;
    }
    if gputrace_standalone::is_asked_for() {
        return gputrace_standalone::main();
    }
    let settings = settings::Settings::parse();
    gputrace_service::run(&settings.logging, |stopping| app::run(&settings, stopping))
}
