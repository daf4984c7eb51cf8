//! Reads and prints what the parts measure.

use gputrace_tests::kubectl;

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

/// The writes of requests' statuses so far, as the API server counts them, whoever wrote.
pub fn status_writes() -> u64 {
    let is_write = |line: &&str| {
        line.starts_with("apiserver_request_total")
            && [r#""gputracerequests""#, r#""status""#, r#""APPLY""#].iter().all(|label| line.contains(label))
    };
    kubectl("get --raw /metrics")
        .run()
        .lines()
        .filter(is_write)
        .map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap())
        .sum()
}

/// The CPU time that a process has used so far.
pub fn cpu_seconds(pid: u32) -> f64 {
    let clock = nix::time::ClockId::pid_cpu_clock_id(nix::unistd::Pid::from_raw(pid.cast_signed())).unwrap();
    std::time::Duration::from(clock.now().unwrap()).as_secs_f64()
}

/// A script that gives the milliseconds from the start of the navigation to the frame after the one with this element.
pub fn drawn_after(selector: &str) -> String {
    format!(
        "new Promise(function wait(done) {{ requestAnimationFrame(() => \
         document.querySelector('{selector}') ? requestAnimationFrame(() => done(performance.now())) : wait(done)) }})"
    )
}
