//! What the text and the page both show, as tables.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::units::{activity, bytes, percent, time};
use super::wording::parts::{label, path};
use crate::report::{CollectiveTotal, Finding, MeanTotal, Report, TraceReport};
use crate::statistics::share;
use crate::text::printable;

const TOP: usize = 10;

pub(super) struct Table {
    pub title: &'static str,
    /// Each heading, and whether its column holds figures.
    pub columns: Vec<(&'static str, bool)>,
    pub rows: Vec<Vec<String>>,
}

/// The places of all traces, by job and rank.
pub(super) fn ordered(report: &Report) -> Vec<usize> {
    let key = |trace: &TraceReport| (trace.job, trace.rank.is_none(), trace.rank);
    (0..report.traces.len()).sorted_by_key(|&place| key(&report.traces[place])).collect()
}

pub(super) fn is_straggler(report: &Report, place: usize) -> bool {
    report.stragglers.iter().any(|straggler| straggler.trace == place)
}

/// At most `limit` places, in order: stragglers, silent ranks, and an even sample of the rest.
pub(super) fn notable(report: &Report, limit: usize) -> Vec<usize> {
    let mut all = ordered(report);
    let silent = all.iter().copied().filter(|&place| report.traces[place].summary.event_count == 0);
    let late = report.stragglers.iter().map(|straggler| straggler.trace);
    let sample = all.iter().copied().step_by(all.len().div_ceil(limit).max(1));
    let chosen =
        late.take(limit / 2).chain(silent.take(limit / 4)).chain(sample).unique().take(limit).collect_vec();
    all.retain(|place| chosen.contains(place));
    all
}

pub(super) fn traces(report: &Report, places: &[usize]) -> Table {
    type Cell = fn(&TraceReport) -> Option<String>;
    let columns: [(&str, bool, Cell); 11] = [
        ("Trace", false, |trace| Some(trace.name.clone())),
        ("Node", false, |trace| trace.node.clone()),
        ("Events", true, |trace| Some(trace.summary.event_count.to_string())),
        ("Kernels", true, |trace| trace.summary.span_us.map(|_| trace.summary.kernel_count.to_string())),
        ("Span", true, |trace| trace.summary.span_us.map(time)),
        ("Idle", true, |trace| trace.summary.idle_percent.map(|value| percent(Some(value)))),
        ("Compute", true, |trace| trace.summary.compute_percent.map(|value| percent(Some(value)))),
        ("Comm", true, |trace| trace.summary.communication_percent.map(|value| percent(Some(value)))),
        ("Overlap", true, |trace| trace.summary.overlap_percent.map(|value| percent(Some(value)))),
        ("Step", true, |trace| trace.summary.steps.as_ref().map(|steps| time(steps.median_us))),
        ("Waits", true, |trace| trace.wait_percent.map(|value| percent(Some(value)))),
    ];
    let shown = || places.iter().map(|&place| &report.traces[place]);
    let columns =
        columns.iter().filter(|(_, _, cell)| shown().any(|trace| cell(trace).is_some())).collect_vec();
    let row = |trace| {
        columns.iter().map(|(_, _, cell)| cell(trace).map_or("-".into(), |text| printable(&text))).collect()
    };
    Table {
        title: "Traces",
        columns: columns.iter().map(|column| (column.0, column.1)).collect(),
        rows: shown().map(row).collect(),
    }
}

/// The tables of detail that have any rows.
pub(super) fn details(report: &Report) -> Vec<Table> {
    let (kernels, operators) = (&report.top_kernels, &report.top_operators);
    let (kernels, operators) =
        (totals(report, "Top kernels", kernels), totals(report, "Top operators", operators));
    [places(report), collectives(report), products(report), kernels, operators, gaps(report), copies(report)]
        .into_iter()
        .filter(|table| !table.rows.is_empty())
        .collect()
}

/// Each place once, on the trace that spends the most there.
fn places(report: &Report) -> Table {
    let accounts = report.traces.iter().filter_map(|trace| Some((trace, trace.accounts.first()?)));
    let all = accounts.flat_map(|(trace, account)| {
        account
            .places
            .iter()
            .map(move |place| (share(place.total_us, account.window.duration_us), trace, place))
    });
    let largest =
        all.sorted_by(|a, b| b.0.total_cmp(&a.0)).unique_by(|(_, _, place)| (place.part, place.key()));
    let rows = largest.take(5).map(|(share, trace, place)| {
        vec![percent(Some(share)), label(place.part).into(), printable(&trace.name), path(place)]
    });
    let columns = vec![("Of step", true), ("Part", false), ("Most on", false), ("Name", false)];
    Table { title: "Where the host was", columns, rows: rows.collect() }
}

fn collectives(report: &Report) -> Table {
    let row = |total: &CollectiveTotal| {
        // With waits in its time, the true bandwidth can only be higher.
        let (at_most, at_least) = if total.may_include_waits { ("≤ ", "≥ ") } else { ("", "") };
        vec![
            total.count.to_string(),
            total.bytes.map_or("-".into(), bytes),
            format!("{at_most}{}", time(total.transfer_us)),
            if total.may_include_waits && total.wait_us == 0.0 { "-".into() } else { time(total.wait_us) },
            total.bus_gigabytes_per_second.map_or("-".into(), |rate| format!("{at_least}{rate:.1} GB/s")),
            printable(&total.operation),
            printable(&total.group),
        ]
    };
    let figures = ["Calls", "Size", "Transfer", "Wait", "Bus bandwidth"].map(|name| (name, true));
    let columns = figures.into_iter().chain([("Operation", false), ("Group", false)]).collect();
    let rows = report.jobs.iter().flat_map(|job| &job.collectives).take(TOP).map(row).collect();
    Table { title: "Collectives", columns, rows }
}

/// Those of the first trace that has any, since ranks mostly run the same.
fn products(report: &Report) -> Table {
    let trace = report.traces.iter().find(|trace| !trace.compute.products.is_empty());
    let rows = trace.iter().flat_map(|trace| &trace.compute.products).map(|product| {
        let [batch, m, n, k] = product.shape;
        let batch = if batch > 1 { format!("{batch} of ") } else { String::new() };
        vec![
            time(product.total_us),
            product.count.to_string(),
            format!("{:.*}", if product.tflops < 10.0 { 2 } else { 0 }, product.tflops),
            printable(&format!("{} {batch}{m}×{n}×{k} {}", product.operator, product.dtype)),
        ]
    });
    let columns =
        vec![("Time", true), ("Calls", true), ("TFLOP/s", true), ("Operator, M×N×K and type", false)];
    Table { title: "Matrix products of one rank", columns, rows: rows.collect() }
}

fn totals(report: &Report, title: &'static str, totals: &[MeanTotal]) -> Table {
    let row = |total: &MeanTotal| {
        vec![
            time(total.total_us),
            percent(Some(total.percent)),
            format!("{:.0}", total.count),
            printable(&total.name),
        ]
    };
    let time = if report.traces.len() > 1 { "Mean time" } else { "Time" };
    let columns = vec![(time, true), ("Of trace", true), ("Calls", true), ("Name", false)];
    Table { title, columns, rows: totals.iter().map(row).collect() }
}

/// A finding's evidence, and then what a fix could win.
pub fn evidence(finding: &Finding) -> String {
    let gain = finding.gain_percent.map(|gain| format!(" A fix could win at most {gain:.0}% of a step."));
    finding.evidence.clone() + &gain.unwrap_or_default()
}

fn gaps(report: &Report) -> Table {
    let all =
        report.traces.iter().flat_map(|trace| trace.summary.idle_gaps.iter().map(move |gap| (trace, gap)));
    let rows =
        all.sorted_by(|a, b| b.1.duration_us.total_cmp(&a.1.duration_us)).take(5).map(|(trace, gap)| {
            let cpu = format!("{:.0}% {}", share(gap.cpu.total_us, gap.duration_us), activity(&gap.cpu));
            vec![time(gap.duration_us), time(gap.at_us), printable(&trace.name), cpu]
        });
    let columns = vec![("Length", true), ("At", true), ("Trace", false), ("The CPU was", false)];
    Table { title: "Longest idle gaps", columns, rows: rows.collect() }
}

fn copies(report: &Report) -> Table {
    let mut sums = BTreeMap::<&str, (u64, u64, f64)>::new();
    for copies in report.traces.iter().flat_map(|trace| &trace.summary.copies) {
        let sum = sums.entry(&copies.direction).or_default();
        *sum =
            (sum.0.saturating_add(copies.count), sum.1.saturating_add(copies.bytes), sum.2 + copies.total_us);
    }
    let row = |(direction, (count, size, total)): (&str, (u64, u64, f64))| {
        vec![
            time(total),
            if size > 0 { bytes(size) } else { "-".into() },
            count.to_string(),
            printable(direction),
        ]
    };
    let columns = vec![("Total time", true), ("Size", true), ("Copies", true), ("Direction", false)];
    Table { title: "Copies", columns, rows: sums.into_iter().map(row).collect() }
}
