//! When `ttlSecondsAfterFinished` deletes a request.

use std::time::Duration;

use gputrace_api::GpuTraceRequest;
use jiff::Timestamp;

#[derive(Debug, PartialEq, Eq)]
pub enum Expiry {
    Never,
    At(Timestamp),
    /// With the warning that says why.
    Ignored(String),
}

/// Gives the expiry of a request that finished at this time.
pub fn of(request: &GpuTraceRequest, finished: Timestamp) -> Expiry {
    let Some(ttl) = request.spec.ttl_seconds_after_finished else { return Expiry::Never };
    match request.managing_tool() {
        Some(tool) => Expiry::Ignored(format!(
            "ttlSecondsAfterFinished is ignored: {tool} manages this request, and would create it again, which \
             would trace again. Remove it from its source instead."
        )),
        None => Expiry::At(finished + Duration::from_secs(ttl.into())),
    }
}
