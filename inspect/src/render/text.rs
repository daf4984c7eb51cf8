//! A report for a terminal. Every line passes through `printable`, whatever made the report.

use gputrace_analysis::render::{counted, printable};

use crate::frame::deepest_users;
use crate::report::{Motion, Report, StackGroup};

const WIDTH: usize = 110;
const MAX_GROUPS: usize = 6;
/// Of a stack, the user's own frames and this many of the innermost are shown.
const INNERMOST_FRAMES: usize = 3;
const MAX_OWN_FRAMES: usize = 6;
const LEAST_PERCENT: f64 = 2.0;
const MAX_SHARES: usize = 6;

/// As `Inspected 64 ranks on 8 nodes`.
pub fn inspected(report: &Report) -> String {
    format!("Inspected {} on {}", counted(report.ranks, "rank"), counted(report.nodes, "node"))
}

/// All of a report but its errors. The answer comes first.
pub fn text(report: &Report) -> String {
    let mut lines = wrapped(&report.headline, "", "");
    lines.extend(report.details.iter().flat_map(|detail| wrapped(detail, "  ", "    ")));
    let mut findings = report.findings.iter().peekable();
    // The headline and its details are the first finding.
    if let Some(first) = findings.next_if(|first| first.evidence == report.details.join(" ")) {
        lines.extend(wrapped(&format!("Next: {}", first.next_step), "  ", "    "));
    }
    if report.motion == Motion::Moving {
        lines.extend([String::new(), "Where the time goes:".to_owned()]);
        let shares = report.time.iter().take(MAX_SHARES).filter(|share| share.percent >= LEAST_PERCENT);
        lines.extend(shares.map(|share| {
            let location = if share.location.is_empty() { "at no known line" } else { &share.location };
            format!("  {:3.0}%  {location}, {}", share.percent, share.activity.words())
        }));
    } else if !report.groups.is_empty() {
        lines.extend([String::new(), "Stacks, with the innermost call first:".to_owned()]);
        lines.extend(report.groups.iter().take(MAX_GROUPS).flat_map(group));
        if report.groups.len() > MAX_GROUPS {
            lines.push("  (-o json has more groups)".to_owned());
        }
    }
    for finding in findings {
        let concerns = Some(finding.subjects()).filter(|who| !who.is_empty()).map(|who| format!(" ({who})"));
        lines.extend([String::new(), format!("* {}{}", finding.title, concerns.unwrap_or_default())]);
        lines.extend(wrapped(&finding.evidence, "  ", "  "));
        lines.extend(wrapped(&format!("Next: {}", finding.next_step), "  ", "  "));
    }
    lines.iter().map(|line| printable(line) + "\n").collect()
}

/// A location is never broken, so that it can be searched for and clicked.
fn wrapped(text: &str, first: &str, rest: &str) -> Vec<String> {
    if text.contains(".py:") {
        return vec![format!("{first}{text}")];
    }
    let options =
        textwrap::Options::new(WIDTH).initial_indent(first).subsequent_indent(rest).break_words(false);
    textwrap::wrap(text, options).into_iter().map(Into::into).collect()
}

fn group(group: &StackGroup) -> Vec<String> {
    let own_line = deepest_users(&group.stack.iter().collect::<Vec<_>>());
    let (mut lines, mut own_frames, mut skipped) =
        (vec![format!("  {}: {}", group.who, group.activity.words())], 0, 0);
    for (index, frame) in group.stack.iter().enumerate().rev() {
        let is_own =
            own_line.is_some_and(|own| index <= own) && frame.is_users() && own_frames < MAX_OWN_FRAMES;
        if !is_own && index + INNERMOST_FRAMES < group.stack.len() {
            skipped += 1;
            continue;
        }
        own_frames += usize::from(is_own);
        lines.extend((skipped > 0).then(|| format!("      ({} more)", std::mem::take(&mut skipped))));
        lines.push(format!("      {}", frame.label()));
    }
    lines
}
