//! Results on stdout, and notes on stderr. No text from the cluster can steer the terminal.

use std::io::{self, Write};
use std::process::ExitCode;

use gputrace_analysis::render::is_unprintable;
pub use gputrace_analysis::render::{counted, printable};
use gputrace_protocol::{Missing, since};
use jiff::Timestamp;
use serde::Serialize;
use tabwriter::TabWriter;

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Json,
    Yaml,
    Wide,
}

#[derive(clap::Args, Clone, Copy, Debug)]
pub struct Output {
    /// The output format.
    #[arg(short = 'o', long = "output", value_name = "FORMAT")]
    pub format: Option<Format>,
}

impl Output {
    /// Prints `data` as JSON or YAML if that was asked for, and otherwise what `text` makes.
    pub fn show(self, data: &impl Serialize, text: impl FnOnce() -> String) -> anyhow::Result<()> {
        let text = match self.format {
            Some(Format::Json) => json(data)?,
            Some(Format::Yaml) => serde_saphyr::to_string(data)?,
            Some(Format::Wide) | None => text(),
        };
        Ok(io::stdout().write_all(text.as_bytes())?)
    }

    /// Lays rows out under a header. `columns` are separated by commas, and those that begin with `+` show
    /// only with `-o wide`.
    pub fn table(self, columns: &str, rows: impl IntoIterator<Item = Vec<String>>) -> String {
        let columns: Vec<_> = columns.split(',').collect();
        let is_shown =
            |(column, _): &(&&str, &String)| self.format == Some(Format::Wide) || !column.starts_with('+');
        let header = columns.iter().map(|column| column.trim_start_matches('+').to_owned()).collect();
        let (mut table, mut count) = (TabWriter::new(Vec::new()).padding(3), 0);
        for row in [header].into_iter().chain(rows) {
            let cells = columns.iter().zip(&row).filter(is_shown).map(|(_, cell)| printable(cell));
            // Writing to memory cannot fail.
            let _ = writeln!(table, "{}", cells.collect::<Vec<_>>().join("\t"));
            count += 1;
        }
        let text = String::from_utf8_lossy(&table.into_inner().unwrap_or_default()).into_owned();
        text.lines().filter(|_| count > 1).flat_map(|line| [line.trim_end(), "\n"]).collect()
    }
}

/// Gives indented JSON, with every character escaped that could steer a terminal. JSON itself escapes only
/// some.
pub fn json(data: &impl Serialize) -> serde_json::Result<String> {
    let escaped = |c: char| {
        if c != '\n' && is_unprintable(c) { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() }
    };
    Ok(serde_json::to_string_pretty(data)?.chars().map(escaped).collect::<String>() + "\n")
}

/// Quotes a word for a command line in a hint.
pub fn quoted(word: &str) -> String {
    shlex::try_quote(word).unwrap_or_default().into_owned()
}

/// Writes to stderr. Unlike `eprintln!`, it does not panic on a closed pipe.
pub fn note(text: impl std::fmt::Display) {
    for line in text.to_string().split('\n') {
        // There is nowhere to report that stderr is closed.
        let _ = writeln!(io::stderr(), "{}", printable(line));
    }
}

/// Gives an error with its causes, each once: kube's errors repeat their source.
pub fn explain(error: &anyhow::Error) -> String {
    let add =
        |said: String, cause: String| if said.contains(&cause) { said } else { format!("{said}: {cause}") };
    error.chain().map(ToString::to_string).reduce(add).unwrap_or_default()
}

pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Says in one line what was not reached, and why.
pub fn describe_missing(Missing { pod, node, reason, message }: &Missing) -> String {
    match (pod.as_str(), node.as_str()) {
        ("", "") => format!("{reason}: {message}"),
        ("", node) => format!("node/{node}: {reason}: {message}"),
        (pod, _) => format!("pod/{pod}: {reason}: {message}"),
    }
}

pub fn exit_code(succeeded: bool) -> ExitCode {
    if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

pub fn percent(value: Option<u32>) -> String {
    or_dash(value.map(|value| format!("{value}%")))
}

/// Shows a value, or a dash for one that is absent or empty.
pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).filter(|text| !text.is_empty()).unwrap_or_else(|| "-".to_owned())
}

/// Joins values with commas, or gives a dash for none.
pub fn joined(values: &[impl ToString]) -> String {
    or_dash(Some(values.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")))
}

/// The time since then, in one unit, as kubectl shows an age.
pub fn age(time: Option<Timestamp>) -> String {
    or_dash(time.map(|time| match since(time, Timestamp::now()).as_secs() {
        seconds @ 0..120 => format!("{seconds}s"),
        seconds @ 120..7200 => format!("{}m", seconds / 60),
        seconds @ 7200..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_hides_its_wide_columns_and_a_cell_stays_text() {
        let table = |format| {
            Output { format }.table("NAME,+PATH,AGE", [vec!["a\x1b[2J\tb".into(), "/p".into(), "1s".into()]])
        };
        assert_eq!(table(None), "NAME      AGE\na\u{fffd}[2J\u{fffd}b   1s\n");
        assert!(table(Some(Format::Wide)).contains("/p"));
    }

    #[test]
    fn json_keeps_each_character_and_prints_none_that_steers() {
        assert_eq!(json(&["a\u{9b}\u{202e}\n"]).unwrap(), "[\n  \"a\\u009b\\u202e\\n\"\n]\n");
    }
}
