//! The images of a run, and the requests that traced it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use gputrace_api::run::TrainingRunStatus as Status;
use gputrace_protocol::Worker;
use jiff::Timestamp;
use kube::ResourceExt;

use super::observations::ClusterView;
use crate::cached_request::CachedRequest;

const MAX_IMAGES: usize = 8;
const MAX_TRACES: usize = 20;

/// Adds the images of the latest attempt's containers.
pub fn add_images(status: &mut Status, cluster: &ClusterView<'_>) {
    let mut seen = HashSet::new();
    let workers = status.attempts.last().into_iter().flat_map(|attempt| &attempt.workers);
    for worker in workers.filter(|worker| seen.insert((&worker.pod, &worker.container))) {
        if let Some(image) = (cluster.pod)(worker).and_then(|pod| pod.image(&worker.container))
            && status.images.len() < MAX_IMAGES
            && !status.images.contains(&image)
        {
            status.images.push(image);
        }
    }
}

/// Adds those of the namespace's requests that stored a trace of one of the latest attempt's pods
/// while its workers ran. A request that is deleted stays listed, since its traces can outlive it.
pub fn add_traces(status: &mut Status, requests: &[Arc<CachedRequest>]) {
    let mut first_starts = HashMap::<&str, Timestamp>::new();
    for Worker { pod, start_time, .. } in
        status.attempts.last().into_iter().flat_map(|attempt| &attempt.workers)
    {
        if let Some(start) = start_time {
            first_starts.entry(pod).and_modify(|first| *first = start.0.min(*first)).or_insert(start.0);
        }
    }
    let traced_at = |request: &Arc<CachedRequest>| {
        let times = request.status.nodes.iter().filter_map(|artifacts| {
            let mut starts = artifacts.pods.iter().filter_map(|pod| first_starts.get(pod.as_str()));
            artifacts.stored.filter(|stored| starts.any(|start| start <= stored))
        });
        // A large request lists only the processes that it highlights.
        let finished = request.status.completion_time.as_ref().map(|time| time.0);
        let mut starts =
            request.status.highlights.iter().filter_map(|one| first_starts.get(one.pod.as_str()));
        let finished = finished.filter(|finished| starts.any(|start| start <= finished));
        Some((times.min().or(finished)?, request.name_any()))
    };
    let mut found: Vec<_> = requests.iter().filter_map(traced_at).collect();
    found.sort();
    for (_, name) in found.split_off(found.len().saturating_sub(MAX_TRACES)) {
        if !status.traces.contains(&name) {
            status.traces.push(name);
        }
    }
    status.traces.drain(..status.traces.len().saturating_sub(MAX_TRACES));
}
