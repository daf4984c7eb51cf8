//! The name, the lifetime and the creation of a request that the plugin makes.

use anyhow::ensure;
use gputrace_api::{GpuTraceRequest, Subject};
use kube::Api;
use kube::api::PostParams;

use super::cluster::call;

/// How long a finished request stays: as long as traces are kept by default.
pub const TTL_SECONDS: u32 = 168 * 3600;

/// Creates a request. A CRD of the first release would drop an inspection's mode, and the job would be traced.
pub async fn create(
    api: &Api<GpuTraceRequest>,
    request: &GpuTraceRequest,
) -> anyhow::Result<GpuTraceRequest> {
    if !request.spec.mode.is_trace() {
        let as_stored =
            call(api.create(&PostParams { dry_run: true, ..PostParams::default() }, request)).await?;
        ensure!(
            as_stored.spec.mode == request.spec.mode,
            "this cluster's gputrace is too old to inspect a job; upgrade its chart"
        );
    }
    call(api.create(&PostParams::default(), request)).await
}

/// Makes a request's name from its target's, with a random ending.
pub fn new_name(subject: Subject<'_>) -> String {
    let stem = match subject {
        Subject::Pod(name) | Subject::Node(name) => name,
        Subject::Workload(workload) => &workload.name,
        Subject::Selector(_) | Subject::Accelerator(_) => "trace",
    };
    let ending = uuid::Uuid::new_v4().simple().to_string();
    format!("{}-{}", stem[..stem.floor_char_boundary(32)].trim_end_matches(['-', '.']), &ending[..5])
}
