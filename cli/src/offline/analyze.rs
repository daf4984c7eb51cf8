//! `kubectl gputrace analyze`

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use gputrace_analysis::{Input, Report, analyze_files, find_traces, is_inspection, render};

use super::output::{self, Format};

const LISTED_NAMES: usize = 15;

#[derive(clap::Args)]
pub struct Arguments {
    /// Traces or inspections, plain or gzip, and folders of them
    #[arg(required = true, value_name = "FILE|DIR")]
    paths: Vec<PathBuf>,
    /// What to print [default: a table, or with --html only the verdict]
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    /// Write the report as one self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write an inspection's stacks as a file for speedscope
    #[arg(long, value_name = "FILE")]
    speedscope: Option<PathBuf>,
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
    let inspections = gputrace_inspect::find_inspections(&arguments.paths);
    if !inspections.is_empty() {
        let is_trace = |input: &Input| !is_inspection(&input.path);
        let has_traces = find_traces(&arguments.paths).0.iter().any(is_trace);
        if !has_traces || arguments.speedscope.is_some() {
            return of_inspections(&inspections, arguments);
        }
        ensure!(
            !arguments.paths.iter().any(|path| is_inspection(path)),
            "these are traces and inspections; name only one kind"
        );
        output::note(
            "warning: the inspections among these files are left out; name them by themselves to analyze them",
        );
    }
    ensure!(
        arguments.speedscope.is_none(),
        "--speedscope needs an inspection, which `kubectl gputrace why TARGET --output-dir DIR` gives"
    );
    let report = analyze_files(&arguments.paths, LISTED_NAMES);
    let shown = show(&report, arguments);
    // Last, so that they do not scroll away.
    let status = output::report_errors(&report.errors);
    shown.map(|()| status)
}

fn write(path: &Path, text: &str) -> anyhow::Result<()> {
    output::write_file(path, |mut file| file.write_all(text.as_bytes()).context("cannot write the file"))?;
    output::note(format_args!("Wrote {}", path.display()));
    Ok(())
}

fn of_inspections(files: &[PathBuf], arguments: &Arguments) -> anyhow::Result<ExitCode> {
    use gputrace_inspect::render::{html_page, inspected, speedscope, text};

    let (report, inspections) = gputrace_inspect::analyze_files(files);
    if let Some(path) = arguments.html.as_ref().filter(|_| !inspections.is_empty()) {
        write(path, &html_page(&report))?;
    }
    if let Some(path) = arguments.speedscope.as_ref().filter(|_| !inspections.is_empty()) {
        write(path, &speedscope(&inspections).to_string())?;
    }
    match arguments.output {
        Some(Format::Json) => output::print(&report, Format::Json, text)?,
        _ if inspections.is_empty() => {}
        None if arguments.html.is_some() || arguments.speedscope.is_some() => {
            output::print(&report, Format::Table, |report| {
                format!("{}\n", render::printable(&report.verdict))
            })?;
        }
        _ => output::print(&report, Format::Table, |report| {
            format!("{}.\n\n{}", inspected(report), text(report))
        })?,
    }
    Ok(output::report_errors(&report.errors))
}

fn show(report: &Report, arguments: &Arguments) -> anyhow::Result<()> {
    if report.traces.is_empty() && arguments.output != Some(Format::Json) {
        return Ok(());
    }
    if let Some(path) = &arguments.html {
        write(path, &render::html_page(report))?;
    }
    match arguments.output {
        None if arguments.html.is_some() => {
            output::print(report, Format::Table, |report| format!("{}\n", report.verdict))
        }
        format => output::print(report, format.unwrap_or(Format::Table), render::text),
    }
}
