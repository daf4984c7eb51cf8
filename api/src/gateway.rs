//! What the operator serves to users, through the API server's service proxy. `docs/storage.md`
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
    /// Why the operator cannot read it.
    pub bucket_error: Option<String>,
}
