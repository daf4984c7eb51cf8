//! Reports for a terminal. Every line passes through `printable`, whatever made the report.

use itertools::Itertools;

use super::account::{compute_splits, largest_parts, look, row_name, stack, visible_parts};
use super::units::{lowercased, percent, time};
use super::view::{self, Table};
use super::wording::parts::label;
use crate::diff::result::{Basis, Change, Diff};
use crate::digest::account::Account;
use crate::report::{Finding, Report};
use crate::statistics::share;
use crate::text::{clipped, printable};

const WIDTH: usize = 100;
const MAX_ROWS: usize = 32;
const BAR_WIDTH: u8 = 40;

/// All of a report but its errors. It ends with the findings and the verdict, where the eye lands.
pub fn text(report: &Report) -> String {
    let places = view::notable(report, MAX_ROWS);
    let mut traces = lines(&view::traces(report, &places));
    for (line, &place) in traces.iter_mut().skip(2).zip(&places) {
        line.push_str(if view::is_straggler(report, place) { "  <- straggler" } else { "" });
    }
    if places.len() < report.traces.len() {
        traces.push(format!(
            "  ({} of {} traces; -o json and --html show all)",
            places.len(),
            report.traces.len()
        ));
    }
    let details = view::details(report);
    let sections = [accounts(report, &places), traces].into_iter().chain(details.iter().map(lines));
    let notes = report.notes.iter().flat_map(|note| textwrap::wrap(note, WIDTH)).map(Into::into).collect();
    joined(sections.chain([notes, findings("Findings", &report.findings), vec![report.verdict.clone()]]))
}

/// One stacked bar for each GPU of the traces at these places.
fn accounts(report: &Report, places: &[usize]) -> Vec<String> {
    let traces = places.iter().map(|&place| &report.traces[place]);
    let rows = traces.flat_map(|trace| {
        trace.accounts.iter().sorted_by_key(|account| account.gpu).map(move |account| {
            let step = account.step_us.map_or("-".into(), time);
            vec![row_name(trace, account), step, bar(account), largest_parts(account, 3)]
        })
    });
    let columns = vec![("Trace", false), ("Mean step", true), ("Account", false), ("Largest parts", false)];
    let mut lines = lines(&Table { title: "Where the time went", columns, rows: rows.collect() });
    if !lines.is_empty() {
        let legend = visible_parts(report)
            .into_iter()
            .map(|part| format!("{} {}", look(part).0, lowercased(label(part))));
        let legend = legend.chunks(5).into_iter().map(|mut entries| entries.join("   ")).collect_vec();
        lines.extend(legend.into_iter().chain(compute_splits(report)).map(|line| format!("  {line}")));
    }
    lines
}

fn bar(account: &Account) -> String {
    let parts = stack(account);
    let letter = |column: u8| {
        let middle = (f64::from(column) + 0.5) * 100.0 / f64::from(BAR_WIDTH);
        parts.iter().find(|(_, start, size)| middle < start + size).map_or(' ', |part| look(part.0).0)
    };
    (0..BAR_WIDTH).map(letter).collect()
}

