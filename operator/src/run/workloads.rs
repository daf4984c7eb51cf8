//! The workload at the top of a pod's owners, and how that is doing.

use std::collections::HashMap;

use gputrace_api::agent::RosterPod;
use gputrace_api::run::RunWorkload;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::core::ObjectMeta;

use super::context::Context;
use crate::target::{self, Lookup};

const MAX_DEPTH: usize = 8;

pub enum WorkloadState {
    /// Also one that the operator may not read.
    Active,
    Suspended,
    Succeeded,
    Failed(String),
    Gone,
}

/// The workload of each pod and owner, by uid. What a round does not ask for is forgotten.
#[derive(Default)]
pub struct Roots {
    now: HashMap<String, RunWorkload>,
    before: HashMap<String, RunWorkload>,
}

impl Roots {
    pub fn begin_round(&mut self) {
        self.before = std::mem::take(&mut self.now);
    }

    fn known(&mut self, uid: &str) -> Option<RunWorkload> {
        self.now.extend(self.before.remove_entry(uid));
        self.now.get(uid).cloned()
    }

    /// Nothing for a pod that the API server does not have.
    pub async fn of(
        &mut self,
        context: &Context,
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
            if let Some(root) = self.known(&top.uid) {
                top = root;
                break;
            }
            below.push(top.uid.clone());
            let metadata = if top.kind == "Pod" {
                context.resolver.pod(&pod.namespace, &top.name).map(|pod| pod.metadata.clone())
            } else {
                context.resolver.look_up(&pod.namespace, &top).await?.found().map(|object| object.metadata)
            };
            match metadata
                .filter(|metadata| metadata.uid.as_ref() == Some(&top.uid))
                .map(|metadata| owner(&metadata))
            {
                None if below.len() == 1 => return Ok(None),
                Some(Some(owner)) => top = owner,
                _ => break,
            }
        }
        self.now.extend(below.into_iter().map(|uid| (uid, top.clone())));
        Ok(Some(top))
    }
}

fn owner(object: &ObjectMeta) -> Option<RunWorkload> {
    let owners = object.owner_references.as_deref()?;
    let owner = owners.iter().find(|owner| owner.controller == Some(true)).or(owners.first())?;
    let OwnerReference { api_version, kind, name, uid, .. } = owner.clone();
    (kind != "CronJob").then_some(RunWorkload { api_version, kind, name, uid })
}

pub async fn state(
    context: &Context,
    namespace: &str,
    workload: &RunWorkload,
) -> kube::Result<WorkloadState> {
    let is_there =
        |found: &ObjectMeta| found.uid.as_ref() == Some(&workload.uid) && found.deletion_timestamp.is_none();
    if workload.kind == "Pod" {
        let pod = context.resolver.pod(namespace, &workload.name).filter(|pod| is_there(&pod.metadata));
        return Ok(pod.map_or(WorkloadState::Gone, |_| WorkloadState::Active));
    }
    Ok(match context.resolver.look_up(namespace, workload).await? {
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
