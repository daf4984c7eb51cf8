//! Figures and names as people read them.

use std::fmt::Display;

use crate::digest::summary::{Activity, ActivityKind};
use crate::text::printable;

pub fn capitalized(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

pub(crate) fn lowercased(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_lowercase).chain(letters).collect()
}

pub(crate) fn percent(value: Option<f64>) -> String {
    value.map_or_else(|| "-".into(), |value| format!("{value:.1}%"))
}

fn scaled(mut value: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value.abs() >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / 1000.0, unit + 1);
    }
    let decimals = usize::from(value.abs() < 99.95) + usize::from(value.abs() < 9.995);
    let decimals = if unit == 0 && value.fract() == 0.0 { 0 } else { decimals };
    format!("{value:.decimals$} {}", units[unit])
}

/// Microseconds in a fitting unit, as `1.25 ms`.
pub fn time(micros: f64) -> String {
    scaled(micros, &["µs", "ms", "s"])
}

pub(crate) fn bytes(count: u64) -> String {
    scaled(count as f64, &["B", "kB", "MB", "GB", "TB"])
}

pub fn counted(count: impl Display, noun: &str) -> String {
    match (count.to_string().as_str(), noun) {
        ("1", _) => format!("1 {noun}"),
        (count, "copy") => format!("{count} copies"),
        (count, "batch" | "launch" | "process") => format!("{count} {noun}es"),
        (count, _) => format!("{count} {noun}s"),
    }
}

/// A phrase such as "in the data loader".
pub(crate) fn activity(activity: &Activity) -> String {
    let name = printable(&activity.name);
    match activity.kind {
        ActivityKind::DataLoader => "in the data loader".into(),
        ActivityKind::GpuCompute if !name.is_empty() => format!("in GPU compute, mostly {name}"),
        ActivityKind::Code if !name.is_empty() => format!("in \"{name}\", outside any operator"),
        _ if !name.is_empty() => format!("in {name}"),
        ActivityKind::GpuCompute => "in GPU compute".into(),
        ActivityKind::GpuCopy => "in GPU copies".into(),
        ActivityKind::HostSync => "in host syncs".into(),
        ActivityKind::Runtime => "in calls of the GPU runtime".into(),
        ActivityKind::Operator => "in CPU operators".into(),
        ActivityKind::Code => "in code between operators".into(),
        ActivityKind::Untraced | ActivityKind::Unknown => "in Python code outside PyTorch".into(),
    }
}