/// It begins with the verdict and the parts of the step, and leaves out changes too small to matter.
pub fn diff_text(diff: &Diff) -> String {
    let row = |change: &Change| {
        let difference = change.after - change.before;
        if let Some(name) = change.name.strip_suffix("Percent") {
            return vec![
                percent(Some(change.before)),
                percent(Some(change.after)),
                format!("{:+.1} pt", (difference * 10.0).round() / 10.0 + 0.0),
                name.into(),
            ];
        }
        let growth = if change.before > 0.0 {
            format!("{:+.0}%", share(difference, change.before).round() + 0.0)
        } else {
            "new".into()
        };
        let name = if change.name == "stepUs" { "median step" } else { &change.name };
        vec![time(change.before), time(change.after), growth, name.into()]
    };
    let [before, after] = match diff.basis {
        Basis::PerStep => ["Before/step", "After/step"],
        Basis::PerCall => ["Before/call", "After/call"],
    };
    let table = |title, [before, after]: [&'static str; 2], rows| {
        lines(&Table {
            title,
            columns: vec![(before, true), (after, true), ("Change", true), ("Name", false)],
            rows,
        })
    };
    // A fiftieth of a step, and a twentieth of the name's own time.
    let least = diff.step.map_or(0.0, |step| step.before_us / 50.0);
    let matters = |change: &&Change| (change.after - change.before).abs() > least.max(change.before / 20.0);
    let slower = |all: &[Change]| {
        all.iter().filter(matters).filter(|change| change.after > change.before).take(10).map(row).collect()
    };
    let faster = |all: &[Change]| {
        all.iter()
            .rev()
            .filter(matters)
            .filter(|change| change.after < change.before)
            .take(3)
            .map(row)
            .collect()
    };
    let parts = diff.parts.iter().filter(|part| part.before_us.max(part.after_us) > least / 4.0);
    let parts = parts.map(|part| {
        row(&Change { name: label(part.part).into(), before: part.before_us, after: part.after_us })
    });
    joined([
        [diff.verdict.clone()]
            .into_iter()
            .chain(
                diff.notes
                    .iter()
                    .filter(|note| !diff.verdict.contains(note.trim_end_matches('.')))
                    .map(|note| format!("  {note}")),
            )
            .collect(),
        table("Parts of the step", [before, after], parts.collect()),
        table(
            "Places in the program",
            [before, after],
            diff.locations.iter().filter(matters).take(5).map(row).collect(),
        ),
        table("Slower kernels", [before, after], slower(&diff.kernels)),
        table("Slower operators", [before, after], slower(&diff.operators)),
        table("Faster kernels", [before, after], faster(&diff.kernels)),
        table("Faster operators", [before, after], faster(&diff.operators)),
        table("Figures", ["Before", "After"], diff.figures.iter().map(row).collect()),
        findings("New findings", &diff.new_findings),
        diff.resolved_findings.iter().map(|finding| format!("No longer found: {}", finding.title)).collect(),
    ])
}

fn joined(sections: impl IntoIterator<Item = Vec<String>>) -> String {
    let section = |lines: Vec<String>| lines.iter().map(|line| printable(line.trim_end()) + "\n").join("");
    sections.into_iter().filter(|lines| !lines.is_empty()).map(section).join("\n")
}

fn lines(table: &Table) -> Vec<String> {
    if table.rows.is_empty() {
        return Vec::new();
    }
    let heading = table.columns.iter().map(|(name, _)| name.to_uppercase()).collect_vec();
    let rows = table.rows.iter().map(|row| row.iter().map(|cell| clipped(cell, 80)).collect_vec());
    let rows = [heading].into_iter().chain(rows).collect_vec();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let columns = table
        .columns
        .iter()
        .enumerate()
        .map(|(column, &(_, is_figure))| (width(column), is_figure))
        .collect_vec();
    let line = |row: &Vec<String>| {
        let cell = |(cell, &(width, is_figure)): (&String, &(usize, bool))| {
            if is_figure { format!("  {cell:>width$}") } else { format!("  {cell:width$}") }
        };
        row.iter().zip(&columns).map(cell).join("")
    };
    [table.title.to_owned()].into_iter().chain(rows.iter().map(line)).collect()
}

fn findings(title: &str, all: &[Finding]) -> Vec<String> {
    let mut lines = Vec::from_iter((!all.is_empty()).then(|| title.to_owned()));
    for finding in all {
        let subjects =
            if finding.traces.is_empty() { String::new() } else { format!(": {}", finding.subjects()) };
        let mark = if finding.kind.is_caveat() { '-' } else { '*' };
        lines.push(format!("  {mark} {}{subjects}", finding.title));
        for paragraph in [&view::evidence(finding), &format!("Next: {}", finding.next_step)] {
            let options =
                textwrap::Options::new(WIDTH - 4).word_splitter(textwrap::WordSplitter::NoHyphenation);
            lines.extend(textwrap::wrap(paragraph, options).iter().map(|line| format!("    {line}")));
        }
    }
    lines
}
