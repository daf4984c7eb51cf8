//! A report as a page with no script and no style attribute. maud escapes every name.

use itertools::Itertools;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::account::{compute_splits, largest_parts, look, visible_parts};
use super::charts;
use super::units::{counted, percent, time};
use super::view::{self, Table};
use super::wording::parts::label;
use crate::digest::summary::Window;
use crate::report::{Finding, Report};

/// The whole content of the page's one `<style>`. Every rule is scoped to `.gputrace-report`, but
/// for the margin of a body of class `gputrace-page`.
pub const CSS: &str = include_str!("report.css");

/// With more traces, all get an upright bar, and only a sample a row of their own.
const MAX_ROWS: usize = 16;
const SAMPLE_ROWS: usize = 8;
const COLUMNS_IN_A_ROW: usize = 256;

pub fn html_page(report: &Report) -> String {
    html_page_around(&report.verdict, &html_body(report))
}

/// A whole page with [`CSS`], around a body that is HTML already.
pub fn html_page_around(title: &str, body: &str) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="color-scheme" content="light dark";
                title { "gputrace: " (title) }
                style { (PreEscaped(CSS)) }
            }
            body.gputrace-page { (PreEscaped(body)) }
        }
    };
    page.into_string()
}

/// One element, for a page that includes [`CSS`].
pub fn html_body(report: &Report) -> String {
    let (caveats, problems): (Vec<_>, Vec<_>) =
        report.findings.iter().partition(|finding| finding.kind.is_caveat());
    let body = html! {
        article.gputrace-report {
            header {
                p.eyebrow { "gputrace report" (overview(report)) }
                h1 { (report.verdict) }
                (figures(report))
            }
            @if !report.errors.is_empty() {
                section {
                    h2 { "Files that were left out" }
                    ul.finding.severe { @for error in &report.errors { li { (error) } } }
                }
            }
            @if !report.notes.is_empty() {
                section {
                    h2 { "Values that were ignored" }
                    ul.finding { @for note in &report.notes { li { (note) } } }
                }
            }
            (ranks(report))
            (html_findings("Findings", &problems))
            (html_findings("What the traces do not show", &caveats))
            @for detail in view::details(report) { section { h2 { (detail.title) } (table(&detail)) } }
            section {
                details open[report.traces.len() <= MAX_ROWS] {
                    summary { h2 { "Figures of " (counted(report.traces.len(), "trace")) } }
                    (table(&view::traces(report, &view::ordered(report))))
                }
            }
        }
    };
    body.into_string()
}

fn overview(report: &Report) -> String {
    let nodes = report.traces.iter().filter_map(|trace| trace.node.as_ref()).unique().count();
    let devices = report.traces.iter().filter_map(|trace| trace.summary.device.clone()).unique().take(3);
    let counts = match report.unlisted_traces {
        0 => [Some(counted(report.traces.len(), "trace")), (nodes > 0).then(|| counted(nodes, "node"))],
        more => [
            Some(counted(report.traces.len() + more, "trace")),
            Some(format!("{} of them in detail below", report.traces.len())),
        ],
    };
    counts.into_iter().flatten().chain(devices).map(|part| format!(" · {part}")).join("")
}

fn figures(report: &Report) -> Markup {
    let [job] = &report.jobs[..] else { return html! {} };
    let share = |value: Option<f64>| value.map(|value| percent(Some(value)));
    let figures = [
        ("GPU idle", share(job.idle_percent)),
        ("Compute", share(job.compute_percent)),
        ("Communication", share(job.communication_percent)),
        ("Of it overlapped", share(job.overlap_percent)),
        ("Step", job.step_us.map(time)),
        ("Collectives matched", job.compared.then(|| job.matched_collectives.to_string())),
    ];
    html! {
        dl.figures { @for (name, value) in figures { @if let Some(value) = value { div { dt { (name) } dd { (value) } } } } }
    }
}

