//! Work on many nodes at once, in bounded time.

use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::time::{Instant, timeout_at};

/// How many nodes are worked on at once.
pub const AT_ONCE: usize = 256;
/// Of more nodes than that, the last hundredth gets this long once all the others have answered.
pub const WAIT_FOR_THE_LAST: Duration = Duration::from_secs(3);

/// Whether so many nodes are at most a hundredth of all.
pub fn are_the_last_few(left: usize, all: usize) -> bool {
    left * 100 <= all
}

/// Runs the tasks, and hands each result to `take` as it comes. Those that are not done within `limit` are dropped.
pub async fn fan_out<T>(tasks: Vec<impl Future<Output = T>>, limit: Duration, mut take: impl FnMut(T)) {
    let (all, mut deadline) = (tasks.len(), Instant::now() + limit);
    let (mut results, mut left) = (stream::iter(tasks).buffer_unordered(AT_ONCE), all);
    while let Ok(Some(result)) = timeout_at(deadline, results.next()).await {
        take(result);
        left -= 1;
        if all > AT_ONCE && are_the_last_few(left, all) {
            deadline = deadline.min(Instant::now() + WAIT_FOR_THE_LAST);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of the nodes answered, and after how long the fan-out ended.
    async fn with_frozen(frozen: u64, all: u64) -> (usize, Duration) {
        let answer =
            |node| tokio::time::sleep(Duration::from_millis(if node < frozen { 1_000_000 } else { 100 }));
        let (began, mut answered) = (Instant::now(), 0);
        let tasks = (0..all).map(|node| async move { answer(node).await });
        fan_out(tasks.collect(), Duration::from_secs(20), |()| answered += 1).await;
        (answered, began.elapsed())
    }

    #[tokio::test(start_paused = true)]
    async fn a_frozen_node_costs_a_large_fan_out_only_a_short_wait() {
        assert_eq!(with_frozen(0, 2048).await, (2048, Duration::from_millis(800)));
        assert_eq!(with_frozen(1, 2048).await, (2047, Duration::from_millis(800) + WAIT_FOR_THE_LAST));
        assert_eq!(with_frozen(100, 2048).await, (1948, Duration::from_secs(20)));
        assert_eq!(with_frozen(1, 200).await, (199, Duration::from_secs(20)));
    }
}
