//! How a run's workload is doing.

use gputrace_api::run::RunWorkload;
use kube::core::ObjectMeta;

use crate::target::{self, Lookup, Resolver};

pub enum WorkloadState {
    /// It has not ended, or the operator may not read it.
    Active,
    Suspended,
    Succeeded,
    Failed(String),
    Gone,
}

/// Looks up how a workload is doing.
pub async fn state(
    resolver: &Resolver,
    namespace: &str,
    workload: &RunWorkload,
) -> kube::Result<WorkloadState> {
    let is_there =
        |found: &ObjectMeta| found.uid.as_ref() == Some(&workload.uid) && found.deletion_timestamp.is_none();
    if workload.kind == "Pod" {
        let pod = resolver.pod(namespace, &workload.name).filter(|pod| is_there(&pod.metadata));
        return Ok(pod.map_or(WorkloadState::Gone, |_| WorkloadState::Active));
    }
    Ok(match resolver.look_up(namespace, workload).await? {
        Lookup::Forbidden => WorkloadState::Active,
        Lookup::Found(object) if is_there(&object.metadata) => match target::outcome(&object.data) {
            Some(Ok(())) => WorkloadState::Succeeded,
            Some(Err(why)) => WorkloadState::Failed(why),
            None if target::is_suspended(&object.data) => WorkloadState::Suspended,
            None => WorkloadState::Active,
        },
        Lookup::Found(_) | Lookup::Absent => WorkloadState::Gone,
    })
}
