//! One run: its workers now, its traces and its attempts.

use std::collections::{BTreeSet, HashMap};

use gputrace_api::gateway::{MIN_COMPARED_WORKERS, WORKERS_PER_PAGE, WorkerPage};
use gputrace_api::run::{RunState, TrainingRunStatus as Status, Worker};
use gputrace_protocol::LiveWorker;
use kube::ResourceExt;
use maud::{Markup, html};

use super::form::form;
use super::lists::request_table;
use super::plot::{self, Unit};
use super::steps::{captures, steps};
use super::widgets::{ago, badge, bytes, number, percent, table};
use crate::output::describe_missing;
use crate::ui::models::RunModel;
use crate::ui::query::Query;

/// With more workers, a cell of the heat map is too small for its text.
const MAX_LABELLED_CELLS: usize = 128;
const MAX_NAMED_OUTLIERS: usize = 6;
const MAX_LINKED_LOGS: usize = 32;

/// A worker of the status, with its figures if its agent gave any.
#[derive(Clone, Copy)]
struct Row<'a> {
    worker: &'a Worker,
    live: Option<&'a LiveWorker>,
}

/// A figure that the heat map can show.
struct Metric {
    /// Its name in the URL.
    key: &'static str,
    label: &'static str,
    figure: fn(&LiveWorker) -> Option<u64>,
    unit: Unit,
}

/// The figures of the heat map. The first two need a GPU.
const METRICS: [Metric; 4] = [
    Metric { key: "gpu", label: "GPU use", figure: LiveWorker::gpu_use, unit: Unit::Percent },
    Metric { key: "gpu-memory", label: "GPU memory", figure: LiveWorker::gpu_memory, unit: Unit::Bytes },
    Metric { key: "cpu", label: "CPU", figure: LiveWorker::cpu, unit: Unit::Percent },
    Metric { key: "memory", label: "Memory", figure: |live| live.memory_bytes, unit: Unit::Bytes },
];

pub fn run(model: &RunModel, query: &Query) -> Markup {
    let (run, status) = (&model.run, model.run.status.clone().unwrap_or_default());
    let path = format!("runs/{}/{}", run.namespace().unwrap_or_default(), run.name_any());
    let figures: HashMap<_, _> = model
        .live
        .iter()
        .flat_map(|live| &live.workers)
        .map(|live| ((&live.worker.node, &live.worker.id), live))
        .collect();
    let workers = status.attempts.last().into_iter().flat_map(|attempt| &attempt.workers);
    let rows: Vec<Row> = workers
        .map(|worker| Row { worker, live: figures.get(&(&worker.node, &worker.id)).copied() })
        .collect();
    let cells = model.workers.as_ref().map(|page| live_rows(&page.nodes));
    let gaps =
        model.live.iter().flat_map(|live| &live.gaps).chain(model.workers.iter().flat_map(|page| &page.gaps));
    // A run that waits for a restart has nothing to trace.
    let is_running = status.state == RunState::Running
        && status.attempts.last().is_none_or(|last| last.state == RunState::Running);
    let has_gpus = status.gpu_count > 0;
    let gpu_nodes: BTreeSet<_> = status
        .attempts
        .iter()
        .flat_map(|a| &a.workers)
        .filter(|w| !w.gpus.is_empty())
        .map(|w| &w.node)
        .collect();
    html! {
        div.heading { div {
            p.soft { a href="runs" { "Runs" } " / " (run.namespace().unwrap_or_default()) " / " (run.spec.workload.kind) }
            h1 { (run.spec.workload.name) " " (badge(&status.state.to_string())) }
            p { (status.detail) }
            p.soft {
                "Started " (ago(status.start_time.clone()))
                @if status.end_time.is_some() { " · ended " (ago(status.end_time.clone())) }
                @for image in &status.images { " · " (image) }
            }
        } }
        div { @if is_running { (form(&path, &status, model.rights)) } }
        div { (steps(model, &status)) }
        section hidden[status.captures.is_empty()] { (captures(&run.namespace().unwrap_or_default(), &status)) }
        div {
            @if let Some(error) = &model.live_error { p.notice.warn { b { "No live figures. " } (error) } }
            @for gap in gaps.take(3) { p.notice.warn { b { "Figures are missing. " } (describe_missing(gap)) } }
        }
        div { @if model.live.is_some() || cells.is_some() {
            (heat_map(cells.as_ref().unwrap_or(&rows), &path, &query.metric, has_gpus))
            @if cells.is_some() { p.soft { "Each cell, and the plots below, show one worker of a node: one that stands apart, or else its first." } }
            section.plots {
                @if has_gpus {
                    (plot::figure("GPU use", Unit::Percent, &model.history, |moment| moment.gpu_percent))
                    (plot::figure("GPU memory", Unit::Bytes, &model.history, |moment| moment.gpu_memory_bytes))
                }
                (plot::figure("CPU", Unit::Percent, &model.history, |moment| moment.cpu_percent))
                (plot::figure("Memory", Unit::Bytes, &model.history, |moment| moment.memory_bytes))
            }
        } }
        section {
            h2 { "Workers" }
            @if let Some(page) = &model.workers { (live_page(page, &rows, &path, query, has_gpus)) } @else {
                @if status.unlisted_workers() > 0 { p.soft { (rows.len()) " of " (status.worker_count) " workers." } }
                (listed_page(&rows, &path, query, has_gpus))
            }
        }
        section {
            h2 { "Traces" }
            @if model.requests.is_empty() { p.soft { "None yet." @if is_running && model.rights.may_trace { " Press Trace to take one, or Why if the run is hung or slow." } } } @else { (request_table(&model.requests)) }
            @for name in status.traces.iter().filter(|name| !model.requests.iter().any(|request| request.name_any() == **name)) {
                p { a href={ "traces/" (run.namespace().unwrap_or_default()) "/" (name) } { (name) } span.soft { " (its request is deleted)" } }
            }
        }
        section { h2 { "Attempts" } (attempts(&status)) }
        section {
            h2 { "GPU log" }
            p.links {
                @if gpu_nodes.is_empty() { span.soft { "The run has held no GPU." } }
                @else if !model.rights.may_download { span.soft { "Downloads need the role edit." } }
                @else {
                    @for node in gpu_nodes.iter().take(MAX_LINKED_LOGS) { a href={ "api/" (path) "/gpu-log/" (node) } download { (node) ".csv" } }
                    @if gpu_nodes.len() > MAX_LINKED_LOGS { span.soft { "For any other node, put its name into such a link." } }
                }
            }
        }
    }
}

