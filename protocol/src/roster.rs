//! The PyTorch processes that live on a node, from which the operator makes its runs.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::reference::ProcessRef;
use crate::storage::FileKey;

/// A node's live PyTorch processes. The agent keeps it on disk too.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct Roster {
    /// By uid.
    pub pods: BTreeMap<String, RosterPod>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct RosterPod {
    pub namespace: String,
    pub name: String,
    pub members: Vec<Member>,
    pub log: Option<FileKey>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Member {
    pub process: ProcessRef,
    /// False for a launcher.
    pub is_worker: bool,
    pub worker: Worker,
}

/// Names the log that a pod's GPU samples go to. Only the operator knows whose run a pod is.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Assignment {
    pub pod_uid: String,
    pub log: FileKey,
}

/// One PyTorch process. Launchers and loaders are not workers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Worker {
    /// An id that no other process on the node has: its pid there, and its start time in clock ticks.
    pub id: String,
    /// The global rank. Absent when it is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<i32>,
    /// Its rank among the workers of its node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub local_rank: Option<i32>,
    /// Its node's rank.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_rank: Option<i32>,
    /// The pod.
    pub pod: String,
    /// The container.
    pub container: String,
    /// The node.
    pub node: String,
    /// The pid, as `ps` shows it in the container.
    pub pid: i32,
    /// When the process started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_time: Option<Time>,
    /// False once it has ended. While its agent cannot be reached, it stays as it was.
    pub alive: bool,
    /// True if the worker was already running in the previous attempt.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub carried_over: bool,
    /// The GPUs that it holds, by their indexes on the node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<i64>,
    /// The GPUs that its variables and device files let it use, its `cuda:0` first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub visible_gpus: Vec<i64>,
}
