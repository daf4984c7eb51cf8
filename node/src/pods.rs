//! The pods of this node, with only what the agent needs to know of them.

use std::collections::HashMap;
use std::sync::Arc;

use gputrace_kineto::HostPid;
use parking_lot::RwLock;

use crate::host::cgroup::Placement;
use crate::host::environment::Environment;
use crate::host::process;

/// What stands for a namespace outside Kubernetes.
pub const LOCAL_NAMESPACE: &str = "local";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub is_ready: bool,
    /// It has been deleted or evicted, and its containers are being stopped.
    pub is_terminating: bool,
    /// Its spec has a dynolog in it, which may not have started yet.
    pub has_dynolog: bool,
    /// Its containers and its init containers.
    pub containers: Vec<Container>,
    /// The name of each container that the kubelet has reported, by its `runtime://id`. Ephemeral ones are among them.
    pub container_names: HashMap<String, String>,
    /// Its emptyDir volumes on the node's disk.
    pub disk_volumes: Vec<DiskVolume>,
    /// The sum of the ephemeral-storage limits of the containers that keep running, in bytes.
    pub storage_limit: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Container {
    pub name: String,
    /// The literal values in its spec.
    pub environment: Environment,
    pub mounts: Vec<Mount>,
    /// Its ephemeral-storage limit, in bytes.
    pub storage_limit: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mount {
    pub volume: String,
    pub path: String,
    /// It shows the whole volume, and not a `subPath`.
    pub is_whole: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DiskVolume {
    pub name: String,
    /// Its `sizeLimit`, in bytes.
    pub size_limit: Option<u64>,
}

/// The table of the node's pods. The cluster's agent fills it from a watch.
pub struct Pods {
    /// By uid. A standalone agent has none: to it, every process is the node's.
    table: Option<RwLock<HashMap<String, Arc<Pod>>>>,
    /// The namespace whose requests may reach processes outside any pod.
    install_namespace: String,
}

/// Who a process belongs to.
#[derive(Clone)]
pub enum Owner {
    /// Outside any pod.
    Node,
    /// `container` is absent for the pause process, and until the kubelet reports a new container.
    Pod { pod: Arc<Pod>, container: Option<String> },
    /// A pod that the API server has not told us of, such as a static one. No request reaches it.
    UnknownPod,
}

impl Pods {
    pub fn in_cluster(install_namespace: &str) -> Self {
        Self { table: Some(RwLock::default()), install_namespace: install_namespace.to_owned() }
    }

    pub fn standalone() -> Self {
        Self { table: None, install_namespace: LOCAL_NAMESPACE.to_owned() }
    }

    /// Adds a pod, or replaces the one with its uid.
    pub fn insert(&self, pod: Pod) {
        if let Some(table) = &self.table {
            table.write().insert(pod.uid.clone(), Arc::new(pod));
        }
    }

    /// Keeps only the pods whose uids pass the test.
    pub fn retain(&self, keep: impl Fn(&str) -> bool) {
        if let Some(table) = &self.table {
            table.write().retain(|uid, _| keep(uid));
        }
    }

    pub fn by_uid(&self, uid: &str) -> Option<Arc<Pod>> {
        self.table.as_ref()?.read().get(uid).cloned()
    }

    /// Whether the pod with this uid, which was on the node, has since been deleted or evicted.
    pub fn is_deleted(&self, uid: &str) -> bool {
        self.by_uid(uid).is_none_or(|pod| pod.is_terminating)
    }

    /// Finds the owner of a process with these cgroups.
    pub fn owner(&self, placements: &[Placement]) -> Owner {
        if placements.is_empty() || self.table.is_none() {
            return Owner::Node;
        }
        // There are several when this node itself runs in a pod of another cluster.
        let known = placements.iter().find_map(|placement| {
            let pod = self.by_uid(&placement.pod_uid)?;
            let container = pod.container_names.iter().find(|(id, _)| placement.is_container(id));
            let container = container.map(|(_, name)| name.clone());
            Some(Owner::Pod { pod, container })
        });
        known.unwrap_or(Owner::UnknownPod)
    }

    /// Finds the owner of a process, unless it has ended.
    pub fn owner_of(&self, pid: HostPid) -> Option<Owner> {
        Some(self.owner(&process::placements(pid).ok()?))
    }

    /// The rule of trust: whether a request from `namespace` may reach this owner's processes.
    pub fn may_reach(&self, namespace: &str, owner: &Owner) -> bool {
        match owner {
            Owner::Node => namespace == self.install_namespace,
            Owner::Pod { pod, .. } => pod.namespace == namespace,
            Owner::UnknownPod => false,
        }
    }
}

impl Owner {
    pub fn pod(&self) -> Option<&Arc<Pod>> {
        match self {
            Self::Pod { pod, .. } => Some(pod),
            Self::Node | Self::UnknownPod => None,
        }
    }

    pub fn container(&self) -> Option<&Container> {
        let Self::Pod { pod, container: Some(name) } = self else { return None };
        pod.containers.iter().find(|container| container.name == *name)
    }
}
