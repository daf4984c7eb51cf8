//! The workload at the top of a pod's owners.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use gputrace_api::run::RunWorkload;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use kube::core::ObjectMeta;

use super::resolved::Resolved;
use super::resolver::Resolver;

const MAX_DEPTH: usize = 8;
/// The most owners that are followed up to name a request's jobs.
const MAX_NAMED: usize = 4;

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
        namespace: &str,
        name: &str,
        uid: &str,
    ) -> kube::Result<Option<RunWorkload>> {
        let mut top =
            RunWorkload { api_version: "v1".into(), kind: "Pod".into(), name: name.into(), uid: uid.into() };
        let mut below = Vec::new();
        while below.len() < MAX_DEPTH {
            if let Some(known) = self.recall(&top.uid) {
                top = known;
                break;
            }
            below.push(top.uid.clone());
            let metadata = if top.kind == "Pod" {
                resolver.pod(namespace, &top.name).map(|pod| pod.metadata.clone())
            } else {
                resolver.look_up(namespace, &top).await?.found().map(|object| object.metadata)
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

/// Names the workloads of a target's pods, as `job/llama`. It leaves out one that cannot be looked up now.
pub async fn name_jobs(resolver: &Resolver, resolved: &Resolved) -> String {
    let pods = resolved.nodes.values().flatten().flatten().chain(&resolved.not_running);
    let by_owner: BTreeMap<_, _> = pods
        .map(|pod| (controlling_owner(&pod.metadata).map_or(pod.name_any(), |owner| owner.uid), pod))
        .collect();
    let (mut owners, mut jobs) = (TopOwners::default(), BTreeSet::new());
    for pod in by_owner.into_values().take(MAX_NAMED) {
        let [namespace, uid] = [pod.namespace(), pod.uid()].map(Option::unwrap_or_default);
        let top = owners.of_pod(resolver, &namespace, &pod.name_any(), &uid).await;
        jobs.extend(top.ok().flatten().map(|top| top.to_string()));
    }
    Vec::from_iter(jobs).join(",")
}
