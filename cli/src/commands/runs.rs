//! `runs`: training runs, and their GPU logs.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use gputrace_api::progress::Capture;
use gputrace_api::run::{Attempt, TrainingRun, Worker};
use gputrace_protocol::storage::{Place, is_name};
use kube::ResourceExt;
use serde_json::json;

use super::listing::Listing;
use crate::client::cluster::{Cluster, ClusterFlags, newest_first};
use crate::client::download;
use crate::client::gateway::{Gateway, file_route};
use crate::client::refusal::Refusal;
use crate::output::{Output, age, joined, note, or_dash, printable};
use crate::{progress, target};

const COLUMNS: &str =
    "WORKLOAD,STATUS,WORKERS,GPUS,ATTEMPTS,AGE,PROGRESS,STEP,BASELINE,DETAIL,+IMAGES,+VERDICT";

#[derive(clap::Args)]
pub struct Runs {
    /// Show this run's attempts and workers. A workload's name stands for its latest run.
    #[arg(value_parser = run_name, conflicts_with_all = ["all_namespaces", "selector"])]
    name: Option<String>,

    /// Download the run's GPU log of each node into this folder.
    #[arg(long, value_name = "DIR", requires = "name")]
    gpu_log: Option<PathBuf>,

    #[command(flatten)]
    list: Listing,
}

fn run_name(text: &str) -> Result<String, String> {
    target::name(text.rsplit('/').next().unwrap_or(text))
}

impl Runs {
    pub async fn run(self, flags: &ClusterFlags) -> anyhow::Result<()> {
        let cluster = flags.connect().await?;
        let Some(name) = &self.name else {
            let runs: Vec<TrainingRun> = self.list.fetch(&cluster).await?;
            if runs.is_empty() {
                self.list.note_none(&cluster, "trainingruns");
            }
            let table = || self.list.table(COLUMNS, runs.iter().map(|run| self.list.row(run, row(run))));
            return self.list.output.show(&json!({"apiVersion": "v1", "kind": "List", "items": runs}), table);
        };
        let all = newest_first(&cluster.api::<TrainingRun>(), None).await?;
        let run = (all
            .iter()
            .find(|run| run.name_any() == *name)
            .or_else(|| all.iter().find(|run| run.spec.workload.name == *name)))
        .with_context(|| {
            format!("the namespace {} has no run {name}; see `kubectl gputrace runs`", cluster.namespace)
        })?;
        match &self.gpu_log {
            Some(folder) => {
                Gateway::with(&cluster, async |gateway| {
                    download_gpu_logs(&cluster, gateway, run, folder).await
                })
                .await
            }
            None => self.list.output.show(run, || describe(run, self.list.output)),
        }
    }
}

fn row(run: &TrainingRun) -> Vec<String> {
    let status = run.status.clone().unwrap_or_default();
    let [workers, gpus, attempts] =
        [status.worker_count, status.gpu_count, status.attempt_count].map(|count| count.to_string());
    let started = age(status.start_time.map(|time| time.0));
    let pace = status.progress.as_ref();
    vec![
        run.spec.workload.to_string(),
        status.state.to_string(),
        workers,
        gpus,
        attempts,
        started,
        or_dash(pace.map(progress::state)),
        or_dash(pace.and_then(|pace| pace.step_us).map(progress::step)),
        or_dash(pace.and_then(|pace| pace.baseline_us).map(progress::step)),
        status.detail,
        joined(&status.images),
        status.verdict,
    ]
}

