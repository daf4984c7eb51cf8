//! Where the offline commands write.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use gputrace_analysis::is_inspection;
use gputrace_analysis::render::printable;

use super::draft::Draft;
pub use crate::output::note;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
}

/// Prints a value as JSON, or as `text` lays it out.
pub fn print<T: serde::Serialize>(value: &T, format: Format, text: fn(&T) -> String) -> anyhow::Result<()> {
    let text = if format == Format::Json { crate::output::json(value)? } else { text(value) };
    match io::stdout().write_all(text.as_bytes()) {
        // The reader has seen enough, as `head` does.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

/// Prints the errors, and gives the exit status that they call for.
pub fn report_errors(errors: &[impl Display]) -> ExitCode {
    for error in errors {
        note(format_args!("error: {error}"));
    }
    if errors.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Writes a file, and replaces any old one only once `write` has succeeded. So a part is never taken for
/// the whole.
pub fn write_file<T>(path: &Path, write: impl FnOnce(&File) -> anyhow::Result<T>) -> anyhow::Result<T> {
    let failure = || format!("cannot write {}; check its folder", printable(&path.to_string_lossy()));
    // In `--html out/*.gz`, the flag takes the first trace.
    let is_trace = path.file_name().is_some_and(|name| name.to_string_lossy().contains(".pt.trace.json"))
        || is_inspection(path);
    ensure!(
        !(is_trace && path.exists()),
        "{} is a trace, and stays; name another file to write",
        path.display()
    );
    // A device, a pipe or a link must stay what it is.
    if fs::symlink_metadata(path).is_ok_and(|metadata| !metadata.is_file()) {
        return write(&File::create(path).with_context(failure)?);
    }
    let draft = Draft::create_in(path.parent().unwrap_or(Path::new("."))).with_context(failure)?;
    let result = write(draft.file())?;
    draft.persist(path).with_context(failure)?;
    Ok(result)
}
