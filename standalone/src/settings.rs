//! The daemon's command line.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use gputrace_node::flags::{NodeFlags, parse_duration, widen_log_filter};

/// Answers the libkineto polls of this machine's PyTorch processes in dynolog's place, and traces
/// them for `dyno`. With `dyno` as its first argument, it is that client. With `why`, it says
/// why a job on this machine is hung or slow, and needs no daemon.
#[derive(clap::Parser, Debug)]
#[command(version, args_override_self = true)]
#[expect(clippy::struct_excessive_bools, reason = "independent switches")]
pub struct Settings {
    /// The address to listen on, for anyone who can reach it [default: loopback].
    #[arg(long)]
    pub ip: Option<IpAddr>,

    /// Its port; 0 takes a free one.
    #[arg(long, default_value_t = gputrace_kineto::rpc::PORT)]
    pub port: u16,

    /// Serve libkineto's socket in this folder, named exactly as the jobs name it.
    #[arg(long, env = "KINETO_IPC_SOCKET_DIR")]
    pub socket_dir: Option<String>,

    /// Trace even when that may take a process past its memory limit.
    #[arg(long, env = "GPUTRACE_IGNORE_HEADROOM", value_parser = clap::builder::FalseyValueParser::new())]
    pub ignore_headroom: bool,

    /// This machine's name in the metrics [default: its host name].
    #[arg(long = "node", env = "NODE_NAME")]
    node_name: Option<String>,

    #[command(flatten)]
    pub flags: NodeFlags,

    /// Delete GPU logs and traces in the data folder that are older than this.
    #[arg(long, default_value = "168h", value_parser = parse_duration)]
    pub keep_for: Duration,

    /// Delete the oldest traces in the data folder while they take more MiB than this.
    #[arg(long, default_value_t = 10240)]
    pub keep_mib: u32,

    /// The address for /healthz, /readyz and /metrics.
    #[arg(long, default_value = "127.0.0.1")]
    pub metrics_ip: IpAddr,

    /// The port for them; 0 takes a free one. Without it, they are not served.
    #[arg(long)]
    pub metrics_port: Option<u16>,

    /// What to log: a level, or a filter such as `info,gputrace_node=debug`.
    #[arg(long, default_value = "info", value_parser = widen_log_filter)]
    pub log_level: String,

    /// Log one JSON object a line.
    #[arg(long)]
    pub log_json: bool,

    /// It tells `gputrace-agent` to be this program.
    #[arg(long = "standalone", hide = true)]
    _standalone: bool,

    /// Accepted as `gputrace-agent` accepts it. There are no namespaces here.
    #[arg(long = "namespace", hide = true)]
    _namespace: Option<String>,

    /// Accepted as dynolog accepts it. Polls are always answered.
    #[arg(long = "enable_ipc_monitor", hide = true)]
    _enable_ipc_monitor: bool,
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

impl Settings {
    pub fn node_name(&self) -> String {
        self.node_name.clone().unwrap_or_else(host_name)
    }

    /// The data folder. The default is no home folder, which the nodes of a cluster often share.
    pub fn data_dir(&self) -> PathBuf {
        self.flags.data_dir.clone().unwrap_or_else(|| {
            let is_writable = rustix::fs::access("/var/tmp", rustix::fs::Access::WRITE_OK).is_ok();
            let parent = if is_writable { "/var/tmp".into() } else { std::env::temp_dir() };
            parent.join(format!("gputrace-{}-{}", rustix::process::geteuid().as_raw(), self.port))
        })
    }
}
