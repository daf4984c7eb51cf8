//! The operator: sends each `GpuTraceRequest` to its agents, and folds their answers into its status.

mod agents;
mod app;
mod cached_request;
mod conditions;
mod events;
mod gateway;
mod identity;
mod metrics;
mod namespaces;
mod node_labels;
mod pace;
mod policy;
mod request;
mod results;
mod run;
mod settings;
mod target;
mod trigger;
mod trigger_limits;

use std::process::ExitCode;

use clap::Parser;

/// glibc's allocator keeps much of what a large request has freed, which doubles the operator's peak.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // Freed memory goes back at once. Otherwise, what one stage of a large request has freed adds to the next one's peak.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
    let settings = settings::Settings::parse();
    gputrace_service::run(&settings.logging, |stopping| app::run(&settings, stopping))
}
