//! Finds the pods of a target, from a cache of all pods and the owners above them.

use std::sync::Arc;

use futures::StreamExt;
use gputrace_api::run::{RunWorkload, TrainingRun};
use gputrace_api::{Subject, Target, Workload};
use gputrace_protocol::{Failure, Reason};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::DynamicObject;
use kube::core::{Selector, SelectorExt};
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};

use super::kinds::{Catalog, Kind, group};
use super::near_names::suggest;
use super::obstacle::Wait;
use super::owners::{self, Found};
use super::pods::Pod;
use super::replicas;
use super::resolved::Resolved;
use crate::agents::GpuNodes;

/// What the API server said of a workload.
pub enum Lookup {
    Found(Box<DynamicObject>),
    Absent,
    Forbidden,
}

impl Lookup {
    pub fn found(self) -> Option<DynamicObject> {
        if let Self::Found(object) = self { Some(*object) } else { None }
    }
}

pub struct Resolver {
    nodes: GpuNodes,
    client: Client,
    pods: Store<Pod>,
    catalog: Catalog,
}

impl Resolver {
    pub async fn start(client: &Client, nodes: GpuNodes) -> anyhow::Result<Self> {
        let changes = gputrace_service::watch(
            Api::<Pod>::all(client.clone()),
            watcher::Config::default().page_size(250),
        );
        let pods = gputrace_service::cache(
            changes.map(|event| event.modify(|pod| pod.metadata.annotations = None)),
            |_| {},
        );
        pods.wait_until_ready().await?;
        Ok(Self { nodes, client: client.clone(), pods, catalog: Catalog::default() })
    }

    pub fn pod(&self, namespace: &str, name: &str) -> Option<Arc<Pod>> {
        self.pods.get(&ObjectRef::new(name).within(namespace))
    }

    /// Reads a run's workload from the API server.
    pub async fn look_up(&self, namespace: &str, workload: &RunWorkload) -> kube::Result<Lookup> {
        let kinds = self.catalog.get(&self.client).await?;
        let Some(kind) = kinds.iter().find(|kind| kind.is(group(&workload.api_version), &workload.kind))
        else {
            return Ok(Lookup::Forbidden);
        };
        match Api::namespaced_with(self.client.clone(), namespace, &kind.resource)
            .get_opt(&workload.name)
            .await
        {
            Err(kube::Error::Api(status)) if status.is_forbidden() => Ok(Lookup::Forbidden),
            found => Ok(found?.map_or(Lookup::Absent, |object| Lookup::Found(Box::new(object)))),
        }
    }

    /// Finds the pods for a listing: every replica of a server, and with no subject every pod.
    pub async fn resolve_all(&self, namespace: &str, target: &Target) -> kube::Result<Resolved> {
        let selector = target.selector.clone().or(target.subject().is_none().then(LabelSelector::default));
        self.resolve(
            namespace,
            &Target { selector, pod_limit: Some(usize::MAX), ..target.clone() },
            Wait::Never,
        )
        .await
    }

    /// Finds the target's pods. `if_absent` says whether to wait for a target that is not there.
    pub async fn resolve(&self, namespace: &str, target: &Target, if_absent: Wait) -> kube::Result<Resolved> {
        let mut resolved = match self.replace_run(namespace, target).await? {
            Ok(target) => self.find(namespace, &target, if_absent).await?,
            Err(failure) => Resolved::blocked(failure, if_absent),
        };
        let Some(wanted) = &target.accelerator_type else { return Ok(resolved) };
        let has_type = |node: &str| self.has_wanted_accelerator(target, node);
        let had_nodes = !resolved.nodes.is_empty();
        resolved.nodes.retain(|node, _| has_type(node));
        resolved
            .obstacles
            .retain(|obstacle| obstacle.missing.node.is_empty() || has_type(&obstacle.missing.node));
        if resolved.nodes.is_empty() && (had_nodes || resolved.obstacles.is_empty()) && !resolved.suspended {
            let cause = format!("The target has no running pod on a node with the accelerator type {wanted}");
            resolved = Resolved::blocked(
                Reason::NoProcessMatched.with_remedy(cause, "See the types in `kubectl get gpunodes`."),
                if_absent,
            );
        }
        Ok(resolved)
    }

    /// Whether the node has the accelerator type, if the target names one.
    fn has_wanted_accelerator(&self, target: &Target, node: &str) -> bool {
        let has =
            |wanted: &String| self.nodes.inventory(node).is_some_and(|inventory| inventory.has_type(wanted));
        target.accelerator_type.as_ref().is_none_or(has)
    }

