//! `kubectl gputrace analyze`

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use gputrace_analysis::{Report, analyze_files, render};

use super::output::{self, Format};

const LISTED_NAMES: usize = 15;

#[derive(clap::Args)]
pub struct Arguments {
    /// Traces, plain or gzip, and folders of them
    #[arg(required = true, value_name = "FILE|DIR")]
    paths: Vec<PathBuf>,
    /// What to print [default: a table, or with --html only the verdict]
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    /// Write the report as one self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    if let Some(path) = arguments.html.as_ref().filter(|path| path.exists()) {
        let is_trace = path.extension().is_some_and(|end| end == "json" || end == "gz");
        ensure!(
            !is_trace,
            "{} may be a trace, and stays; give --html a name such as report.html",
            path.display()
        );
    }
    let report = analyze_files(&arguments.paths, LISTED_NAMES);
    let shown = show(&report, arguments);
    // Last, so that they do not scroll away.
    let status = output::report_errors(&report.errors);
    shown.map(|()| status)
}

fn show(report: &Report, arguments: &Arguments) -> anyhow::Result<()> {
    if report.traces.is_empty() && arguments.output != Some(Format::Json) {
        return Ok(());
    }
    if let Some(path) = &arguments.html {
        let page = render::html_page(report);
        output::write_file(path, |mut file| {
            file.write_all(page.as_bytes()).context("cannot write the page")
        })?;
        output::note(format_args!("Wrote {}", path.display()));
    }
    match arguments.output {
        None if arguments.html.is_some() => {
            output::print(report, Format::Table, |report| format!("{}\n", report.verdict))
        }
        format => output::print(report, format.unwrap_or(Format::Table), render::text),
    }
}
