//! `why`: an inspection from flags, its verdict, and a trace if that cannot explain the job.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Context;
use gputrace_api::{GpuTraceRequest, GpuTraceRequestSpec, KeepTraces, Mode, Target};
use gputrace_inspect::render::inspected;
use kube::ResourceExt;
use kube::core::Duration as GoDuration;
use serde::Serialize;

use super::delivery::{Delivered, Delivery, DeliveryReport, gather};
use super::run::print_manifest;
use crate::client::cluster::{Cluster, ClusterFlags};
use crate::client::download;
use crate::client::large_request::Wanted;
use crate::client::new_request::{TTL_SECONDS, create, new_name};
use crate::output::{Format, Output, exit_code, note};
use crate::target::{self, TargetFlags};

/// The time that an inspection gets beside its duration. Whoever asks why wants no long wait for a target.
const SPARE_TIME: Duration = Duration::from_mins(1);

#[derive(clap::Args)]
#[command(
    after_help = "It only reads, and needs no variable in the job. The exit status is 0 when every process was read.

Examples:
  kubectl gputrace why job/llama
  kubectl gputrace why pytorchjob/llama --duration 30s --output-dir out
  kubectl gputrace why -l app=train --trace"
)]
pub struct Why {
    /// How long to sample [default: 5s, and less for a job that has long been hung].
    #[arg(long, value_parser = target::duration)]
    duration: Option<GoDuration>,

    /// Also take a trace if the inspection cannot explain why the job is slow. That needs `KINETO_USE_DAEMON=1` in
    /// the job.
    #[arg(long)]
    trace: bool,

    /// When to give up [default: 1m more than the duration].
    #[arg(long, value_parser = target::duration)]
    timeout: Option<GoDuration>,

    /// Inspect at most this many processes, lowest ranks first.
    #[arg(long, value_name = "N")]
    process_limit: Option<usize>,

    /// Inspect at most this many pods.
    #[arg(long, value_name = "N")]
    pod_limit: Option<usize>,

    /// The request's name [default: the target's, with a random ending].
    #[arg(long, value_parser = target::name)]
    name: Option<String>,

    /// Also download each process's stacks into this folder, for `analyze`.
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,

    /// Only print the manifest. It needs no cluster.
    #[arg(long, conflicts_with = "trace")]
    dry_run: bool,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    target: TargetFlags,
}

/// What `-o json` prints.
#[derive(Serialize)]
struct Answer<'a> {
    #[serde(flatten)]
    inspection: &'a DeliveryReport,
    /// What `--trace` went on to.
    #[serde(skip_serializing_if = "Option::is_none")]
    trace: Option<&'a DeliveryReport>,
}

impl Why {
    pub async fn run(self, flags: &ClusterFlags) -> anyhow::Result<ExitCode> {
        let (began, spec) = (Instant::now(), self.spec());
        let subject =
            spec.target.subject().context("name a target, such as job/NAME, pod/NAME or -l app=NAME")?;
        let (name, trace_name) = (self.name.clone().unwrap_or_else(|| new_name(subject)), new_name(subject));
        let request = GpuTraceRequest::new(&name, spec);
        if self.dry_run {
            return print_manifest(request, flags, self.output);
        }
        let cluster = flags.connect().await?;
        self.output_dir.as_deref().map(download::prepare_folder).transpose()?;
        let inspection = match self.submit(&cluster, &request, self.output_dir.clone()).await? {
            ControlFlow::Continue(delivered) => delivered,
            ControlFlow::Break(status) => return Ok(status),
        };
        let report = inspection.report.inspection.as_ref();
        let needs_trace = report.is_some_and(|report| report.needs_trace);
        let heading = report
            .map(|report| format!("{} in {:.1} s.\n\n", inspected(report), began.elapsed().as_secs_f64()));
        let next = match (needs_trace, self.trace) {
            (true, false) => {
                "\nThe hosts do not explain this job's pace. A trace shows its operators and kernels: add --trace.\n"
            }
            (true, true) => "\nThe hosts do not explain this job's pace, so it is traced now.\n",
            (false, true) if report.is_some() => "\nA trace would add nothing, so none was taken.\n",
            (false, _) => "",
        };
        let text = heading.unwrap_or_default() + &inspection.text + next;
        let alone = Answer { inspection: &inspection.report, trace: None };
        if !(needs_trace && self.trace) {
            return self.output.show(&alone, || text).map(|()| exit_code(inspection.is_complete));
        }

        // Text is printed as it comes, and data as one document at the end.
        let is_text = matches!(self.output.format, None | Some(Format::Wide));
        if is_text {
            self.output.show(&alone, || text)?;
        }
        let status = inspection.report.request.as_ref().and_then(|request| request.status.as_ref());
        let is_large = status.is_some_and(|status| status.manifest.is_some());
        let keep_traces = if is_large { KeepTraces::Suspects } else { KeepTraces::All };
        let spec = GpuTraceRequestSpec {
            keep_traces,
            mode: Mode::Trace,
            duration: None,
            timeout: self.timeout,
            ..request.spec
        };
        let folder = self.output_dir.clone().unwrap_or_else(|| trace_name.clone().into());
        let trace =
            match self.submit(&cluster, &GpuTraceRequest::new(&trace_name, spec), Some(folder)).await? {
                ControlFlow::Continue(delivered) => delivered,
                ControlFlow::Break(status) => return Ok(status),
            };
        self.output.show(&Answer { trace: Some(&trace.report), ..alone }, || trace.text.clone())?;
        Ok(exit_code(inspection.is_complete && trace.is_complete))
    }

    async fn submit(
        &self,
        cluster: &Cluster,
        request: &GpuTraceRequest,
        folder: Option<PathBuf>,
    ) -> anyhow::Result<ControlFlow<ExitCode, Delivered>> {
        let (name, created) = (request.name_any(), create(&cluster.api(), request).await?);
        note(format!("Created the request {name}."));
        gather(
            cluster,
            &name,
            Some(created),
            &Delivery { folder, wanted: Wanted::Usual, output: self.output },
        )
        .await
    }

    fn spec(&self) -> GpuTraceRequestSpec {
        let timeout = SPARE_TIME.saturating_add(self.duration.map(Duration::from).unwrap_or_default());
        GpuTraceRequestSpec {
            mode: Mode::Inspect,
            target: Target {
                process_limit: self.process_limit,
                pod_limit: self.pod_limit,
                ..self.target.target()
            },
            duration: self.duration,
            timeout: self.timeout.or(Some(timeout.into())),
            // A manifest is for Git, where a request that expires would come back.
            ttl_seconds_after_finished: (!self.dry_run).then_some(TTL_SECONDS),
            ..GpuTraceRequestSpec::default()
        }
    }
}