    /// The target, with a `TrainingRun` replaced by its workload.
    async fn replace_run(&self, namespace: &str, target: &Target) -> kube::Result<Result<Target, Failure>> {
        let runs = Kind {
            short_names: vec!["run".into(), "runs".into()],
            ..Kind::guess("gputrace.dev", "TrainingRun")
        };
        let Some(Workload { name, .. }) =
            target.workload.as_ref().filter(|workload| runs.is_called(&workload.kind))
        else {
            return Ok(Ok(target.clone()));
        };
        let Some(run) = Api::<TrainingRun>::namespaced(self.client.clone(), namespace).get_opt(name).await?
        else {
            let cause = format!("The namespace {namespace} has no TrainingRun {name}");
            return Ok(Err(Reason::WorkloadNotFound.with_remedy(cause, "See `kubectl get trainingruns`.")));
        };
        let workload = &run.spec.workload;
        // A workload of the same name may have taken its place.
        let uid = match workload.kind.as_str() {
            "Pod" => self.pod(namespace, &workload.name).and_then(|pod| pod.uid()),
            _ => match self.look_up(namespace, workload).await? {
                Lookup::Forbidden => Some(workload.uid.clone()),
                lookup => lookup.found().and_then(|object| object.uid()),
            },
        };
        Ok(if uid.as_ref() != Some(&workload.uid) {
            Err(Reason::PodNotRunning
                .with_remedy("The run's workload is gone", "Trace a run that is Running."))
        } else if workload.kind == "Pod" {
            Ok(Target { workload: None, pod: Some(workload.name.clone()), ..target.clone() })
        } else {
            let kind = format!("{}.{}", workload.kind, group(&workload.api_version));
            Ok(Target { workload: Some(Workload { kind, name: workload.name.clone() }), ..target.clone() })
        })
    }

    async fn find(&self, namespace: &str, target: &Target, if_absent: Wait) -> kube::Result<Resolved> {
        let neighbours =
            || self.pods.state_filter(|pod| pod.metadata.namespace.as_deref() == Some(namespace));
        let now = Timestamp::now();
        Ok(match target.subject() {
            None => Resolved::blocked(
                Reason::InternalError.because("The request has no target that this release knows"),
                Wait::Never,
            ),
            Some(Subject::Node(node)) => {
                Resolved { nodes: [(node.to_owned(), None)].into(), ..Resolved::default() }
            }
            Some(Subject::Accelerator(_)) => {
                let nodes = Resolved::of(neighbours(), target, now).nodes.into_keys();
                Resolved { nodes: nodes.map(|node| (node, None)).collect(), ..Resolved::default() }
            }
            Some(Subject::Pod(name)) => self.pod(namespace, name).map_or_else(
                || {
                    let near = suggest(name, neighbours().iter().map(|pod| (pod.name_any(), pod.name_any())));
                    Resolved::blocked(
                        Reason::PodNotFound
                            .because(format!("The namespace {namespace} has no pod {name}{near}")),
                        if_absent,
                    )
                },
                |pod| Resolved::of(vec![pod], target, now),
            ),
            Some(Subject::Selector(selector)) => {
                let selector = Selector::try_from(selector.clone()).ok();
                let mut pods = neighbours();
                pods.retain(|pod| selector.as_ref().is_some_and(|selector| selector.matches(pod.labels())));
                if pods.is_empty() {
                    Resolved::blocked(
                        Reason::PodNotFound
                            .because(format!("No pod in the namespace {namespace} has those labels")),
                        if_absent,
                    )
                } else {
                    Resolved::of(pods, target, now)
                }
            }
            Some(Subject::Workload(workload)) => {
                let kinds = self.catalog.get(&self.client).await?;
                match owners::find(&self.client, &kinds, namespace, workload, &neighbours()).await? {
                    Found::Pods { kind, mut pods } => {
                        // Before a server's one replica is chosen.
                        pods.retain(|pod| {
                            pod.node().is_none_or(|node| self.has_wanted_accelerator(target, node))
                        });
                        let (pods, replicas) = replicas::choose(&kind, pods, target);
                        Resolved { replicas, ..Resolved::of(pods, target, now) }
                    }
                    Found::Suspended => Resolved { suspended: true, ..Resolved::default() },
                    Found::NoPods { failure, wait } => Resolved::blocked(failure, wait),
                    Found::Nothing(failure) => Resolved::blocked(failure, if_absent),
                }
            }
        })
    }
}
