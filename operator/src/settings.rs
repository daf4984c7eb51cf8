//! The command line.

use crate::policy::{OnDelete, Policy};
use crate::trigger_limits::TriggerLimits;

/// Sends each `GpuTraceRequest` to the agents on its target's nodes, and writes its status.
#[derive(clap::Parser, Debug)]
#[command(version)]
pub struct Settings {
    /// The namespace that gputrace is installed in.
    #[arg(long, env = "POD_NAMESPACE")]
    pub namespace: String,

    /// This replica's name. No two may share one.
    #[arg(long, env = "POD_NAME")]
    pub name: String,

    /// The uid of this replica's pod, with which its `GpuTraceOperator` then goes.
    #[arg(long, env = "POD_UID")]
    pub pod_uid: Option<String>,

    /// The address for users' downloads, which come through the API server's proxy.
    #[arg(long, default_value = "127.0.0.1")]
    pub gateway_ip: std::net::IpAddr,

    /// The port for them; 0 takes a free one.
    #[arg(long, default_value_t = 0)]
    pub gateway_port: u16,

    #[command(flatten)]
    pub storage: gputrace_service::Storage,

    /// Delete a request's traces when the request is deleted.
    #[arg(long)]
    pub delete_with_request: bool,

    /// Delete a `TrainingRun` this long after it ended.
    #[arg(long, default_value = "168h")]
    pub keep_runs_for: kube::core::Duration,

    /// Put the label gputrace.dev/accelerator-type on each Node.
    #[arg(long)]
    pub label_nodes: bool,

    #[command(flatten)]
    pub probes: gputrace_service::Probes,

    #[command(flatten)]
    pub policy: Policy,

    #[command(flatten)]
    pub triggers: TriggerLimits,

    #[command(flatten)]
    pub logging: gputrace_service::Logging,
}

impl Settings {
    pub fn on_delete(&self) -> OnDelete {
        if self.delete_with_request { OnDelete::EraseTraces } else { OnDelete::KeepTraces }
    }
}

#[cfg(test)]
impl Settings {
    pub fn example(flags: &[&str]) -> Self {
        clap::Parser::parse_from(["operator", "--namespace=gputrace", "--name=one"].iter().chain(flags))
    }
}