fn ranks(report: &Report) -> Markup {
    let places = view::notable(report, if report.traces.len() > MAX_ROWS { SAMPLE_ROWS } else { MAX_ROWS });
    let windows = |job: usize| {
        let traces =
            report.traces.iter().filter(move |trace| trace.job == job && trace.summary.event_count > 0);
        traces.map(|trace| trace.summary.timeline.window)
    };
    let axis = |job: usize| {
        let start = windows(job).map(|window| window.start_us).fold(f64::MAX, f64::min);
        Window::between(start, windows(job).map(Window::end_us).fold(f64::MIN, f64::max))
    };
    let has_waits = report.traces.iter().any(|trace| trace.wait_percent.is_some());
    html! {
        section {
            h2 { "Where the time went" }
            ul.legend {
                @for part in visible_parts(report) { li { i class=(look(part).1) {} (label(part)) } }
            }
            @if places.len() < report.traces.len() {
                (all_ranks(report))
                @if report.unlisted_traces > 0 {
                    p.note { "That band shows only the " (report.traces.len()) " traces that were read whole. All were compared." }
                }
                p.note { (places.len()) " of " (report.traces.len() + report.unlisted_traces) " traces in detail: those that stand out, and a sample of the rest." }
            }
            div.scroll { table.ranks {
                thead { tr {
                    th { "Trace" } th.share { "A mean step" } @if has_waits { th.figure { "Waits for others" } }
                    th.when { div { span { "Timeline" } @if report.jobs.len() == 1 { span { "0 to " (time(axis(0).duration_us)) } } } }
                } }
                tbody { @for place in places {
                    @let trace = &report.traces[place];
                    @let is_straggler = view::is_straggler(report, place);
                    tr.late[is_straggler] {
                        th scope="row" title=(trace.file) {
                            (trace.name)
                            @if is_straggler { " " span.tag { "straggler" } }
                            @if let Some(node) = &trace.node { " " small { (node) } }
                        }
                        @if trace.summary.event_count == 0 {
                            td.silent colspan=(2 + usize::from(has_waits)) { "Recorded nothing" }
                        } @else {
                            td { @for account in trace.accounts.iter().sorted_by_key(|account| account.gpu) {
                                (charts::bar(trace, account))
                                small {
                                    @if trace.accounts.len() > 1 { "GPU " (account.gpu.unwrap_or(0)) ": " }
                                    (largest_parts(account, 3))
                                }
                            } }
                            @if has_waits { td.figure { (percent(trace.wait_percent)) } }
                            td { (charts::timeline(trace, axis(trace.job))) }
                        }
                    }
                } }
            } }
            p.note {
                "A timeline shows compute, communication that it does not hide, and the data loader. "
                (compute_splits(report).join(" "))
            }
        }
    }
}

fn all_ranks(report: &Report) -> Markup {
    let flagged = |place: usize| {
        let trace = &report.traces[place];
        (trace, view::is_straggler(report, place) || trace.summary.event_count == 0)
    };
    let all = view::ordered(report).into_iter().map(flagged).collect_vec();
    let slots = all.len().div_ceil(all.len().div_ceil(COLUMNS_IN_A_ROW));
    html! {
        @for row in all.chunks(slots) {
            (charts::columns(row, slots))
            div.ends { span { (row[0].0.name) } span { (row[row.len() - 1].0.name) } }
        }
    }
}

/// A section that lists findings, or nothing if there are none.
pub fn html_findings(title: &str, findings: &[&Finding]) -> Markup {
    html! {
        @if !findings.is_empty() {
            section {
                h2 { (title) }
                @for finding in findings {
                    div.finding.severe[finding.kind.is_grave() || finding.kind.is_between_ranks()].caveat[finding.kind.is_caveat()] {
                        h3 { (finding.title) " " small { (finding.subjects()) } }
                        p { (view::evidence(finding)) }
                        p.next { b { "Next: " } (finding.next_step) }
                    }
                }
            }
        }
    }
}

fn table(table: &Table) -> Markup {
    html! {
        div.scroll { table {
            thead { tr { @for &(name, is_figure) in &table.columns { th.figure[is_figure] { (name) } } } }
            tbody { @for row in &table.rows { tr {
                @for (cell, &(name, is_figure)) in row.iter().zip(&table.columns) {
                    @if name == "Name" { td.name title=(cell) { (cell) } } @else { td.figure[is_figure] { (cell) } }
                }
            } } }
        } }
    }
}
