//! What the operator serves to users, through the API server's service proxy. `docs/storage.md`
//! lists the routes. As with an agent's messages, a new field needs a default.

use gputrace_protocol::Failure;
use gputrace_protocol::storage::StoredRequest;
pub use gputrace_protocol::{
    AgentCheck, GpuShare, Live, LiveGpu, LiveWorker, ProcessInfo, ProcessList as Inspection, Tenant,
};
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
