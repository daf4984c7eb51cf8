//! What the agents must be told of a request outside its steps: it is deleted, or they missed its end.

use std::collections::BTreeSet;

use gputrace_protocol::{Reason, WithdrawalCause};

use crate::cached_request::{CachedRequest, CachedStatus};
use crate::policy::{OnDelete, Policy};

/// The nodes that must hear of a request's deletion, by its last status, and the cause to give them.
pub fn withdrawal_of_deleted(
    status: &CachedStatus,
    on_delete: OnDelete,
) -> (BTreeSet<String>, WithdrawalCause) {
    let listed = status.nodes.iter().map(|artifacts| &artifacts.node);
    // A finished request was withdrawn when it ended, if any process still waited.
    let matters = on_delete == OnDelete::EraseTraces || !status.phase.is_finished();
    (listed.chain(&status.target_nodes).filter(|_| matters).cloned().collect(), cause_of_deletion(on_delete))
}

/// Why an agent should give up its open order for this request, if it should. `None` stands for a
/// request that is deleted. An agent keeps to the request's deadline by itself.
pub fn withdrawal_of_orphan(
    request: Option<&CachedRequest>,
    policy: &Policy,
    on_delete: OnDelete,
) -> Option<WithdrawalCause> {
    let Some(CachedRequest { spec, status, .. }) = request else { return Some(cause_of_deletion(on_delete)) };
    if spec.cancel {
        Some(WithdrawalCause::Cancelled)
    } else if policy.paused || status.reason == Some(Reason::Paused) {
        Some(WithdrawalCause::Paused)
    } else {
        status.phase.is_finished().then_some(WithdrawalCause::TimedOut)
    }
}

fn cause_of_deletion(on_delete: OnDelete) -> WithdrawalCause {
    match on_delete {
        OnDelete::KeepTraces => WithdrawalCause::Deleted,
        OnDelete::EraseTraces => WithdrawalCause::Erased,
    }
}

#[cfg(test)]
mod tests {
    use gputrace_protocol::WithdrawalCause::{Cancelled, Erased, Paused, TimedOut};
    use serde_json::json;

    use super::*;
    use crate::settings::Settings;

    #[test]
    fn an_open_order_is_withdrawn_only_if_its_request_has_ended_or_is_about_to() {
        let (tracing, failed) = (json!({"phase": "Tracing"}), json!({"phase": "Failed"}));
        let rows = [
            (&[][..], json!({"metadata": {}, "status": tracing}), None),
            (&[], json!({"metadata": {}, "spec": {"cancel": true}, "status": tracing}), Some(Cancelled)),
            (&["--paused"], json!({"metadata": {}, "status": tracing}), Some(Paused)),
            (&[], json!({"metadata": {}, "status": failed}), Some(TimedOut)),
            (&["--delete-with-request"], json!(null), Some(Erased)),
        ];
        for (flags, request, expected) in rows {
            let (settings, cached) =
                (Settings::example(flags), serde_json::from_value::<Option<_>>(request.clone()).unwrap());
            assert_eq!(
                withdrawal_of_orphan(cached.as_ref(), &settings.policy, settings.on_delete()),
                expected,
                "{request}"
            );
        }
    }
}
