//! The reader's pauses between samples, which keep it within its allowance of CPU.

use std::io::{self, BufRead, BufReader, Stdin};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::time::{ClockId, clock_gettime};

/// The highest rate is 100 samples a second.
const SHORTEST_INTERVAL: f64 = 0.01;
/// The weight of the latest sample in the estimate of what one costs.
const LATEST_WEIGHT: f64 = 0.2;

pub struct Pacer {
    input: BufReader<Stdin>,
    allowed_cores: f64,
    /// The CPU time of a sample, in seconds.
    cost: f64,
    cpu_time: Duration,
    last_sample: Instant,
}

impl Pacer {
    pub fn new(input: BufReader<Stdin>) -> Self {
        Self { input, allowed_cores: 1.0, cost: 0.0, cpu_time: cpu_time(), last_sample: Instant::now() }
    }

    /// Waits until the next sample is due, or for `limit`. Gives false once the parent wants the reading.
    pub fn pause(&mut self, limit: Duration) -> io::Result<bool> {
        let before = std::mem::replace(&mut self.cpu_time, cpu_time());
        self.cost += LATEST_WEIGHT * (self.cpu_time.saturating_sub(before).as_secs_f64() - self.cost);
        // Even intervals could fall in step with the job, and always meet the same line.
        let (jitter, end) = (0.7 + 0.6 * fastrand::f64(), Instant::now() + limit);
        loop {
            let interval = SHORTEST_INTERVAL.max(self.cost / self.allowed_cores) * jitter;
            let due = self.last_sample + Duration::try_from_secs_f64(interval).unwrap_or(limit);
            if !self.has_input(due.min(end).saturating_duration_since(Instant::now()))? {
                self.last_sample = Instant::now();
                return Ok(true);
            }
            let mut line = String::new();
            if self.input.read_line(&mut line)? == 0 {
                return Ok(false);
            }
            self.allowed_cores = line.trim().parse().unwrap_or(self.allowed_cores);
        }
    }

    fn has_input(&self, timeout: Duration) -> io::Result<bool> {
        let mut input = [PollFd::new(self.input.get_ref(), PollFlags::IN)];
        Ok(!self.input.buffer().is_empty() || poll(&mut input, timeout.try_into().ok().as_ref())? > 0)
    }
}

/// The CPU time that this process has used.
pub fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}
