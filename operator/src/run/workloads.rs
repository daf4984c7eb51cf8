//! The workload at the top of a pod's owners, and how that is doing.

use std::collections::HashMap;

use gputrace_api::run::RunWorkload;
use gputrace_protocol::RosterPod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::core::ObjectMeta;

use crate::target::{self, Lookup, Resolver};

const MAX_DEPTH: usize = 8;

pub enum WorkloadState {
    /// It has not ended, or the operator may not read it.
    Active,
    Suspended,
    Succeeded,
    Failed(String),
    Gone,
}

/// Remembers the workload at the top of each pod and owner, by their uids.
#[derive(Default)]
pub struct TopOwners {
    /// Those that were asked for since the last [`Self::forget_unused`].
    used: HashMap<String, RunWorkload>,
    unused: HashMap<String, RunWorkload>,
}

impl TopOwners {
    /// Forgets what has not been asked for since the last call.
    pub fn forget_unused(&mut self) {
        self.unused = std::mem::take(&mut self.used);
    }

    fn recall(&mut self, uid: &str) -> Option<RunWorkload> {
        self.used.extend(self.unused.remove_entry(uid));
        self.used.get(uid).cloned()
    }

    /// Follows a pod's owners up to its workload. A pod that the API server does not have gives `None`.
    pub async fn of_pod(
        &mut self,
        resolver: &Resolver,
        uid: &str,
        pod: &RosterPod,
    ) -> kube::Result<Option<RunWorkload>> {
        let mut top = RunWorkload {
            api_version: "v1".into(),
            kind: "Pod".into(),
            name: pod.name.clone(),
            uid: uid.into(),
        };
        let mut below = Vec::new();
        while below.len() < MAX_DEPTH {
            if let Some(known) = self.recall(&top.uid) {
                top = known;
                break;
            }
            below.push(top.uid.clone());
            let metadata = if top.kind == "Pod" {
                resolver.pod(&pod.namespace, &top.name).map(|pod| pod.metadata.clone())
            } else {
                resolver.look_up(&pod.namespace, &top).await?.found().map(|object| object.metadata)
            };
            match metadata
                .filter(|metadata| metadata.uid.as_ref() == Some(&top.uid))
                .map(|metadata| controlling_owner(&metadata))
            {
                None if below.len() == 1 => return Ok(None),
                Some(Some(owner)) => top = owner,
                _ => break,
            }
        }
        self.used.extend(below.into_iter().map(|uid| (uid, top.clone())));
        Ok(Some(top))
    }
}

/// Gives an object's owner. A `CronJob` does not count, since each of its Jobs is a run of its own.
fn controlling_owner(object: &ObjectMeta) -> Option<RunWorkload> {
    let owners = object.owner_references.as_deref()?;
    let owner = owners.iter().find(|owner| owner.controller == Some(true)).or(owners.first())?;
    let OwnerReference { api_version, kind, name, uid, .. } = owner.clone();
    (kind != "CronJob").then_some(RunWorkload { api_version, kind, name, uid })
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
