//! `status.warnings`.

use gputrace_api::GpuTraceRequestStatus as Status;
use gputrace_protocol::clip;
use gputrace_protocol::limits::MAX_MESSAGE;

const MAX_WARNINGS: usize = 16;

/// Adds a warning, unless the status has it already or is full.
pub fn warn(status: &mut Status, warning: &str) {
    let warning = clip(warning, MAX_MESSAGE);
    if status.warnings.len() < MAX_WARNINGS && !status.warnings.contains(&warning) {
        status.warnings.push(warning);
    }
}
