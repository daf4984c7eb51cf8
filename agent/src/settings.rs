//! The command line.

use std::net::IpAddr;
use std::path::PathBuf;

use gputrace_node::flags::{NodeFlags, widen_log_filter};

/// Answers the libkineto polls of this node's PyTorch processes, and traces them: for the operator,
/// or with --standalone for `dyno`. `gputrace-agent dyno` is that client.
#[derive(clap::Parser, Debug)]
#[command(version, args_override_self = true, mut_arg("log_level", |level| level.value_parser(widen_log_filter)))]
pub struct Settings {
    /// Run in dynolog's place, with no Kubernetes. `--standalone --help` lists its flags.
    #[arg(long = "standalone")]
    _standalone: bool,

    /// This node's name in Kubernetes.
    #[arg(long, env = "NODE_NAME")]
    pub node: String,

    /// The namespace that gputrace is installed in.
    #[arg(long, env = "POD_NAMESPACE")]
    pub namespace: String,

    /// The address to listen on for the operator.
    #[arg(long)]
    pub ip: IpAddr,

    /// Its port; 0 takes a free one.
    #[arg(long, default_value_t = 10250)]
    pub port: u16,

    /// Do not read the workers' flight recorders to find their step times. --no-inspection implies it.
    #[arg(long)]
    pub no_step_watch: bool,

    #[command(flatten)]
    pub flags: NodeFlags,

    #[command(flatten)]
    pub storage: gputrace_service::Storage,

    #[command(flatten)]
    pub probes: gputrace_service::Probes,

    #[command(flatten)]
    pub logging: gputrace_service::Logging,

    #[command(flatten)]
    _ignored: IgnoredFlags,
}

// They mean something only with --standalone, and are accepted without it.
#[derive(clap::Args, Debug)]
struct IgnoredFlags {
    #[arg(long = "enable_ipc_monitor", hide = true)]
    _enable_ipc_monitor: bool,
    #[arg(long = "socket-dir", hide = true)]
    _socket_dir: Option<String>,
    #[arg(long = "ignore-headroom", hide = true)]
    _ignore_headroom: bool,
}

impl Settings {
    pub fn data_dir(&self) -> PathBuf {
        self.flags.data_dir.clone().unwrap_or_else(|| "/var/lib/gputrace".into())
    }
}
