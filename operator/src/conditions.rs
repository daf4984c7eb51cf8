//! The conditions of a status, as kstatus, Helm, Flux and Argo CD read them.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

/// What all conditions of one status say alike.
pub struct Explanation<'a> {
    pub reason: &'a str,
    pub message: &'a str,
    pub generation: Option<i64>,
}

/// One condition for each type and state. One whose state is as in `old` keeps its time.
pub fn conditions(
    states: &[(&str, &str)],
    explanation: &Explanation<'_>,
    old: &[Condition],
    now: Timestamp,
) -> Vec<Condition> {
    let condition = |&(kind, state): &(&str, &str)| {
        let unchanged = old.iter().find(|old| old.type_ == kind && old.status == state);
        Condition {
            type_: kind.to_owned(),
            status: state.to_owned(),
            reason: explanation.reason.to_owned(),
            message: explanation.message.to_owned(),
            last_transition_time: unchanged.map_or(Time(now), |old| old.last_transition_time.clone()),
            observed_generation: explanation.generation,
        }
    };
    states.iter().map(condition).collect()
}
