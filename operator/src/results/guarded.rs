//! Runs an analysis so that it neither holds up other requests nor ends the operator.

use std::panic::{UnwindSafe, catch_unwind};

use tokio::task::block_in_place;

/// What a summary's warning says when [`guarded`] gave nothing.
pub(super) const ANALYSIS_FAILED: &str = "The analysis failed.";

/// Gives `None` if the analysis panics. Its input comes from users' processes.
pub(super) fn guarded<T>(analysis: impl FnOnce() -> T + UnwindSafe) -> Option<T> {
    block_in_place(|| catch_unwind(analysis).ok())
}