fn name(worker: &Worker) -> String {
    worker.rank.map_or_else(|| format!("{} pid {}", worker.pod, worker.pid), |rank| format!("rank {rank}"))
}

/// Says how a worker stands apart from the others, if it does.
fn outlier_marks(Row { worker, live }: &Row) -> Option<String> {
    if worker.alive {
        live.map(|live| live.outliers.join(", ")).filter(|text| !text.is_empty())
    } else {
        Some("dead".into())
    }
}

fn heat_map(rows: &[Row], path: &str, metric: &str, has_gpus: bool) -> Markup {
    let metrics = &METRICS[if has_gpus { 0 } else { 2 }..];
    let Metric { key: chosen, label, figure, unit } =
        metrics.iter().find(|known| known.key == metric).unwrap_or(&metrics[0]);
    let value = |row: &Row| row.live.and_then(figure);
    let top = rows
        .iter()
        .filter_map(value)
        .chain([if *unit == Unit::Percent { 100 } else { 1 }])
        .max()
        .unwrap_or(1);
    let odd: Vec<_> = rows
        .iter()
        .filter_map(|row| Some(format!("{} ({})", name(row.worker), outlier_marks(row)?)))
        .collect();
    html! {
        section {
            div.heading {
                h2 { "Ranks by " (label) }
                nav.tabs aria-label="Figure" {
                    @for Metric { key, label, .. } in metrics { a href={ (path) "?metric=" (key) } aria-current=[(key == chosen).then_some("true")] { (label) } }
                }
            }
            div.heat.dense[rows.len() > MAX_LABELLED_CELLS] role="img" aria-label="A cell for each worker. The table below has the same figures." {
                @for row in rows {
                    @let text = value(row).map_or_else(|| "–".to_owned(), |value| unit.show(value));
                    span.odd[outlier_marks(row).is_some()] data-level=[value(row).map(|value| (value * 5 / top).min(4))] title={ (name(row.worker)) ": " (text) } {
                        @if rows.len() <= MAX_LABELLED_CELLS { small { (number(row.worker.rank)) } (text) }
                    }
                }
            }
            p.soft {
                "Stronger is higher, up to " (unit.show(top)) ". "
                @if odd.is_empty() && rows.len() < MIN_COMPARED_WORKERS { "These are too few workers to tell whether one stands apart." }
                @else if odd.is_empty() { "No worker stands apart." } @else {
                    b.alert { "! " (odd[..odd.len().min(MAX_NAMED_OUTLIERS)].join("; ")) @if odd.len() > MAX_NAMED_OUTLIERS { " and " (odd.len() - MAX_NAMED_OUTLIERS) " more" } }
                }
            }
        }
    }
}

