//! Tells each agent which GPU log a pod's samples go to. Only the operator knows whose run a pod is.

use std::sync::Arc;

use gputrace_protocol::calls::AssignLogs;

use super::census::LatestCensus;
use crate::agents::Agents;

/// Sends what each census finds unassigned. What does not arrive is in the next census again.
pub async fn keep_assigning(agents: Arc<Agents>, mut latest: LatestCensus) {
    while latest.changed().await.is_ok() {
        let bodies =
            latest.borrow_and_update().iter().flat_map(|census| census.unassigned_logs.clone()).collect();
        agents.call_each::<AssignLogs>(bodies, Agents::FAN_OUT_TIMEOUT).await;
    }
}
