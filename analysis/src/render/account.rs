//! The accounts of a report, laid out as the text and the page both show them.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::units::lowercased;
use super::wording::parts::{class_label, label, phase_label};
use crate::digest::account::{Account, Part};
use crate::report::{Report, TraceReport};

/// Each part's letter in a bar of text, and its CSS class.
pub(super) fn look(part: Part) -> (char, &'static str) {
    match part {
        Part::Compute => ('#', "compute"),
        Part::Copies => ('c', "copies"),
        Part::Transfer => ('t', "communication"),
        Part::Waiting => ('w', "waiting"),
        Part::Communication => ('x', "undivided"),
        Part::DataLoader => ('d', "loading"),
        Part::HostCode => ('h', "code"),
        Part::Sync => ('s', "sync"),
        Part::Allocator => ('a', "allocator"),
        Part::GarbageCollection => ('g', "collector"),
        Part::Launching => ('l', "launching"),
        Part::OtherGpus => ('o', "rest"),
        Part::Profiler => ('p', "overhead"),
        Part::WarmUp => ('u', "overhead"),
        Part::Unrecorded => ('?', "unrecorded"),
        Part::Unexplained => ('.', "rest"),
    }
}

/// Each part, where it begins and its size, in percent.
pub(super) fn stack(account: &Account) -> Vec<(Part, f64, f64)> {
    let mut end = 0.0_f64;
    let place = |&part: &Part| {
        let size = account.percent(part).clamp(0.0, (100.0 - end).max(0.0));
        end += size;
        (part, end - size, size)
    };
    account.parts.keys().map(place).filter(|part| part.2 > 0.0).collect()
}

/// The parts that are large enough to see in any account.
pub(super) fn visible_parts(report: &Report) -> Vec<Part> {
    let parts = report.traces.iter().flat_map(|trace| &trace.accounts).flat_map(stack);
    parts.filter(|part| part.2 >= 0.5).map(|part| part.0).sorted().dedup().collect()
}

/// As `compute 62%, data loader 30%`, for at most `limit` parts.
pub(super) fn largest_parts(account: &Account, limit: usize) -> String {
    let parts = stack(account).into_iter().filter(|part| part.2 >= 0.5).sorted_by(|a, b| b.2.total_cmp(&a.2));
    parts.take(limit).map(|(part, _, size)| format!("{} {size:.0}%", lowercased(label(part)))).join(", ")
}

/// The trace's name, and the GPU's number if the trace has several.
pub(super) fn row_name(trace: &TraceReport, account: &Account) -> String {
    match account.gpu.filter(|_| trace.accounts.len() > 1) {
        Some(gpu) => format!("{} GPU {gpu}", trace.name),
        None => trace.name.clone(),
    }
}

/// Sentences on what the compute consists of, as means over the traces.
pub(super) fn compute_splits(report: &Report) -> Vec<String> {
    let traces = report.traces.iter().filter(|trace| !trace.compute.classes.is_empty()).collect_vec();
    let sentence = |by: &str, shares: &dyn Fn(&TraceReport) -> Vec<(&'static str, f64)>| {
        let mut means = BTreeMap::<_, f64>::new();
        for (name, share) in traces.iter().flat_map(|trace| shares(trace)) {
            *means.entry(name).or_default() += share / traces.len() as f64;
        }
        let means = means.into_iter().filter(|mean| mean.1 >= 0.5).sorted_by(|a, b| b.1.total_cmp(&a.1));
        let list = means.map(|(name, share)| format!("{name} {share:.0}%")).join(", ");
        (!list.is_empty()).then(|| format!("Compute by {by}: {list}."))
    };
    let phases = sentence("phase", &|trace| {
        trace.compute.phases.iter().map(|(&phase, &share)| (phase_label(phase), share)).collect()
    });
    let classes = sentence("class", &|trace| {
        trace.compute.classes.iter().map(|(&class, &share)| (class_label(class), share)).collect()
    });
    phases.into_iter().chain(classes).collect()
}
