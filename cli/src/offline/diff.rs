//! `kubectl gputrace diff`

use std::path::PathBuf;
use std::process::ExitCode;

use gputrace_analysis::{analyze_files, diff, render};

use super::output::{self, Format};

/// More than a model has, so that a kernel that was minor before can still be compared.
const LISTED_NAMES: usize = 1000;

#[derive(clap::Args)]
pub struct Arguments {
    /// A trace, or a folder of one job's traces
    before: PathBuf,
    /// The same, from the run to compare with it
    after: PathBuf,
    /// What to print
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let mut errors = Vec::new();
    let sides = [arguments.before, arguments.after].map(|path| {
        let mut report = analyze_files(std::slice::from_ref(&path), LISTED_NAMES);
        let has_work = report.jobs.iter().any(|job| job.traces > 0);
        if !has_work && report.errors.is_empty() {
            errors.push(format!(
                "{}: nothing was recorded, so there is nothing to compare. Trace again",
                path.display()
            ));
        } else if report.jobs.len() > 1 {
            output::note(format_args!("warning: {} holds separate jobs, which are averaged", path.display()));
        }
        errors.append(&mut report.errors);
        has_work.then_some(report)
    });
    if let [Some(before), Some(after)] = &sides {
        output::print(&diff(before, after), arguments.output, render::diff_text)?;
    }
    Ok(output::report_errors(&errors))
}