fn live_rows(workers: &[LiveWorker]) -> Vec<Row<'_>> {
    workers.iter().map(|live| Row { worker: &live.worker, live: Some(live) }).collect()
}

/// A page from the operator. The first also has the dead among the `listed` workers.
fn live_page(page: &WorkerPage, listed: &[Row], path: &str, query: &Query, has_gpus: bool) -> Markup {
    let dead =
        listed.iter().copied().filter(|row| !row.worker.alive && page.page == 1).take(WORKERS_PER_PAGE);
    let rows: Vec<_> = dead.chain(live_rows(&page.workers)).collect();
    html! {
        p.soft { (page.total) " workers on " (page.nodes.len()) " nodes are alive." }
        (worker_table(&rows, (page.page, page.pages), path, query, has_gpus))
    }
}

/// A page of the workers that the status lists.
fn listed_page(rows: &[Row], path: &str, query: &Query, has_gpus: bool) -> Markup {
    let mut rows = rows.to_vec();
    // On one page, the order stays still. On several, the odd ones must not hide on the last.
    if rows.len() > WORKERS_PER_PAGE {
        rows.sort_by_cached_key(|row| outlier_marks(row).is_none());
    }
    let pages = rows.len().div_ceil(WORKERS_PER_PAGE).max(1);
    let page = query.page.clamp(1, pages);
    worker_table(
        rows.chunks(WORKERS_PER_PAGE).nth(page - 1).unwrap_or_default(),
        (page, pages),
        path,
        query,
        has_gpus,
    )
}

fn worker_table(
    rows: &[Row],
    (page, pages): (usize, usize),
    path: &str,
    query: &Query,
    has_gpus: bool,
) -> Markup {
    let body = html! {
        @for row @ Row { worker, live } in rows {
            tr.odd[outlier_marks(row).is_some()] {
                th.number scope="row" { (number(worker.rank)) }
                td { (worker.pod) } td { (worker.node) } td.number { (worker.pid) }
                td { (badge(if worker.alive { "Alive" } else { "Dead" })) @if let Some(odd) = outlier_marks(row).filter(|_| worker.alive) { " " b.alert { "! " (odd) } } }
                td.number { (percent(live.and_then(|live| live.cpu_percent))) }
                td.number { (bytes(live.and_then(|live| live.memory_bytes))) }
                @if has_gpus {
                    td.number { (crate::output::joined(&worker.gpus)) }
                    td.number { (percent(live.and_then(|live| live.gpu_use()?.try_into().ok()))) }
                    td.number { (bytes(live.and_then(LiveWorker::gpu_memory))) }
                }
            }
        }
    };
    let columns =
        ["#Rank", "Pod", "Node", "#Pid", "State", "#CPU", "#Memory", "#GPU index", "#GPU use", "#GPU memory"];
    let link = |page: usize, text| html! { a href={ (path) "?" (serde_urlencoded::to_string([("metric", &query.metric), ("page", &page.to_string())]).unwrap_or_default()) } { (text) } };
    html! {
        (table(&columns[..if has_gpus { 10 } else { 7 }], body))
        @if pages > 1 {
            nav.links aria-label="Workers" {
                @if page > 1 { (link(page - 1, "← Previous")) }
                span.soft { "Page " (page) " of " (pages) ", odd ones first" }
                @if page < pages { (link(page + 1, "Next →")) }
            }
        }
    }
}

fn attempts(status: &Status) -> Markup {
    let rows = html! {
        @for attempt in status.attempts.iter().rev() {
            tr {
                th.number scope="row" { (attempt.number) }
                td { (badge(&attempt.state.to_string())) }
                td { (ago(attempt.start_time.clone())) } td { (ago(attempt.end_time.clone())) }
                td.wide { (attempt.detail) }
            }
        }
    };
    table(&["#Attempt", "Status", "Started", "Ended", "Detail"], rows)
}
