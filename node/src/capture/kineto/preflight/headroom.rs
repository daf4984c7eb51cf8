//! The agent's own last check that an order's traces fit.

use std::time::Duration;

use gputrace_protocol::headroom::{Price, tightest_budget};
use gputrace_protocol::plan::advice_on_duration;
use gputrace_protocol::{Candidate, Failure, Order, Window};

/// For an order by calls that comes with no measurement of a step.
const ASSUMED_CALL: Duration = Duration::from_millis(200);

/// How long the process will record.
pub fn length(order: &Order, process: &Candidate) -> Duration {
    match (order.window, process.samples.rhythm.filter(|_| order.whole_steps_after.is_some())) {
        (Window::Timed { duration, .. }, _) => duration,
        (Window::Steps { count, .. }, Some(rhythm)) => rhythm.step.saturating_mul(count.saturating_add(1)),
        (Window::Steps { count, .. }, None) => ASSUMED_CALL * count,
    }
}

/// Refuses the order if it does not fit below one of these processes' limits.
pub fn check(order: &Order, processes: &[&Candidate]) -> Result<(), Failure> {
    let length = processes.iter().map(|process| length(order, process)).max().unwrap_or_default();
    match tightest_budget(processes.iter().copied(), |process| Price::of(process, order.record)) {
        Some(tightest) if tightest.longest() < length => {
            Err(tightest.refusal(length, &advice_on_duration(&tightest)))
        }
        _ => Ok(()),
    }
}
