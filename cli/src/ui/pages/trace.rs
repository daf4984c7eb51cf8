//! One trace or inspection: its progress, then its report, its files, and a comparison.

use gputrace_analysis::render;
use gputrace_api::{GpuTraceRequestStatus as Status, Phase};
use gputrace_protocol::storage::StorageState;
use kube::ResourceExt;
use maud::{Markup, PreEscaped, html};

use super::widgets::{ago, badge, bytes, number, table};
use crate::client::progress::{Loss, counts, losses, tally};
use crate::ui::files::{ALL, MERGED, SPEEDSCOPE};
use crate::ui::models::{Choice, FilePages, TraceModel};

const MAX_ROWS: usize = 32;
/// How many processes are named for one cause.
const MAX_NAMED: usize = 8;

pub fn trace(model: &TraceModel) -> Markup {
    let status = model.request.as_ref().map(|request| request.status.clone().unwrap_or_default());
    let is_over = status.as_ref().is_none_or(|status| status.phase.is_finished());
    // The state is that of the worst trace. With a report, others are left.
    let is_lost = model.report.is_none()
        && model.inspection.is_none()
        && status.as_ref().and_then(|status| status.storage.as_ref()).is_some_and(|s| s.state.is_lost());
    let has_files = is_over && !model.files.is_empty() && !is_lost;
    let may_download = model.rights.may_download;
    html! {
        div.heading {
            div {
                p.soft {
                    a href="traces" { "Traces" }
                    @if let (Some(request), Some(status)) = (&model.request, &status) {
                        " / "
                        @if let Some(run) = &model.run { a href={ "runs/" (request.namespace().unwrap_or_default()) "/" (run) } title="Its run" { (status.target) } } @else { (status.target) }
                        " · " (ago(request.creation_timestamp()))
                    }
                }
                h1 { (model.title) @if let Some(status) = &status { " " (badge(status.phase.into())) } }
            }
            p.links { @if has_files && !may_download { span.soft { "Downloads need the role edit." } } @else if has_files {
                a.button href={ "api/" (model.path) "/" (ALL) } download { @if model.file_pages.is_some() { "Download suspects and peers" } @else { "Download all" } }
                @if is_inspection(model) {
                    a.button href={ "api/" (model.path) "/" (SPEEDSCOPE) } download { "Stacks for speedscope" }
                } @else {
                    a.button href={ "api/" (model.path) "/" (MERGED) } download { "Download merged" }
                    button data-open={ "api/" (model.path) "/" (MERGED) } data-title=(model.title) { "Open merged in Perfetto" }
                }
            } }
        }
        div { @if let Some(status) = &status { (outcome(status)) } }
        div { (comparison(model)) }
        div {
            @if let Some(report) = &model.report {
                (PreEscaped(render::html_body(report)))
            } @else if let Some(report) = &model.inspection {
                (PreEscaped(gputrace_inspect::render::html_body(report)))
            } @else if let Some(summary) = status.as_ref().and_then(|status| status.summary.as_ref()) {
                section {
                    h2.verdict { (summary.verdict) }
                    @for finding in &summary.findings { p.notice { b { (finding.title) ". " } (finding.evidence) " " (finding.next_step) } }
                }
            }
            @if let Some(error) = &model.report_error { p.notice.warn { b { "The full report is not available. " } (error) } }
        }
        div {
            @if has_files || model.file_pages.is_some() { (files(model)) }
            @if let Some(error) = &model.files_error { p.notice.warn { b { "The files cannot be listed. " } (error) } }
        }
        div { @if model.report.is_some() && !model.earlier.is_empty() {
            section {
                h2 { "Compare" }
                form.filters action=(model.path) {
                    label { "With the earlier trace" select name="compare" {
                        @for Choice { value, label } in &model.earlier { option value=(value) selected[*value == model.compare] { (label) } }
                    } }
                    button { "Compare" }
                }
            }
        } }
    }
}

fn comparison(model: &TraceModel) -> Markup {
    let chosen = model.earlier.iter().find(|choice| choice.value == model.compare);
    html! {
        @if let Some(diff) = &model.diff {
            section.card { h2 { "Compared with " (chosen.map_or(&model.compare, |choice| &choice.label)) } pre { (render::diff_text(diff)) } }
        }
        @if let Some(error) = &model.diff_error { p.notice.warn { b { "There is no comparison. " } (error) } }
    }
}

