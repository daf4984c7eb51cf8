//! `why`: an inspection of this machine's processes, with the rights of whoever runs it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use gputrace_inspect::read::ReadError;
use gputrace_inspect::{Digest, Inspection, Report, analyze, render, write_inspection};
use gputrace_node::flags::{DEFAULT_SAMPLER_PERCENT, parse_duration};
use gputrace_node::local::LocalInspection;
use gputrace_protocol::limits::{DEFAULT_INSPECTION, MAX_DURATION};
use gputrace_protocol::storage::INSPECTION;
use gputrace_protocol::{InspectionTerms, Reach};

use crate::settings::host_name;

/// Says why a PyTorch job on this machine is hung or slow. It only reads, and needs no daemon and no variable.
#[derive(clap::Parser)]
#[command(name = "why", version, after_help = "The exit status is 0 when every process was read.")]
pub struct Why {
    /// Only these processes and their descendants, such as a launcher's ranks [default: every PyTorch process].
    #[arg(long, value_delimiter = ',', value_parser = clap::value_parser!(i32).range(1..))]
    pids: Vec<i32>,

    /// Only the processes with this `SLURM_JOB_ID`.
    #[arg(long)]
    job_id: Option<i64>,

    /// How long to sample [default: 5s, and less for a job that has long been hung].
    #[arg(long, value_parser = parse_duration)]
    duration: Option<Duration>,

    /// Keep each process's inspection in this folder. `kubectl gputrace analyze` reads those of several machines together.
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,

    /// What to print.
    #[arg(short, long, value_name = "FORMAT", value_parser = ["text", "json"], default_value = "text")]
    output: String,

    /// The most CPU that sampling takes, in percent of one core. A busy machine gives it less.
    #[arg(long, default_value_t = DEFAULT_SAMPLER_PERCENT, value_parser = clap::value_parser!(u16).range(1..))]
    max_sampler_cpu_percent: u16,
}

impl Why {
    pub fn run(self) -> anyhow::Result<()> {
        let (began, duration) = (Instant::now(), self.duration.unwrap_or(DEFAULT_INSPECTION));
        ensure!(
            !duration.is_zero() && duration <= MAX_DURATION,
            "write a --duration from 1ms to {}m",
            MAX_DURATION.as_secs() / 60
        );
        if let Some(folder) = &self.output_dir {
            fs::create_dir_all(folder).with_context(|| cannot_write(folder))?;
        }
        let reach = if self.pids.is_empty() { Reach::Pods } else { Reach::Processes };
        let inspection = LocalInspection {
            node: host_name(),
            pids: self.pids,
            job_id: self.job_id,
            terms: InspectionTerms {
                duration,
                may_end_early: self.duration.is_none(),
                reach,
                ..InspectionTerms::default()
            },
            most_cores: f64::from(self.max_sampler_cpu_percent) / 100.0,
        };
        let (mut inspections, mut errors) = (Vec::new(), Vec::new());
        for (pid, outcome) in inspection.run()? {
            match outcome {
                Ok(inspection) => inspections.push(inspection),
                Err(error @ ReadError::Denied) => {
                    errors.push(format!("pid {pid}: {error}. Run this with sudo."));
                }
                Err(error) => errors.push(format!("pid {pid}: {error}.")),
            }
        }
        let report = Report { errors, ..analyze(&[Digest::of(&inspections)]) };
        let text = match self.output.as_str() {
            "json" => serde_json::to_string_pretty(&report)? + "\n",
            _ if inspections.is_empty() => String::new(),
            _ => format!(
                "{} in {:.1} s.\n\n{}",
                render::inspected(&report),
                began.elapsed().as_secs_f64(),
                render::text(&report)
            ),
        };
        // A reader such as `head` may have seen enough.
        let _ = io::stdout().write_all(text.as_bytes());
        if let Some(folder) = &self.output_dir {
            inspections
                .iter()
                .try_for_each(|inspection| keep(folder, inspection))
                .with_context(|| cannot_write(folder))?;
        }
        ensure!(report.errors.is_empty(), "{}", report.errors.join("\nerror: "));
        Ok(())
    }
}

fn cannot_write(folder: &Path) -> String {
    format!("cannot write to {}; choose another --output-dir", folder.display())
}

/// Replaces an earlier inspection of the same process, and follows no link that another user has put in its place.
fn keep(folder: &Path, inspection: &Inspection) -> io::Result<()> {
    let path = folder.join(format!("{}_pid{}{INSPECTION}", inspection.process.node, inspection.process.pid));
    let _ = fs::remove_file(&path);
    write_inspection(inspection, File::create_new(path)?)
}
