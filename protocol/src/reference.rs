//! How messages name a request, a pod and a process.

use serde::{Deserialize, Serialize};

use crate::storage::{self, FileKey};

/// One `GpuTraceRequest`. A later one of the same name has another uid.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct RequestRef {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl RequestRef {
    #[cfg(feature = "kubernetes")]
    pub fn of(request: &k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta) -> Self {
        let [namespace, name, uid] =
            [&request.namespace, &request.name, &request.uid].map(|text| text.clone().unwrap_or_default());
        Self { namespace, name, uid }
    }

    /// The folder that holds the request's files, on a node and in a bucket.
    pub fn folder(&self) -> String {
        storage::folder(&self.name, &self.uid)
    }

    /// The key of a file in that folder.
    pub fn file(&self, name: &str) -> FileKey {
        FileKey { namespace: self.namespace.clone(), folder: self.folder(), file: name.to_owned() }
    }
}

/// A pod in the request's namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct PodRef {
    pub name: String,
    pub uid: String,
}

/// A process on the agent's node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ProcessRef {
    pub host_pid: i32,
    /// In clock ticks since the node's boot. It tells the process from a later one with its pid.
    pub start_time: u64,
}

/// Every request that has had this name. It travels as a [`RequestRef`] with an empty uid.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(from = "RequestRef", into = "RequestRef")]
pub struct RequestName {
    pub namespace: String,
    pub name: String,
}

impl From<RequestRef> for RequestName {
    fn from(RequestRef { namespace, name, .. }: RequestRef) -> Self {
        Self { namespace, name }
    }
}

impl From<RequestName> for RequestRef {
    fn from(RequestName { namespace, name }: RequestName) -> Self {
        Self { namespace, name, uid: String::new() }
    }
}

/// A namespace. It travels as a [`RequestRef`] with an empty name and uid.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(from = "RequestRef", into = "RequestRef")]
pub struct NamespaceName(pub String);

impl From<RequestRef> for NamespaceName {
    fn from(request: RequestRef) -> Self {
        Self(request.namespace)
    }
}

impl From<NamespaceName> for RequestRef {
    fn from(NamespaceName(namespace): NamespaceName) -> Self {
        Self { namespace, ..Self::default() }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{json, to_value};

    use super::*;

    #[test]
    fn names_travel_with_every_field_that_the_first_release_requires() {
        let request = RequestName { namespace: "team".into(), name: "slow".into() };
        assert_eq!(to_value(request).unwrap(), json!({"namespace": "team", "name": "slow", "uid": ""}));
        let namespace = NamespaceName("team".into());
        assert_eq!(to_value(namespace).unwrap(), json!({"namespace": "team", "name": "", "uid": ""}));
    }
}
