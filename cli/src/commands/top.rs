//! `top`: the workers' live figures.

use std::collections::HashSet;
use std::io::IsTerminal;
use std::time::Duration;

use gputrace_api::Target;
use gputrace_api::progress::Progress;
use gputrace_api::run::{RunState, TrainingRun};
use gputrace_protocol::pace::spoken_step;
use gputrace_protocol::{GpuShare, Live, LiveWorker};
use indicatif::HumanBytes;
use kube::ResourceExt;
use serde::Serialize;

use crate::client::cluster::{Cluster, ClusterFlags, newest_first};
use crate::client::gateway::Gateway;
use crate::output::{Output, describe_missing, explain, joined, or_dash, percent, printable};
use crate::progress;
use crate::target::TargetFlags;

const REFRESH_INTERVAL: Duration = Duration::from_secs(2);
const MAX_GAPS: usize = 5;

#[derive(clap::Args)]
#[command(
    after_help = "On a terminal it refreshes until Ctrl-C. A worker that stands apart from the others is marked with !."
)]
pub struct Top {
    /// Print once, also on a terminal.
    #[arg(long)]
    once: bool,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    target: TargetFlags,
}

#[derive(Serialize)]
struct Figures {
    #[serde(flatten)]
    live: Live,
    runs: Vec<RunProgress>,
}

#[derive(Serialize)]
struct RunProgress {
    name: String,
    workload: String,
    progress: Progress,
    #[serde(skip)]
    pods: HashSet<String>,
}

/// The runs that these workers belong to. The figures are worth showing without them.
async fn runs_of(cluster: &Cluster, target: &Target, live: &Live) -> Vec<RunProgress> {
    let shown: HashSet<_> = live.workers.iter().map(|live| (&live.worker.node, &live.worker.id)).collect();
    let of_workers = |run: TrainingRun| {
        let (name, status) = (run.name_any(), run.status?);
        let is_shown =
            status.attempts.last()?.workers.iter().any(|worker| shown.contains(&(&worker.node, &worker.id)));
        // The status of a large run may list none of the ranks that were asked for.
        let is_named = target
            .workload
            .as_ref()
            .is_some_and(|named| [&name, &run.spec.workload.name].contains(&&named.name));
        (is_shown || is_named && status.unlisted_workers() > 0 && status.state == RunState::Running)
            .then_some(())?;
        let pods = status.attempts.last()?.workers.iter().map(|worker| worker.pod.clone()).collect();
        Some(RunProgress { name, pods, workload: run.spec.workload.to_string(), progress: status.progress? })
    };
    newest_first(&cluster.api(), None).await.into_iter().flatten().filter_map(of_workers).collect()
}

impl Top {
    pub async fn run(self, flags: &ClusterFlags) -> anyhow::Result<()> {
        let target = self.target.target();
        let is_text = matches!(self.output.format, None | Some(crate::output::Format::Wide));
        let cluster = flags.connect().await?;
        let read = async |gateway: &Gateway| {
            let live = gateway.live(&target).await?;
            anyhow::Ok(Figures { runs: runs_of(&cluster, &target, &live).await, live })
        };
        let watch = async |gateway: &Gateway| {
            let figures = read(gateway).await?;
            let live = &figures.live;
            if let ([], Some(gap), Some(_)) =
                (&live.workers[..], live.gaps.iter().find(|gap| gap.node.is_empty()), target.subject())
            {
                anyhow::bail!("{}", describe_missing(gap));
            }
            if self.once || !is_text || !std::io::stdout().is_terminal() {
                return self.output.show(&figures, || self.text(&figures));
            }
            let (screen, mut text) = (console::Term::stdout(), self.text(&figures));
            loop {
                screen.clear_screen()?;
                let room = usize::from(screen.size().0).saturating_sub(1);
                screen.write_line(&text.lines().take(room).collect::<Vec<_>>().join("\n"))?;
                tokio::time::sleep(REFRESH_INTERVAL).await;
                text = read(gateway)
                    .await
                    .map_or_else(|error| printable(&explain(&error)), |figures| self.text(&figures));
            }
        };
        let until_ctrl_c = async |gateway: &Gateway| {
            tokio::select! {
                result = watch(gateway) => result,
                _ = tokio::signal::ctrl_c() => Ok(()),
            }
        };
        Gateway::with(&cluster, until_ctrl_c).await
    }

    /// Lays the figures out. Gaps and outliers come first, so that a short screen shows them.
    fn text(&self, Figures { live, runs }: &Figures) -> String {
        let row = |live: &LiveWorker| {
            let each = |figure: fn(&GpuShare) -> String| {
                joined(&live.gpu_shares.iter().map(figure).collect::<Vec<_>>())
            };
            let pace = runs.iter().find(|run| run.pods.contains(&live.worker.pod)).map(|run| &run.progress);
            vec![
                or_dash(live.worker.rank),
                live.worker.pod.clone(),
                live.worker.pid.to_string(),
                percent(live.cpu_percent),
                or_dash(live.memory_bytes.map(HumanBytes)),
                each(|gpu| gpu.index.to_string()),
                each(|gpu| percent(gpu.utilization_percent)),
                each(|gpu| or_dash(gpu.own_memory_bytes.map(HumanBytes))),
                or_dash(live.step_seconds.map(spoken_step)),
                or_dash(pace.and_then(|pace| pace.baseline_us).map(progress::step)),
                or_dash(pace.map(progress::state)),
                live.worker.node.clone(),
                each(|gpu| or_dash(gpu.temperature_celsius.map(|degrees| format!("{degrees}C")))),
                if live.outliers.is_empty() {
                    String::new()
                } else {
                    format!("! {}", live.outliers.join(", "))
                },
            ]
        };
        let mut workers: Vec<_> = live.workers.iter().collect();
        workers.sort_by_key(|worker| worker.outliers.is_empty());
        let mut lines: Vec<_> = live
            .gaps
            .iter()
            .take(MAX_GAPS)
            .map(|gap| printable(&format!("no figures: {}", describe_missing(gap))) + "\n")
            .collect();
        lines.extend(workers.is_empty().then(|| "No worker runs here.\n".to_owned()));
        lines.concat()
            + &self.output.table(
                "RANK,POD,PID,CPU,MEMORY,GPU,GPU USE,GPU MEMORY,STEP,BASELINE,PROGRESS,+NODE,+TEMPERATURE,OUTLIER",
                workers.into_iter().map(row),
            )
    }
}
