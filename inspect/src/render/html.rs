//! A report as HTML with no script and no style attribute. maud escapes every name.

use gputrace_analysis::render::{html_findings, html_page_around};
use maud::{Markup, html};

use super::flames::flames;
use super::text::inspected;
use crate::report::{Motion, Report, StackGroup};

/// Groups past this many start closed.
const OPEN_GROUPS: usize = 3;

pub fn html_page(report: &Report) -> String {
    html_page_around(&report.verdict, &html_body(report))
}

/// One element, for a page that includes the CSS of a trace's report.
pub fn html_body(report: &Report) -> String {
    let (caveats, problems): (Vec<_>, Vec<_>) =
        report.findings.iter().partition(|finding| finding.kind.is_caveat());
    let body = html! {
        article.gputrace-report {
            header {
                p.eyebrow { (inspected(report)) (format!(", for {:.1} s", report.seconds)) }
                h1 { (report.verdict) }
                @if report.needs_trace { p.next { "The hosts do not explain this job's pace. A trace shows its operators and kernels." } }
            }
            @if !report.errors.is_empty() {
                section {
                    h2 { "What was left out" }
                    ul.finding.severe { @for error in &report.errors { li { (error) } } }
                }
            }
            (html_findings("Findings", &problems))
            (html_findings("What the inspection does not show", &caveats))
            @if report.motion == Motion::Moving { (time(report)) }
            section {
                h2 { "Stacks" }
                p.note { "The ranks by the stack that each had most often, with the innermost call first." }
                @for (index, one) in report.groups.iter().enumerate() { (group(one, index < OPEN_GROUPS && report.motion != Motion::Moving)) }
            }
            section {
                h2 { "Flame graph" }
                ul.legend {
                    @for (look, label) in [("code", "Your code"), ("compute", "PyTorch"), ("communication", "torch.distributed"), ("overhead", "Other libraries")] {
                        li { i class=(look) {} (label) }
                    }
                }
                (flames(&report.profile))
            }
        }
    };
    body.into_string()
}

fn time(report: &Report) -> Markup {
    html! {
        section {
            h2 { "Where the time goes" }
            div.scroll { table {
                thead { tr { th.figure { "Share" } th { "Line" } th { "What the ranks do there" } } }
                tbody {
                    @for share in &report.time {
                        tr { td.figure { (format!("{:.1}%", share.percent)) } td { code { (share.location) } } td { (share.activity.words()) } }
                    }
                }
            } }
        }
    }
}

fn group(group: &StackGroup, is_open: bool) -> Markup {
    html! {
        details.group open[is_open] {
            summary { b { (group.who) } ": " (group.activity.words()) @if !group.location.is_empty() { " at " (group.location) } }
            ol { @for frame in group.stack.iter().rev() { li.own[frame.is_users()] { (frame.label()) } } }
        }
    }
}
