//! How much CPU all readers of a node may use together, so that they never compete with a job.

use std::time::{Duration, Instant};

use procfs::{CurrentSI, KernelStats};

/// How often the node's idle time is read, and each reader is told its allowance.
pub const INTERVAL: Duration = Duration::from_millis(250);
/// The share of the idle cores that they take.
const OF_IDLE: f64 = 0.5;
/// The share of all cores that they take on a node with none idle.
const OF_BUSY: f64 = 0.005;

pub struct Budget {
    most_cores: f64,
    last: Option<Measurement>,
    cores: f64,
}

#[derive(Clone, Copy)]
struct Measurement {
    time: Instant,
    idle_seconds: f64,
    cores: usize,
}

impl Budget {
    pub fn new(most_cores: f64) -> Self {
        Self { most_cores, last: None, cores: 0.0 }
    }

    /// The cores that all readers may use now.
    pub fn cores(&mut self) -> f64 {
        if self.last.is_none_or(|last| last.time.elapsed() >= INTERVAL) {
            let now = measure();
            // The last measurement may be of an inspection hours ago. Until there are two, the node counts as busy.
            let recent = self.last.zip(now).filter(|(last, _)| last.time.elapsed() < 8 * INTERVAL);
            let idle = recent.map_or(0.0, |(last, now)| {
                (now.idle_seconds - last.idle_seconds) / (now.time - last.time).as_secs_f64()
            });
            (self.cores, self.last) = (allowance(self.most_cores, idle, now.map_or(1, |now| now.cores)), now);
        }
        self.cores
    }
}

fn measure() -> Option<Measurement> {
    let stats = KernelStats::current().ok()?;
    let idle = stats.total.idle_duration() + stats.total.iowait_duration().unwrap_or_default();
    Some(Measurement { time: Instant::now(), idle_seconds: idle.as_secs_f64(), cores: stats.cpu_time.len() })
}

fn allowance(most_cores: f64, idle_cores: f64, all_cores: usize) -> f64 {
    (idle_cores * OF_IDLE).max(all_cores as f64 * OF_BUSY).min(most_cores)
}

#[cfg(test)]
mod tests {
    use super::allowance;

    #[test]
    fn readers_take_half_of_what_is_idle_within_their_limit_and_a_sliver_of_a_full_node() {
        let cores = [
            allowance(1.0, 40.0, 96),
            allowance(1.0, 0.5, 8),
            allowance(1.0, 0.0, 8),
            allowance(0.1, 0.0, 96),
        ];
        assert_eq!(cores.map(|cores| format!("{cores:.2}")), ["1.00", "0.25", "0.04", "0.10"]);
    }
}
