//! How a run's workload is doing.

use gputrace_api::run::RunWorkload;
use kube::core::ObjectMeta;

use crate::target::{self, Lookup, Resolver};

pub enum WorkloadState {
    /// It has not ended, and so may start its workers again.
    Active,
    /// Only its pods can tell: the operator may not read it, or it is a pod that restarts nothing.
    Silent,
    /// It is suspended, or scaled to zero.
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
        return Ok(match pod {
            Some(pod) if pod.restarts_containers() => WorkloadState::Active,
            Some(_) => WorkloadState::Silent,
            None => WorkloadState::Gone,
        });
    }
    Ok(match resolver.look_up(namespace, workload).await? {
        Lookup::Forbidden => WorkloadState::Silent,
        Lookup::Found(object) if is_there(&object.metadata) => match target::outcome(&object.data) {
            Some(Ok(())) => WorkloadState::Succeeded,
            Some(Err(why)) => WorkloadState::Failed(why),
            None if target::is_suspended(&object.data) || object.data["spec"]["replicas"] == 0 => {
                WorkloadState::Suspended
            }
            None => WorkloadState::Active,
        },
        Lookup::Found(_) | Lookup::Absent => WorkloadState::Gone,
    })
}
