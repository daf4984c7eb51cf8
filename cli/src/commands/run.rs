//! `run`: a request from flags, followed to its end.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use gputrace_api::{GpuTraceRequest, GpuTraceRequestSpec, KeepTraces, Mode, Target};
use gputrace_protocol::RecordOptions;
use kube::core::Duration as GoDuration;

use super::delivery::{Delivery, deliver};
use crate::client::cluster::ClusterFlags;
use crate::client::download;
use crate::client::large_request::Wanted;
use crate::client::new_request::{TTL_SECONDS, create, new_name};
use crate::output::{Format, Output, note};
use crate::target::{self, TargetFlags};

#[derive(clap::Args)]
#[command(after_help = "The exit status is 0 when every trace arrived.

Examples:
  kubectl gputrace run job/train
  kubectl gputrace run pytorchjob/llama --iterations 3 --ranks 0,4-7 --output-dir out
  kubectl gputrace run -l app=server --duration 2s --record shapes --dry-run > trace.yaml")]
#[expect(clippy::struct_excessive_bools, reason = "independent switches")]
pub struct Run {
    /// How long to record, such as 500ms, 1.5s or 1m30s. The default holds about six whole steps of the job.
    #[arg(long, value_parser = target::duration, conflicts_with = "iterations")]
    duration: Option<GoDuration>,

    /// How many whole training steps to record, in place of --duration.
    #[arg(long, value_name = "N")]
    iterations: Option<u32>,

    /// Whole seconds for which the profiler runs before it records. The default is 1s, or 5s until CUPTI has attached.
    #[arg(long, value_parser = target::duration, conflicts_with = "iterations")]
    warmup: Option<GoDuration>,

    /// What to record beside operators and kernels.
    #[arg(long, value_delimiter = ',', value_parser = ["shapes", "stacks", "memory", "flops", "modules"])]
    record: Vec<String>,

    /// Which traces to keep. With `suspects`, all are analyzed, but only the ranks that a finding names and a
    /// healthy rank for each are kept.
    #[arg(long, value_parser = ["all", "suspects"], default_value = "all", ignore_case = true, value_name = "WHICH")]
    keep_traces: String,

    /// Wait this long once every target process is up, to skip the start-up of the job.
    #[arg(long, value_parser = target::duration)]
    start_after: Option<GoDuration>,

    /// When to give up [default: 5m].
    #[arg(long, value_parser = target::duration)]
    timeout: Option<GoDuration>,

    /// Trace even when that may get the pod killed or evicted.
    #[arg(long)]
    ignore_headroom: bool,

    /// Create the request as cancelled, which traces nothing.
    #[arg(long, hide_short_help = true)]
    cancel: bool,

    /// Delete the request this long after it finished [default: 168h; with --dry-run, never].
    #[arg(long, value_parser = target::duration)]
    ttl: Option<GoDuration>,

    /// Trace at most this many processes, lowest ranks first.
    #[arg(long, value_name = "N")]
    process_limit: Option<usize>,

    /// Trace at most this many pods.
    #[arg(long, value_name = "N")]
    pod_limit: Option<usize>,

    /// The request's name [default: the target's, with a random ending].
    #[arg(long, value_parser = target::name)]
    name: Option<String>,

    /// Where to put the traces [default: a folder with the request's name].
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,

    /// Leave the traces where they are stored.
    #[arg(long, conflicts_with = "output_dir")]
    no_download: bool,

    /// Only print the manifest. It needs no cluster.
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    target: TargetFlags,
}

/// Prints a request as YAML, or as JSON if that was asked for.
pub fn print_manifest(
    mut request: GpuTraceRequest,
    flags: &ClusterFlags,
    output: Output,
) -> anyhow::Result<ExitCode> {
    request.metadata.namespace.clone_from(&flags.namespace);
    let format = output.format.filter(|&format| format == Format::Json).or(Some(Format::Yaml));
    Output { format }.show(&request, String::new).map(|()| ExitCode::SUCCESS)
}

impl Run {
    pub async fn run(self, flags: &ClusterFlags) -> anyhow::Result<ExitCode> {
        let spec = self.spec();
        let subject =
            spec.target.subject().context("name a target, such as job/NAME, pod/NAME or -l app=NAME")?;
        let name = self.name.clone().unwrap_or_else(|| new_name(subject));
        let request = GpuTraceRequest::new(&name, spec);
        if self.dry_run {
            return print_manifest(request, flags, self.output);
        }

        let cluster = flags.connect().await?;
        // A folder that takes no file must show before the job is traced.
        self.output_dir.as_deref().map(download::prepare_folder).transpose()?;
        let request = create(&cluster.api(), &request).await?;
        note(format!("Created the request {name}."));
        let folder = (!self.no_download).then(|| self.output_dir.unwrap_or_else(|| name.clone().into()));
        deliver(
            &cluster,
            &name,
            Some(request),
            &Delivery { folder, wanted: Wanted::Usual, output: self.output },
        )
        .await
    }

    fn spec(&self) -> GpuTraceRequestSpec {
        let [shapes, stacks, memory, flops, modules] = ["shapes", "stacks", "memory", "flops", "modules"]
            .map(|name| self.record.iter().any(|on| on == name));
        // A manifest is for Git, where a request that expires would come back.
        let ttl = self.ttl.map(|ttl| Duration::from(ttl).as_secs().try_into().unwrap_or(u32::MAX));
        GpuTraceRequestSpec {
            target: Target {
                process_limit: self.process_limit,
                pod_limit: self.pod_limit,
                ..self.target.target()
            },
            mode: Mode::Trace,
            duration: self.duration,
            iterations: self.iterations,
            warmup: self.warmup,
            record: RecordOptions { shapes, stacks, memory, flops, modules },
            keep_traces: if self.keep_traces.eq_ignore_ascii_case("all") {
                KeepTraces::All
            } else {
                KeepTraces::Suspects
            },
            start_after: self.start_after,
            timeout: self.timeout,
            ignore_headroom: self.ignore_headroom,
            cancel: self.cancel,
            ttl_seconds_after_finished: ttl.or((!self.dry_run).then_some(TTL_SECONDS)),
        }
    }
}
