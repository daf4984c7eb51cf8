//! Means, medians and shares.

use itertools::Itertools;

/// To two decimals.
pub fn rounded(value: f64) -> f64 {
    (value * 100.0).round() / 100.0
}

/// In percent, to two decimals.
pub fn share(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { (part / whole * 10_000.0).round() / 100.0 } else { 0.0 }
}

/// Zero for no values, where `Iterator::sum` gives minus zero.
pub(crate) fn total(values: impl Iterator<Item = f64>) -> f64 {
    values.fold(0.0, |sum, value| sum + value)
}

/// To two decimals.
pub fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then(|| rounded(sum / count))
}

pub fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let values = values.sorted_unstable_by(f64::total_cmp).collect_vec();
    Some(values.get(values.len() / 2)?.midpoint(values[(values.len() - 1) / 2]))
}

/// The standard deviation of a sample of two or more.
pub(crate) fn deviation(values: &[f64]) -> Option<f64> {
    let mean = mean(values.iter().copied()).filter(|_| values.len() > 1)?;
    let squares = total(values.iter().map(|value| (value - mean).powi(2)));
    Some(rounded((squares / (values.len() - 1) as f64).sqrt()))
}

/// The standard deviation that the median absolute deviation implies.
pub(crate) fn typical_deviation(values: &[f64]) -> Option<f64> {
    let middle = median(values.iter().copied()).filter(|_| values.len() > 1)?;
    Some(rounded(1.4826 * median(values.iter().map(|value| (value - middle).abs()))?))
}

/// The item with the largest figure.
pub fn largest<T>(items: impl Iterator<Item = (T, f64)>) -> Option<(T, f64)> {
    items.min_by(|a, b| b.1.total_cmp(&a.1))
}
