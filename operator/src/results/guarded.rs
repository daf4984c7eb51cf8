//! Runs an analysis so that it neither holds up other requests nor ends the operator.

use std::panic::{UnwindSafe, catch_unwind};

use tokio::task::block_in_place;

/// Gives a sentence for the request's warning if the analysis panics. Its input comes from users' processes.
pub(super) fn guarded<T>(analysis: impl FnOnce() -> T + UnwindSafe) -> Result<T, String> {
    block_in_place(|| catch_unwind(analysis).map_err(|_| "The analysis failed.".into()))
}
