//! How the operator and the agents find and recognise each other.

use gputrace_protocol::Capability;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Empty: a `GpuNode` only reports.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "gputrace.dev",
    version = "v1alpha1",
    kind = "GpuNode",
    category = "gputrace",
    status = "GpuNodeStatus",
    doc = "A node that runs a gputrace agent. It has its Node's name, is written by that agent alone, \
           and goes when the Node goes.",
    printcolumn = r#"{"name": "GPUs", "type": "integer", "jsonPath": ".status.inventory.gpuCount"}"#,
    printcolumn = r#"{"name": "Type", "type": "string", "jsonPath": ".status.inventory.acceleratorTypes[0]"}"#,
    printcolumn = r#"{"name": "Driver", "type": "string", "jsonPath": ".status.inventory.driverVersion"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.inventory.message", "priority": 1}"#,
    printcolumn = r#"{"name": "Address", "type": "string", "jsonPath": ".status.agent.address"}"#,
    printcolumn = r#"{"name": "Version", "type": "string", "jsonPath": ".status.agent.version"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
pub struct GpuNodeSpec {}

/// What the node's agent reports.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GpuNodeStatus {
    /// The agent that last ran on the node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<AgentInfo>,

    /// The node's GPUs, CPUs and memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inventory: Option<gputrace_gpu::Inventory>,

    /// The node has every trace that was stored since this time, and has not been moved to a
    /// bucket or deleted with its request. Older ones have expired.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keeps_since: Option<MicroTime>,
    /// The same for the requests that triggers made, whose traces expire first. Absent while it is the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keeps_automatic_since: Option<MicroTime>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub struct AgentInfo {
    /// The IP address and port where it listens for the operator.
    pub address: String,
    /// The SHA-256 of its TLS certificate, in hex. The operator accepts no other.
    pub fingerprint: String,
    /// Its release.
    pub version: String,
    /// The namespace that gputrace is installed in.
    #[serde(default)]
    pub namespace: String,
    /// What it can do, such as Trace. The operator asks nothing else of it. An agent that lists
    /// nothing is of the first release, and can only trace.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub capabilities: Vec<Capability>,
}

impl AgentInfo {
    /// Whether the agent may be sent a call or an order that needs this capability.
    pub fn can(&self, capability: Capability) -> bool {
        if self.capabilities.is_empty() {
            capability == Capability::Trace
        } else {
            self.capabilities.contains(&capability)
        }
    }
}

impl GpuNode {
    pub fn agent(&self) -> Option<&AgentInfo> {
        self.status.as_ref()?.agent.as_ref()
    }
}

/// The replica's identity.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "gputrace.dev",
    version = "v1alpha1",
    kind = "GpuTraceOperator",
    namespaced,
    doc = "One replica of the operator. Agents take calls only from those in the namespace that \
           gputrace is installed in, so let nobody else write these.",
    printcolumn = r#"{"name": "Version", "type": "string", "jsonPath": ".spec.version"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
pub struct GpuTraceOperatorSpec {
    /// The SHA-256 of its TLS certificate, in hex.
    pub fingerprint: String,
    /// Its release.
    pub version: String,
}
