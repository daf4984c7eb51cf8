//! What the agents must be told of a request that takes no more steps.

use std::collections::BTreeSet;

use gputrace_api::GpuTraceRequest;
use gputrace_protocol::{Reason, WithdrawalCause};

use crate::cached_request::CachedStatus;
use crate::policy::OnDelete;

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

/// Why an agent should give up an open order, if it should. `request` is `None` for one that is deleted.
pub fn withdrawal_of_orphan(
    request: Option<&GpuTraceRequest>,
    on_delete: OnDelete,
) -> Option<WithdrawalCause> {
    let Some(request) = request else { return Some(cause_of_deletion(on_delete)) };
    let status = request.status.as_ref().filter(|status| status.phase.is_finished())?;
    Some(match status.reason {
        _ if request.spec.cancel => WithdrawalCause::Cancelled,
        Some(Reason::Paused) => WithdrawalCause::Paused,
        _ => WithdrawalCause::TimedOut,
    })
}

fn cause_of_deletion(on_delete: OnDelete) -> WithdrawalCause {
    match on_delete {
        OnDelete::KeepTraces => WithdrawalCause::Deleted,
        OnDelete::EraseTraces => WithdrawalCause::Erased,
    }
}
