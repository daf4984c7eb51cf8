//! `diff`: what changed between two traces, folders or requests.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use gputrace_analysis::{Report, StepChange, analyze_files, diff, render};

use crate::client::cluster::{ClusterFlags, call};
use crate::client::gateway::Gateway;
use crate::client::manifest::Manifest;
use crate::client::runtime::block_on;
use crate::client::{progress, report};
use crate::offline::output::{self, Format};
use crate::target;

/// More than a model has, so that a kernel that was minor before can still be compared.
const LISTED_NAMES: usize = 1000;
const SLOWER_STATUS: u8 = 3;

#[derive(clap::Args)]
#[command(
    after_help = "A name that is no file or folder is taken for a request's, and gtr/NAME always is.\n\
                        The exit status is 1 if anything could not be read, and 3 as --fail-over says."
)]
pub struct Diff {
    /// A trace, a folder of one job's traces, or a request.
    before: PathBuf,
    /// The trace, folder or request to compare with the first.
    after: PathBuf,
    /// Exit with 3 if the mean step got slower by more than this, such as 10%, and by more than the noise, or
    /// if the job now looks hung.
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    fail_over: Option<f64>,
    /// What to print.
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').trim_end().parse::<f64>().ok();
    number
        .filter(|number| number.is_finite() && *number >= 0.0)
        .ok_or("give a percentage of zero or more, such as 10%")
}

impl Diff {
    pub fn run(self, flags: &ClusterFlags) -> anyhow::Result<ExitCode> {
        let mut errors = Vec::new();
        let sides = [read(&self.before, flags, &mut errors)?, read(&self.after, flags, &mut errors)?];
        let [Some(before), Some(after)] = &sides else { return Ok(output::report_errors(&errors)) };
        let diff = diff(before, after);
        output::print(&diff, self.output, render::diff_text)?;
        if let Some(limit) = self.fail_over {
            let is_slower = |step: StepChange| step.percent > limit && step.is_clear();
            match diff.step {
                _ if diff.has_new_hang() => {
                    return Ok(fail_as_slower(&errors, "The job now looks hung."));
                }
                Some(step) if is_slower(step) => {
                    let why =
                        format!("The step got {:.1}% slower, which is more than {limit}%.", step.percent);
                    return Ok(fail_as_slower(&errors, &why));
                }
                Some(step) if step.noise_percent > limit => output::note(format_args!(
                    "warning: the noise of {:.0}% is above --fail-over, and could hide such a change. Trace more steps.",
                    step.noise_percent
                )),
                Some(_) => {}
                None => errors.push(
                    "--fail-over needs a whole step on both sides. Trace with --iterations, or for longer"
                        .into(),
                ),
            }
        }
        Ok(output::report_errors(&errors))
    }
}

/// Prints what could not be read, and then why `--fail-over` fails.
fn fail_as_slower(errors: &[String], why: &str) -> ExitCode {
    output::report_errors(errors);
    output::note(why);
    ExitCode::from(SLOWER_STATUS)
}

/// One side's report, if it holds any work.
fn read(side: &Path, flags: &ClusterFlags, errors: &mut Vec<String>) -> anyhow::Result<Option<Report>> {
    let mut report = match request_name(side) {
        Some(name) => block_on(of_request(&name, flags)).with_context(|| {
            format!("{}: No such file or folder, and it cannot be read as a request", side.display())
        })?,
        None => analyze_files(&[side.to_owned()], LISTED_NAMES),
    };
    let has_work = report.jobs.iter().any(|job| job.traces > 0);
    if !has_work && report.errors.is_empty() {
        errors.push(format!(
            "{}: nothing was recorded, so there is nothing to compare. Trace again",
            side.display()
        ));
    } else if report.jobs.len() > 1 {
        output::note(format_args!("warning: {} holds separate jobs, which are averaged", side.display()));
    }
    errors.append(&mut report.errors);
    Ok(has_work.then_some(report))
}

fn request_name(side: &Path) -> Option<String> {
    let is_named_as_a_trace = side.extension().is_some_and(|end| end == "json" || end == "gz");
    side.to_str()
        .filter(|_| !side.exists() && !is_named_as_a_trace)
        .and_then(|text| target::request_name(text).ok())
}

/// Waits for a request that still runs.
async fn of_request(name: &str, flags: &ClusterFlags) -> anyhow::Result<Report> {
    let cluster = flags.connect().await?;
    let request = match call(cluster.api().get_opt(name)).await? {
        Some(request) => Some(progress::follow(&cluster, request).await?),
        None => None,
    };
    let fetch = async |gateway: &Gateway| {
        let manifest = match &request {
            Some(request) => Manifest::of_request(request),
            None => Manifest::of_deleted(gateway, &cluster.namespace, name).await?,
        };
        if request.is_none() && manifest.is_empty() {
            bail!("the namespace {} has none of that name; see `kubectl gputrace list`", cluster.namespace);
        }
        ensure!(!manifest.is_empty(), "it has no traces; `kubectl gputrace get {name}` says why");
        Ok(report::fetch(gateway, request.as_ref(), &manifest).await?.report)
    };
    Gateway::with(&cluster, fetch).await
}
