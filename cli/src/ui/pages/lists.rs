//! The lists of runs, of requests, and of folders on disk.

use gputrace_api::GpuTraceRequest;
use gputrace_api::progress::ProgressState;
use gputrace_api::run::RunState;
use kube::ResourceExt;
use maud::{Markup, html};

use super::widgets::{ago, badge, percent, table};
use crate::progress;
use crate::ui::models::{Listing, RunRow};
use crate::ui::query::Query;
use crate::ui::source::disk::Folder;

fn heading<T>(title: &str, listing: &Listing<T>, query: &Query, statuses: &[&str]) -> Markup {
    html! {
        div.heading {
            h1 { (title) }
            form.filters role="search" {
                label { "Namespace" input name="namespace" value=(listing.namespace) placeholder="all" size="14"; }
                @if !statuses.is_empty() {
                    label { "Status" select name="status" {
                        option value="" { "any" }
                        @for status in statuses { option selected[*status == query.status] { (status) } }
                    } }
                }
                label { "Name" input name="name" value=(query.name) size="14"; }
                button { "Filter" }
            }
        }
        p.soft hidden[listing.total == listing.items.len()] { "These are the newest " (listing.items.len()) " of " (listing.total) ". Filter to see the others." }
    }
}

fn empty<T>(what: &str, listing: &Listing<T>, query: &Query, next: Markup) -> Markup {
    html! {
        section.message {
            @if query.name.is_empty() && query.status.is_empty() {
                h2 { "No " (what) " in " @if listing.namespace.is_empty() { "the cluster" } @else { (listing.namespace) } " yet" }
                p { (next) }
            } @else {
                h2 { "No " (what) " match the filter" }
                p { a href=(what) { "Show all" } }
            }
        }
    }
}

pub fn runs(listing: &Listing<RunRow>, query: &Query) -> Markup {
    let rows = html! {
        @for RunRow { run, gpu_utilization_percent } in &listing.items {
            @let (status, namespace) = (run.status.clone().unwrap_or_default(), run.namespace().unwrap_or_default());
            tr {
                th scope="row" {
                    a href={ "runs/" (namespace) "/" (run.name_any()) } { (run.spec.workload.name) }
                    small { (run.spec.workload.kind) " in " (namespace) }
                }
                td.wide { (badge(&status.state.to_string())) small { (status.detail) } }
                td { @if let Some(pace) = &status.progress {
                    @if status.state == RunState::Running && pace.state != ProgressState::Ended { span title=(progress::sentences(pace)) { (badge(&pace.state.to_string())) } " " }
                    (pace.step)
                    @if let Some(baseline) = pace.baseline_us { small { "baseline " (progress::step(baseline)) } }
                } }
                td { (ago(status.start_time)) }
                td.number { (status.worker_count) }
                td.number { (status.attempt_count) }
                td.number { (status.gpu_count) }
                td.number { (percent(*gpu_utilization_percent)) }
            }
        }
    };
    html! {
        (heading("Runs", listing, query, &["Running", "Finished", "Errored", "Aborted", "Slow", "Stalled"]))
        @if listing.items.is_empty() {
            (empty("runs", listing, query, html! {
                "A PyTorch pod that has a process group, a GPU or " code { "KINETO_USE_DAEMON=1" } " shows here within seconds. If it does not, run " code { "kubectl gputrace doctor" } "."
            }))
        } @else {
            (table(&["Run", "Status", "Step", "Started", "#Workers", "#Attempts", "#GPUs", "#GPU use"], rows))
        }
    }
}

pub fn request_table(requests: &[GpuTraceRequest]) -> Markup {
    let rows = html! {
        @for request in requests {
            @let (status, namespace) = (request.status.clone().unwrap_or_default(), request.namespace().unwrap_or_default());
            tr {
                th scope="row" {
                    a href={ "traces/" (namespace) "/" (request.name_any()) } { (request.name_any()) }
                    small { @if !request.spec.mode.is_trace() { "Inspection of " } (status.target) " in " (namespace) }
                }
                td { (badge(status.phase.into())) small { @if let Some(reason) = status.reason { (reason) } } }
                td { (ago(request.creation_timestamp())) }
                td.wide { @if let Some(summary) = status.summary { (summary.verdict) } }
            }
        }
    };
    table(&["Trace", "Status", "Requested", "Verdict"], rows)
}

pub fn requests(listing: &Listing<GpuTraceRequest>, query: &Query) -> Markup {
    html! {
        (heading("Traces", listing, query, &[]))
        @if listing.items.is_empty() {
            (empty("traces", listing, query, html! { "Open a " a href="runs" { "run" } ", and press Trace." }))
        } @else {
            (request_table(&listing.items))
        }
    }
}

pub fn folders(folders: &[Folder]) -> Markup {
    let rows = html! {
        @for folder in folders {
            tr { th scope="row" { a href={ "traces/disk/" (folder.id) } { (folder.path) } @if folder.is_inspection { small { "Inspection" } } } td.number { (folder.traces.len()) } }
        }
    };
    html! { div.heading { h1 { "Traces on disk" } } (table(&["Folder", "#Traces"], rows)) }
}