/// Puts the losses that have one cause together. A status says each message only once, for the first loss that has it.
fn by_cause<'a>(losses: impl Iterator<Item = Loss<'a>>) -> Vec<Vec<Loss<'a>>> {
    let mut groups = Vec::<Vec<Loss<'_>>>::new();
    for loss in losses {
        let last_with = |fits: &dyn Fn(&[Loss<'_>]) -> bool| {
            groups.iter().rposition(|group| group[0].reason == loss.reason && fits(group))
        };
        let place = if loss.message.is_empty() {
            last_with(&|group| group.iter().any(|known| known.pod == loss.pod))
                .or_else(|| last_with(&|_| true))
        } else {
            last_with(&|group| group[0].message == loss.message)
        };
        match place {
            Some(place) => groups[place].push(loss),
            None => groups.push(vec![loss]),
        }
    }
    groups
}

fn is_inspection(model: &TraceModel) -> bool {
    model.inspection.is_some() || model.request.as_ref().is_some_and(|request| !request.spec.mode.is_trace())
}

/// Shows a request's progress while it runs, and then its warnings and losses.
fn outcome(status: &Status) -> Markup {
    let nodes = || status.current_entries();
    let progress = html! {
        @for entry in nodes() {
            tr {
                th scope="row" { (entry.name) }
                td { progress max=(entry.traces.len()) value=(entry.traces.iter().filter(|trace| trace.is_at_rest()).count()) {} }
                td.wide { (tally(entry.traces.iter())) }
            }
        }
    };
    let causes = by_cause(losses(status));
    let loss_rows = html! {
        @for group in causes.iter().take(MAX_ROWS) {
            tr {
                th scope="row" {
                    @for loss in group.iter().take(MAX_NAMED) { div { (loss.subject) } }
                    @if group.len() > MAX_NAMED { small { "and " (group.len() - MAX_NAMED) " more" } }
                }
                td { (group[0].reason) } td.wide { (group[0].message) }
            }
        }
    };
    html! {
        @if status.phase != Phase::Succeeded {
            p.notice.bad[status.phase.is_finished()] role="status" {
                @if let Some(reason) = status.reason { b { (reason) ". " } }
                @if status.message.is_empty() { "Waiting for the operator." } @else { (status.message) }
            }
        }
        @for warning in &status.warnings { p.notice.warn { b { "Warning. " } (warning) } }
        @if let Some(storage) = status.storage.as_ref().filter(|storage| storage.state >= StorageState::UploadFailing) {
            p.notice.warn { b { (storage.state) ". " } (storage.message) }
        }
        @if !status.phase.is_finished() && nodes().next().is_some() { (table(&["Node", "Progress", "Processes"], progress)) }
        @if let Some(manifest) = status.manifest.as_ref().filter(|_| !status.phase.is_finished()) {
            p { progress max=(manifest.processes) value=(manifest.stored + manifest.failed) {} " " (manifest.nodes) " nodes: " (counts(manifest)) }
        }
        @if losses(status).nth(1).is_some() { section { h2 { "Not traced" } (table(&["Where", "Reason", "Cause and remedy"], loss_rows)) } }
    }
}

fn files(model: &TraceModel) -> Markup {
    let rows = html! {
        @for file in &model.files {
            @let route = format!("api/{}/{}", model.path, file.name);
            tr {
                th.number scope="row" { (number(file.rank)) }
                td { (file.label) } td { (file.node) } td.number { (bytes(Some(file.size_bytes))) }
                @if model.rights.may_download {
                    td { span.links { a href=(route) download { "Download" } @if !is_inspection(model) { button.plain data-open=(route) data-title=(file.label) { "Open in Perfetto" } } } }
                }
            }
        }
    };
    html! {
        section { details open[model.files.len() <= MAX_ROWS || model.file_pages.is_some()] {
            summary { h2 { "Files" } }
            @if let Some(FilePages { page, pages }) = model.file_pages {
                nav.links aria-label="Files" {
                    @if page > 0 { a href={ (model.path) "?page=" (page - 1) } { "← Previous" } }
                    span.soft { @if page == 0 { "The suspects, and a healthy peer for each" } @else { "Page " (page) " of " (pages) } }
                    @if page < pages { a href={ (model.path) "?page=" (page + 1) } { @if page == 0 { "All, by rank →" } @else { "Next →" } } }
                }
            }
            (table(&["#Rank", "Process", "Node", "#Size", "Actions"][..if model.rights.may_download { 5 } else { 4 }], rows))
        } }
    }
}
