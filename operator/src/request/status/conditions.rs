//! A request's conditions, as kstatus, Helm, Flux and Argo CD read them.

use gputrace_api::{GpuTraceRequestStatus as Status, Phase};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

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
    let condition = |&(kind, state): &(&str, &str)| {
        let unchanged = status.conditions.iter().find(|old| old.type_ == kind && old.status == state);
        Condition {
            type_: kind.to_owned(),
            status: state.to_owned(),
            reason: status.reason.map_or(<&str>::from(status.phase), Into::into).to_owned(),
            message: status.message.clone(),
            last_transition_time: unchanged.map_or(Time(now), |old| old.last_transition_time.clone()),
            observed_generation: None,
        }
    };
    status.conditions = states.iter().map(condition).collect();
}