/// Lays out one run, with its attempts and workers.
fn describe(run: &TrainingRun, output: Output) -> String {
    let status = run.status.clone().unwrap_or_default();
    let attempt = |attempt: &Attempt| {
        let [start, end] =
            [&attempt.start_time, &attempt.end_time].map(|time| or_dash(time.as_ref().map(|time| time.0)));
        vec![attempt.number.to_string(), attempt.state.to_string(), start, end, attempt.detail.clone()]
    };
    let worker = |(number, worker): (i64, &Worker)| {
        let Worker { rank, local_rank, node_rank, pod, node, pid, container, .. } = worker.clone();
        let [rank, local, of_node] = [rank, local_rank, node_rank].map(or_dash);
        let state = if worker.alive { "Alive" } else { "Dead" }.to_owned();
        let [gpus, visible] = [&worker.gpus, &worker.visible_gpus].map(|gpus| joined(gpus));
        vec![
            number.to_string(),
            rank,
            local,
            of_node,
            pod,
            node,
            pid.to_string(),
            state,
            gpus,
            container,
            visible,
        ]
    };
    let workers = status
        .attempts
        .iter()
        .rev()
        .flat_map(|attempt| attempt.workers.iter().map(|worker| (attempt.number, worker)));
    let capture = |capture: &Capture| {
        let Capture { time, cause, trigger, request, .. } = capture.clone();
        vec![time.0.to_string(), cause.to_string(), trigger, request, progress::outcome(capture)]
    };
    let captures =
        output.table("FIRED,CAUSE,TRIGGER,REQUEST,VERDICT", status.captures.iter().rev().map(capture));
    let unlisted = match status.unlisted_workers() {
        0 => String::new(),
        more => format!(
            "{more} more workers are not listed here. `kubectl gputrace top trainingrun/{}` shows all.\n",
            run.name_any()
        ),
    };
    let head = [
        format!("Run:      {}", run.name_any()),
        format!("Workload: {}", run.spec.workload),
        format!(
            "Status:   {}",
            [status.state.to_string(), status.detail.clone()].join(". ").trim_end_matches([' ', '.'])
        ),
        format!("Progress: {}", or_dash(status.progress.as_ref().map(progress::sentences))),
        format!("Images:   {}", joined(&status.images)),
        format!("Traces:   {}", joined(&status.traces)),
    ];
    format!(
        "{}\n\n{captures}{}{}\n{}{unlisted}",
        head.map(|line| printable(&line)).join("\n"),
        if captures.is_empty() { "" } else { "\n" },
        output.table("ATTEMPT,STATUS,START,END,DETAIL", status.attempts.iter().rev().map(attempt)),
        output.table(
            "ATTEMPT,RANK,LOCAL,NODE RANK,POD,NODE,PID,STATE,GPUS,+CONTAINER,+VISIBLE GPUS",
            workers.map(worker)
        )
    )
}

/// Saves the run's GPU log of each node, and prints the files' paths.
async fn download_gpu_logs(
    cluster: &Cluster,
    gateway: &Gateway,
    run: &TrainingRun,
    folder: &Path,
) -> anyhow::Result<()> {
    let workers = run.status.iter().flat_map(|status| &status.attempts).flat_map(|attempt| &attempt.workers);
    let nodes: BTreeSet<_> =
        workers.map(|worker| worker.node.as_str()).filter(|node| is_name(node)).collect();
    let (key, mut saved, mut failed) = (run.spec.workload.gpu_log(&cluster.namespace), 0, 0);
    gateway.ticket().await?;
    for node in nodes {
        match gateway.bytes(&file_route(&key, &Place::Node(node.into()))?).await {
            Ok(log) => {
                download::prepare_folder(folder)?;
                // A log grows, so each download is a file of its own.
                let name =
                    format!("{}_{node}_{}.csv", key.folder, jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S"));
                let path = folder.join(name.replacen(&format!("-{}", run.spec.workload.uid), "", 1));
                std::fs::File::create_new(&path)
                    .and_then(|mut file| file.write_all(&log))
                    .with_context(|| format!("cannot write {}", path.display()))?;
                writeln!(std::io::stdout(), "{}", path.display())?;
                saved += 1;
            }
            Err(error) if Refusal::code_of(&error) == Some(410) => {
                note(format!("The node {node} has no GPU log of this run."));
            }
            Err(error) => {
                note(format!("error: {error:#}"));
                failed += 1;
            }
        }
    }
    ensure!(failed == 0, "not every log arrived");
    ensure!(
        saved > 0,
        "the run has no GPU log: it held no GPU, its logs have expired, or the chart value gpu.log is off"
    );
    Ok(())
}
