//! Finds a workload's pods by following owner references up from the pods.
//!
//! A reference names its owner's kind, so only the owners in between must be read. No CRD has to
//! be installed, and no right to read everything is needed.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use gputrace_api::Workload;
use gputrace_protocol::{Failure, Reason};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{DynamicObject, ListParams};
use kube::{Api, Client, ResourceExt};
use serde_json::Value;

use super::kinds::{Kind, group};
use super::near_names::suggest;
use super::obstacle::Wait;
use super::pods::Pod;

const MAX_DEPTH: usize = 8;
/// The label of a Ray cluster's pods, and the key by which a RayJob selects a cluster.
const RAY_CLUSTER: &str = "ray.io/cluster";

pub enum Found {
    Pods {
        kind: String,
        pods: Vec<Arc<Pod>>,
    },
    Suspended,
    /// The workload is there, and has no pod that could run.
    NoPods {
        failure: Failure,
        wait: Wait,
    },
    Nothing(Failure),
}

struct Search<'a> {
    client: &'a Client,
    kinds: &'a [Kind],
    namespace: &'a str,
    /// Each object's owners, by its uid.
    owners: HashMap<String, Vec<OwnerReference>>,
    /// Every owner that was seen or listed, as its name and `KIND/NAME`.
    names: HashSet<(String, String)>,
    listed: HashSet<String>,
    forbidden: Vec<String>,
}

pub async fn find(
    client: &Client,
    kinds: &[Kind],
    namespace: &str,
    workload: &Workload,
    pods: &[Arc<Pod>],
) -> kube::Result<Found> {
    let owners = pods.iter().filter_map(|pod| Some((pod.uid()?, pod.owner_references().to_vec()))).collect();
    let listed = ["pod".to_owned()].into();
    let mut search =
        Search { client, kinds, namespace, owners, names: HashSet::new(), listed, forbidden: Vec::new() };
    for _ in 0..MAX_DEPTH {
        if !search.climb().await? {
            break;
        }
    }

    // `job` may be Kubernetes' own or Volcano's. Take the first that has this name, as kubectl orders them.
    let mut matches: Vec<_> =
        pods.iter().filter_map(|pod| Some((search.ancestor(pod, workload)?, pod))).collect();
    let order =
        |kind: &Kind| kinds.iter().position(|known| known.label() == kind.label()).unwrap_or(usize::MAX);
    matches.sort_by_cached_key(|(kind, _)| order(kind));
    let mut found = matches.first().map(|(kind, _)| kind.clone());
    matches.retain(|(kind, _)| found.as_ref().is_some_and(|found| found.label() == kind.label()));
    if let Some((kind, cluster)) = search.borrowed_ray_cluster(workload).await? {
        let is_of_cluster = |pod: &&Arc<Pod>| pod.labels().get(RAY_CLUSTER) == Some(&cluster);
        matches.extend(pods.iter().filter(is_of_cluster).map(|pod| (kind.clone(), pod)));
        found = Some(kind);
    }
    if let Some(kind) = found.as_ref().filter(|_| matches.iter().any(|(_, pod)| !pod.has_ended())) {
        return Ok(Found::Pods {
            kind: kind.resource.kind.clone(),
            pods: matches.into_iter().map(|(_, pod)| Arc::clone(pod)).collect(),
        });
    }
    search.why_no_pods(workload, found.is_some()).await
}

fn kind_of(kinds: &[Kind], owner: &OwnerReference) -> Kind {
    let group = group(&owner.api_version);
    kinds
        .iter()
        .find(|kind| kind.is(group, &owner.kind))
        .cloned()
        .unwrap_or_else(|| Kind::guess(group, &owner.kind))
}

