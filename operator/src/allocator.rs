//! The operator's allocator. glibc's keeps much of what a large request has freed, which doubles the peak.

use std::time::Duration;

const COLLECT_INTERVAL: Duration = Duration::from_secs(2);

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Keeps giving freed memory back to the system. It never returns.
pub async fn return_freed_memory() {
    // Otherwise, what one stage of a large request has freed adds to the next one's peak.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
    loop {
        tokio::time::sleep(COLLECT_INTERVAL).await;
        // Each thread keeps its empty pages, and what other threads have freed of its own, until it collects them.
        mimalloc::collect(true);
    }
}
