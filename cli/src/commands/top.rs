//! `top`: the workers' live figures.

use std::io::IsTerminal;
use std::time::Duration;

use gputrace_protocol::{GpuShare, Live, LiveWorker};
use indicatif::HumanBytes;

use crate::client::cluster::ClusterFlags;
use crate::client::gateway::Gateway;
use crate::output::{Output, describe_missing, explain, joined, or_dash, percent, printable};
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

impl Top {
    pub async fn run(self, flags: &ClusterFlags) -> anyhow::Result<()> {
        let target = self.target.target();
        let is_text = matches!(self.output.format, None | Some(crate::output::Format::Wide));
        let watch = async |gateway: &Gateway| {
            let live = gateway.live(&target).await?;
            if let ([], Some(gap), Some(_)) =
                (&live.workers[..], live.gaps.iter().find(|gap| gap.node.is_empty()), target.subject())
            {
                anyhow::bail!("{}", describe_missing(gap));
            }
            if self.once || !is_text || !std::io::stdout().is_terminal() {
                return self.output.show(&live, || self.text(&live));
            }
            let (screen, mut text) = (console::Term::stdout(), self.text(&live));
            loop {
                screen.clear_screen()?;
                let room = usize::from(screen.size().0).saturating_sub(1);
                screen.write_line(&text.lines().take(room).collect::<Vec<_>>().join("\n"))?;
                tokio::time::sleep(REFRESH_INTERVAL).await;
                text = gateway
                    .live(&target)
                    .await
                    .map_or_else(|error| printable(&explain(&error)), |live| self.text(&live));
            }
        };
        let until_ctrl_c = async |gateway: &Gateway| {
            tokio::select! {
                result = watch(gateway) => result,
                _ = tokio::signal::ctrl_c() => Ok(()),
            }
        };
        Gateway::with(&flags.connect().await?, until_ctrl_c).await
    }

    /// Lays the figures out. Gaps and outliers come first, so that a short screen shows them.
    fn text(&self, live: &Live) -> String {
        let row = |live: &LiveWorker| {
            let each = |figure: fn(&GpuShare) -> String| {
                joined(&live.gpu_shares.iter().map(figure).collect::<Vec<_>>())
            };
            vec![
                or_dash(live.worker.rank),
                live.worker.pod.clone(),
                live.worker.pid.to_string(),
                percent(live.cpu_percent),
                or_dash(live.memory_bytes.map(HumanBytes)),
                each(|gpu| gpu.index.to_string()),
                each(|gpu| percent(gpu.utilization_percent)),
                each(|gpu| or_dash(gpu.own_memory_bytes.map(HumanBytes))),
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
                "RANK,POD,PID,CPU,MEMORY,GPU,GPU USE,GPU MEMORY,+NODE,+TEMPERATURE,OUTLIER",
                workers.into_iter().map(row),
            )
    }
}
