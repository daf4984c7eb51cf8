//! The conditions that stand for each phase of a request.

use gputrace_api::{GpuTraceRequestStatus as Status, Phase};
use jiff::Timestamp;

use crate::conditions::{Explanation, conditions};

/// Sets the conditions from the phase. None names a generation: `kubectl wait` would ignore it once
/// `cancel` is set on a finished request.
pub fn set_conditions(status: &mut Status, now: Timestamp) {
    let states: &[_] = match status.phase {
        // Argo CD's sample check takes Ready=False for Degraded.
        Phase::Pending | Phase::Tracing => {
            &[("Ready", "Unknown"), ("Reconciling", "True"), ("Finished", "False")]
        }
        Phase::Succeeded => &[("Ready", "True"), ("Finished", "True")],
        Phase::PartiallySucceeded | Phase::Failed => {
            &[("Ready", "False"), ("Stalled", "True"), ("Finished", "True")]
        }
    };
    let reason = status.reason.map_or(<&str>::from(status.phase), Into::into);
    let explanation = Explanation { reason, message: &status.message, generation: None };
    status.conditions = conditions(states, &explanation, &status.conditions, now);
}
