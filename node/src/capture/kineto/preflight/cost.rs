//! What a trace is expected to take.

use gputrace_protocol::Window;

use crate::host::space::MIB;

/// Measured on a flat-out loop of tiny operators, which is the worst case: a second's trace
/// took up to 310 MB of memory, and its file up to 128 MB.
const MEMORY_PER_SECOND: u64 = 320 * MIB;
const FILE_PER_SECOND: u64 = 128 * MIB;
/// A step's length is not known beforehand.
const STEPS_PER_SECOND: u64 = 5;

/// The most that one process's trace is expected to take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    pub memory: u64,
    pub file: u64,
}

impl Cost {
    pub fn of(window: Window) -> Self {
        let millis = match window {
            Window::Timed { duration, .. } => duration.as_millis().try_into().unwrap_or(u64::MAX),
            Window::Steps { count, .. } => u64::from(count) * 1000 / STEPS_PER_SECOND,
        };
        let scaled = |per_second: u64| per_second.saturating_mul(millis.max(1000)) / 1000;
        Self { memory: scaled(MEMORY_PER_SECOND), file: scaled(FILE_PER_SECOND) }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_cost_grows_with_the_trace_from_that_of_one_second() {
        let timed = |millis| {
            let (start, duration) = (jiff::Timestamp::UNIX_EPOCH, Duration::from_millis(millis));
            Cost::of(Window::Timed { start, warmup: Duration::ZERO, duration })
        };
        assert_eq!(timed(1), Cost { memory: 320 * MIB, file: 128 * MIB });
        assert_eq!(timed(2500), Cost { memory: 800 * MIB, file: 320 * MIB });
        assert_eq!(Cost::of(Window::Steps { count: 10, align: 1 }), timed(2000));
    }
}
