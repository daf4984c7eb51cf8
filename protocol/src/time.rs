//! Arithmetic on times.

use std::time::Duration;

use jiff::Timestamp;

/// The time from `earlier` to `later`, or zero.
pub fn since(earlier: Timestamp, later: Timestamp) -> Duration {
    later.duration_since(earlier).try_into().unwrap_or_default()
}
