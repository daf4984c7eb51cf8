//! Finds the run that a request traced, for the link back to it.

use gputrace_api::GpuTraceRequest;
use gputrace_api::run::TrainingRun;
use kube::ResourceExt;
use kube::api::ListParams;

use super::cluster::ClusterSource;
use super::run_requests::is_of_run;
use crate::client::cluster::call;

/// How many runs of one name are read to find a request's.
const MAX_CANDIDATES: usize = 3;

impl ClusterSource {
    /// The name of the run that a request traced, if that is still there.
    pub(super) async fn run_of(&self, request: &GpuTraceRequest) -> Option<String> {
        let uid = request.uid()?;
        if let Some(known) = self.runs_of_requests.lock().await.get(&uid) {
            return Some(known.clone());
        }
        // A run's name is its workload's, or the start of that, and a few letters of the uid.
        let workload = request.status.as_ref()?.job.split(',').next()?.split_once('/')?.1;
        let may_fit = |name: &str| name.rsplit_once('-').is_some_and(|(stem, _)| workload.starts_with(stem));
        let api = self.api::<TrainingRun>(&request.namespace()?);
        let mut runs = call(api.list_metadata(&ListParams::default())).await.ok()?.items;
        let latest = request.status.as_ref()?.completion_time.as_ref().map(|time| time.0);
        runs.retain(|run| {
            may_fit(&run.name_any())
                && latest.zip(run.creation_timestamp()).is_none_or(|(latest, made)| made.0 <= latest)
        });
        runs.sort_by_key(|run| std::cmp::Reverse(run.creation_timestamp()));
        for name in runs.iter().take(MAX_CANDIDATES).map(ResourceExt::name_any).collect::<Vec<_>>() {
            if is_of_run(request, &call(api.get(&name)).await.ok()?) {
                self.runs_of_requests.lock().await.insert(uid, name.clone());
                return Some(name);
            }
        }
        None
    }
}