impl Search<'_> {
    /// Lists the kinds of the owners seen so far. False when there was no new kind.
    async fn climb(&mut self) -> kube::Result<bool> {
        let mut distinct: HashMap<_, Vec<_>> = HashMap::new();
        for owner in self.owners.values().flatten() {
            distinct.entry((&owner.api_version, &owner.kind)).or_default().push(owner);
        }
        let mut new = Vec::new();
        for owners in distinct.into_values() {
            let kind = kind_of(self.kinds, owners[0]);
            self.names.extend(
                owners.iter().map(|owner| (owner.name.clone(), format!("{}/{}", kind.label(), owner.name))),
            );
            if !self.listed.contains(&kind.label()) {
                new.push(kind);
            }
        }
        for kind in &new {
            self.list(kind).await?;
        }
        Ok(!new.is_empty())
    }

    async fn list(&mut self, kind: &Kind) -> kube::Result<()> {
        if !self.listed.insert(kind.label()) || kind.resource.version.is_empty() {
            return Ok(());
        }
        let listed = self.api(kind).list_metadata(&ListParams::default().match_any()).await;
        for object in self.allowed(kind, listed)?.into_iter().flatten() {
            self.names.insert((object.name_any(), format!("{}/{}", kind.label(), object.name_any())));
            self.owners.insert(object.uid().unwrap_or_default(), object.owner_references().to_vec());
        }
        Ok(())
    }

    fn api(&self, kind: &Kind) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), self.namespace, &kind.resource)
    }

    /// Turns "forbidden" and "not found" into nothing.
    fn allowed<T>(&mut self, kind: &Kind, result: kube::Result<T>) -> kube::Result<Option<T>> {
        match result {
            Err(kube::Error::Api(status)) if status.is_forbidden() => {
                let name = format!("{}.{}", kind.resource.plural, kind.resource.group);
                self.forbidden.extend(Some(name).filter(|name| !self.forbidden.contains(name)));
                Ok(None)
            }
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(None),
            result => result.map(Some),
        }
    }

    /// The kind of the pod's ancestor that is the workload.
    fn ancestor(&self, pod: &Pod, workload: &Workload) -> Option<Kind> {
        let (mut pending, mut seen): (Vec<_>, _) = (pod.owner_references().iter().collect(), HashSet::new());
        while let Some(owner) = pending.pop() {
            if owner.name == workload.name
                && let kind = kind_of(self.kinds, owner)
                && kind.is_called(&workload.kind)
            {
                return Some(kind);
            }
            if seen.insert(&owner.uid) {
                pending.extend(self.owners.get(&owner.uid).into_iter().flatten());
            }
        }
        None
    }

    /// If the workload is a RayJob that runs on a cluster which it does not own: its kind, and that cluster's name.
    async fn borrowed_ray_cluster(&mut self, workload: &Workload) -> kube::Result<Option<(Kind, String)>> {
        let is_ray_job = |kind: &&Kind| kind.is("ray.io", "RayJob") && kind.is_called(&workload.kind);
        let Some(kind) = self.kinds.iter().find(is_ray_job) else { return Ok(None) };
        let job = self.api(kind).get(&workload.name).await;
        // The cluster outlives the job, and may run another by now.
        let job =
            self.allowed(kind, job)?.filter(|job| outcome(&job.data).is_none() && !is_suspended(&job.data));
        Ok(job.and_then(|job| {
            Some((kind.clone(), job.data["spec"]["clusterSelector"][RAY_CLUSTER].as_str()?.to_owned()))
        }))
    }

    async fn why_no_pods(mut self, workload: &Workload, had_pods: bool) -> kube::Result<Found> {
        let Workload { kind: typed, name } = workload;
        let ended = || Found::NoPods {
            failure: Reason::PodNotRunning
                .with_remedy("The workload has ended", "Apply a new request while it runs."),
            wait: Wait::Never,
        };
        let between = self.forbidden.clone();
        let called: Vec<_> = self.kinds.iter().filter(|kind| kind.is_called(typed)).collect();
        for &kind in &called {
            let object = self.api(kind).get(name).await;
            let Some(object) = self.allowed(kind, object)? else {
                self.list(kind).await?;
                continue;
            };
            return Ok(if outcome(&object.data).is_some() {
                ended()
            } else if is_suspended(&object.data) {
                Found::Suspended
            } else {
                let remedy = format!("See why with `kubectl describe`.{}", hint(&between));
                Found::NoPods {
                    failure: Reason::PodNotRunning.with_remedy("The workload has no pods", &remedy),
                    wait: Wait::Briefly,
                }
            });
        }
        if had_pods {
            return Ok(ended());
        }
        let near = suggest(name, self.names.into_iter());
        let unknown =
            if called.is_empty() { format!(", and the cluster has no kind {typed}") } else { String::new() };
        let cause = format!("The namespace {} has no {typed} {name}{unknown}{near}", self.namespace);
        let remedy = format!(
            "Check the kind and name, and apply the request in the workload's own namespace.{}",
            hint(&self.forbidden)
        );
        Ok(Found::Nothing(Reason::WorkloadNotFound.with_remedy(cause, &remedy)))
    }
}

fn hint(forbidden: &[String]) -> String {
    match forbidden.get(..forbidden.len().min(3)) {
        None | Some([]) => String::new(),
        Some(kinds) => format!(
            " The operator may not read {}: see the chart value operator.extraWorkloads.",
            kinds.join(", ")
        ),
    }
}

pub fn is_suspended(workload: &Value) -> bool {
    // The second is Kubeflow's, and the third Volcano's queue.
    workload["spec"]["suspend"] == true
        || workload["spec"]["runPolicy"]["suspend"] == true
        || workload["status"]["state"]["phase"] == "Pending"
}

/// How a workload has ended, if it has, with the cause of a failure.
pub fn outcome(workload: &Value) -> Option<Result<(), String>> {
    let status = &workload["status"];
    let conditions = status["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|condition| condition["status"] == "True");
    // The second is Volcano's, and the third Ray's.
    let others = [
        (&status["state"]["phase"], &status["state"]["message"]),
        (&status["jobDeploymentStatus"], &status["message"]),
    ];
    conditions.map(|condition| (&condition["type"], &condition["message"])).chain(others).find_map(
        |(state, why)| match state.as_str()? {
            "Complete" | "Completed" | "Succeeded" => Some(Ok(())),
            // A Job shows `FailureTarget` while it deletes its other pods, and `Failed` only afterwards.
            "Failed" | "FailureTarget" | "ValidationFailed" => {
                Some(Err(why.as_str().unwrap_or("it gives no cause").to_owned()))
            }
            stopped @ ("Aborted" | "Terminated") => {
                Some(Err(why.as_str().map_or_else(|| format!("its phase is {stopped}"), str::to_owned)))
            }
            _ => None,
        },
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_state_from_which_a_workload_never_returns_is_an_end() {
        let volcano = |phase| outcome(&json!({"status": {"state": {"phase": phase}}}));
        assert_eq!(volcano("Completed"), Some(Ok(())));
        assert_eq!(volcano("Aborted"), Some(Err("its phase is Aborted".into())));
        assert_eq!(volcano("Terminated"), Some(Err("its phase is Terminated".into())));
        assert_eq!(["Running", "Restarting", "Aborting"].map(volcano), [None, None, None]);
        let job = json!({"status": {"conditions": [{"type": "FailureTarget", "status": "True", "message": "limit"}]}});
        assert_eq!(outcome(&job), Some(Err("limit".into())));
        let ray = json!({"status": {"jobDeploymentStatus": "ValidationFailed", "message": "no entrypoint"}});
        assert_eq!(outcome(&ray), Some(Err("no entrypoint".into())));
    }
}
