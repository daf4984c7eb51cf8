//! What the operator serves to users, through the API server's service proxy. `docs/routes.md`
//! lists the routes. As with an agent's messages, a new field needs a default.

use gputrace_protocol::storage::StoredRequest;
pub use gputrace_protocol::{
    AgentCheck, GpuShare, Live, LiveGpu, LiveWorker, ProcessInfo, ProcessList as Inspection, Tenant,
};
use gputrace_protocol::{Failure, Missing};
use serde::{Deserialize, Serialize};

/// The Service and its port, as the proxy's path and RBAC name them.
pub const SERVICE: &str = "https:gputrace:https";

/// What is still stored of a namespace's deleted requests.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StoredRequests {
    /// Newest first.
    pub requests: Vec<StoredRequest>,
    /// Why there may be more.
    pub gaps: Vec<String>,
}

/// The workers on each page of [`WorkerPage`].
pub const WORKERS_PER_PAGE: usize = 64;

/// Among fewer workers there is no telling which is the odd one, so none is marked as standing apart.
pub const MIN_COMPARED_WORKERS: usize = 3;

/// One page of a target's live workers, however many they are. Those that stand apart come first, and then the
/// rest by rank.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkerPage {
    /// The workers on all pages.
    pub total: usize,
    /// Counted from 1.
    pub page: usize,
    pub pages: usize,
    pub workers: Vec<LiveWorker>,
    /// One worker of each node, by rank: one that stands apart, or else its first.
    pub nodes: Vec<LiveWorker>,
    /// The first pods and nodes that gave no figures.
    pub gaps: Vec<Missing>,
}

/// The operator's release, and what `doctor` checks of its settings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct About {
    pub version: String,
    /// Why the administrator's policy would refuse a default request in the namespace.
    pub refusal: Option<Failure>,
    /// The bucket's URL, if there is one.
    pub bucket: Option<String>,
    /// The first step in it that the operator cannot take, and why.
    pub bucket_error: Option<String>,
}

/// What `doctor` checks of the nodes, and of the label in one namespace. Each fault has its cause and remedy.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Installation {
    /// The nodes that have GPUs.
    pub gpu_nodes: usize,
    /// Why some of them, or of the target's nodes, have no ready agent.
    pub agent_faults: Vec<String>,
    pub nodes_with_nvml: usize,
    /// Why the agents of nodes with NVIDIA GPUs have no NVML.
    pub nvml_faults: Vec<String>,
    /// The live pods that carry the label, or whose namespace does, and that have what it injects.
    pub injected_pods: usize,
    /// Why the label does nothing where it is set.
    pub label_faults: Vec<String>,
}
