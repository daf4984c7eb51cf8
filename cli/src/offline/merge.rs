//! `kubectl gputrace merge`

use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::ensure;
use flate2::Compression;
use flate2::write::GzEncoder;
use gputrace_analysis::{Input, Limits, MergeError, MergeFilter, analyze_files, find_traces, merge};
use gputrace_protocol::limits::MAX_LISTED_PROCESSES;

use super::output;

/// Perfetto takes some hundred bytes for each event, in a browser tab that has about 2 GB.
const MAX_EVENTS_FOR_A_BROWSER: u64 = 3_000_000;

#[derive(clap::Args)]
pub struct Arguments {
    /// Traces, plain or gzip, and folders of them
    #[arg(required = true, value_name = "FILE|DIR")]
    paths: Vec<PathBuf>,
    /// The file to write, compressed if its name ends in .gz; - is standard output
    #[arg(short, long, value_name = "FILE", default_value = "merged.json.gz")]
    output: PathBuf,
    /// Only these ranks, such as 0,4-7 [default: all; of more than 2048 traces, the suspects and a peer for each]
    #[arg(long, value_delimiter = ',', value_parser = ranks)]
    ranks: Vec<RangeInclusive<i32>>,
    /// Only from this long after the earliest trace's start, such as 100ms
    #[arg(long, value_name = "TIME", value_parser = duration)]
    from: Option<Duration>,
    /// Only up to this long after the earliest trace's start
    #[arg(long, value_name = "TIME", value_parser = duration)]
    to: Option<Duration>,
    /// Only these categories
    ///
    /// The usual ones are `kernel`, `gpu_memcpy`, `cpu_op`, `user_annotation`, `cuda_runtime` and `python_function`.
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    categories: Vec<String>,
    /// Leave out these categories
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    exclude_categories: Vec<String>,
    /// Leave out shorter events, such as 10us, and the arrows between events
    #[arg(long, value_name = "TIME", value_parser = duration)]
    min_duration: Option<Duration>,
}

fn ranks(text: &str) -> Result<RangeInclusive<i32>, &'static str> {
    if text.trim().eq_ignore_ascii_case("all") {
        return Ok(0..=i32::MAX);
    }
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("give a rank or a rising range, such as 4-7"),
    }
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    crate::target::duration(text).map(Into::into)
}

/// The ranks of the suspects and their peers.
fn highlighted_ranks(paths: &[PathBuf]) -> Vec<RangeInclusive<i32>> {
    output::note(
        "So many traces would not open together, so only the suspects and their peers are merged. For others, use --ranks.",
    );
    let report = analyze_files(paths, Limits::default().names);
    report.highlights.iter().filter_map(|one| report.traces[one.trace].rank).map(|rank| rank..=rank).collect()
}

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Arguments { paths, output: path, ranks, from, to, categories, exclude_categories, min_duration } =
        arguments;
    ensure!(from.zip(to).is_none_or(|(from, to)| from < to), "--from must come before --to");
    let (inputs, mut errors) = find_traces(&paths);
    let ranks = if ranks.is_empty() && inputs.len() > MAX_LISTED_PROCESSES {
        highlighted_ranks(&paths)
    } else {
        ranks
    };
    let filter =
        MergeFilter { ranks, from, to, categories, without_categories: exclude_categories, min_duration };
    let is_output = |input: &Input| {
        path.canonicalize().is_ok_and(|path| input.path.canonicalize().is_ok_and(|input| input == path))
    };
    ensure!(
        !inputs.iter().any(is_output),
        "the output is also one of the traces to merge; move it, or name another with -o"
    );

    let mut write = |output: &mut dyn Write| {
        let mut merged = merge(&inputs, &filter, output)?;
        errors.append(&mut merged.errors);
        ensure!(merged.traces > 0, "no trace is left to merge; check the files and --ranks");
        ensure!(merged.events > 0, "no event is left to merge; check --from, --to and the categories");
        Ok(merged)
    };
    let merged = if path == Path::new("-") {
        write(&mut io::stdout().lock())
    } else if path.extension().is_some_and(|extension| extension == "gz") {
        output::write_file(&path, |file| {
            let mut gzip = GzEncoder::new(file, Compression::new(2));
            let merged = write(&mut gzip)?;
            gzip.finish().map_err(MergeError::Write)?;
            Ok(merged)
        })
    } else {
        output::write_file(&path, |mut file| write(&mut file))
    };
    let status = output::report_errors(&errors);
    let is_closed = |error: &MergeError| matches!(error, MergeError::Write(error) if error.kind() == io::ErrorKind::BrokenPipe);
    if merged.as_ref().is_err_and(|error| error.downcast_ref().is_some_and(is_closed)) {
        return Ok(status);
    }
    let merged = merged?;
    output::note(format_args!(
        "Wrote {} (traces: {}, events: {}). Open it at ui.perfetto.dev.",
        path.display(),
        merged.traces,
        merged.events
    ));
    for note in &merged.notes {
        output::note(format_args!("warning: {note}"));
    }
    if merged.events > MAX_EVENTS_FOR_A_BROWSER {
        output::note(
            "warning: a browser may not hold so much. Cut it down with --ranks, --from, --to or --categories.",
        );
    }
    Ok(status)
}
