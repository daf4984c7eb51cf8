//! How a run's workload is doing.

use gputrace_api::run::RunWorkload;
use kube::core::ObjectMeta;
use serde_json::Value;

use crate::target::{self, Lookup, Resolver};

pub enum WorkloadState {
    /// It has not ended, and so may start its workers again.
    Active,
    /// Only its pods can tell: the operator may not read it, or it will not start a failed worker again.
    Silent,
    /// It is suspended, or scaled to zero.
    Suspended,
    Succeeded,
    Failed(String),
    Gone,
}

/// Whether one more failed pod would end a Job. With a short time to live, it may be gone before that end is seen.
fn has_no_retry_left(job: &Value) -> bool {
    job["spec"]["backoffLimit"]
        .as_i64()
        .is_some_and(|limit| job["status"]["failed"].as_i64().unwrap_or(0) >= limit)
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
            None if has_no_retry_left(&object.data) => WorkloadState::Silent,
            None => WorkloadState::Active,
        },
        Lookup::Found(_) | Lookup::Absent => WorkloadState::Gone,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_job_at_its_backoff_limit_is_not_waited_for() {
        let job = |limit: Value, failed: Value| {
            has_no_retry_left(&json!({"spec": {"backoffLimit": limit}, "status": {"failed": failed}}))
        };
        assert!(job(json!(0), Value::Null) && job(json!(2), json!(2)));
        assert!(!job(json!(2), json!(1)) && !job(Value::Null, json!(9)));
    }
}
