//! Reads and prints what the parts measure.

/// A number from a `status` file of `/proc`.
pub fn status_field(file: impl AsRef<std::path::Path>, name: &str) -> u32 {
    let text = std::fs::read_to_string(file).unwrap_or_default();
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    value.and_then(|value| value.split_whitespace().next()?.parse().ok()).unwrap_or(0)
}

/// `VmRSS` or `VmHWM`.
pub fn megabytes(pid: impl std::fmt::Display, field: &str) -> f64 {
    f64::from(status_field(format!("/proc/{pid}/status"), field)) * 1024.0 / 1e6
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2])
}

/// The median, with the least and the most.
pub fn spread(mut values: Vec<f64>, unit: &str) -> String {
    values.sort_by(f64::total_cmp);
    let median = median(values.clone());
    format!(
        "median {median:.2} {unit} ({:.2} to {:.2}, n={})",
        values[0],
        values[values.len() - 1],
        values.len()
    )
}

/// The mean, and its standard error.
#[expect(clippy::cast_precision_loss, reason = "a small count")]
pub fn mean_and_error(values: &[f64]) -> (f64, f64) {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0);
    (mean, (variance / count).sqrt())
}
