//! What a status says of one node. Its agent or the operator writes it, in the same form.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::entry::TraceEntry;

/// One node's part of a request.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
// Atomic, or the records of who owns each field add 43% to the object.
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct NodeEntry {
    /// The node.
    pub name: String,

    /// The attempt that this entry belongs to.
    #[serde(default)]
    pub attempt: i32,

    /// One entry for each process that was to be traced on this node.
    #[serde(default)]
    pub traces: Vec<TraceEntry>,

    /// This node's part of `status.warnings`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,

    /// When the first of these processes began to record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_start: Option<MicroTime>,

    /// When the last of these processes began to record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_start: Option<MicroTime>,

    /// When the first of these processes stopped recording.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_end: Option<MicroTime>,

    /// When the node stored the first of these traces.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stored_time: Option<MicroTime>,

    /// Why these traces are not in the bucket yet.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub upload_error: String,
}
