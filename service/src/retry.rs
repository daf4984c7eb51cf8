//! Pauses between tries. They have jitter, so that thousands of agents do not all try at once.

use std::fmt::Display;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// Pauses that double from `first` to `longest`, and never run out. Jitter makes each up to twice as long.
pub fn backoff(first: Duration, longest: Duration) -> ExponentialBuilder {
    ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest).with_jitter().without_max_times()
}

/// Calls `attempt` until it succeeds, and logs `complaint` with each error.
pub async fn retry<T, E: Display, F>(complaint: &str, attempt: impl FnMut() -> F) -> T
where
    F: Future<Output = Result<T, E>>,
{
    let log = |error: &E, _| tracing::warn!(%error, "{complaint}");
    match attempt.retry(backoff(FIRST_PAUSE, LONGEST_PAUSE)).notify(log).await {
        Ok(value) => value,
        // The pauses never run out, so no error is the last.
        Err(_) => std::future::pending().await,
    }
}
