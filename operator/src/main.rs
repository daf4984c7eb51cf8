//! The operator: sends each `GpuTraceRequest` to its agents, and folds their answers into its status.

mod agents;
mod allocator;
mod app;
mod cached_request;
mod conditions;
mod events;
mod gateway;
mod identity;
mod metrics;
mod names;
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

fn main() -> ExitCode {
    let settings = settings::Settings::parse();
    gputrace_service::run(&settings.logging, |stopping| async {
        tokio::spawn(allocator::return_freed_memory());
        app::run(&settings, stopping).await
    })
}
