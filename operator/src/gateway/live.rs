//! Live figures, straight from the agents. One that does not answer leaves a marked gap.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use gputrace_api::Target;
use gputrace_protocol::calls::ReadLive;
use gputrace_protocol::{Live, LiveGpu, LiveWorker, Missing, NamespaceName, Worker};
use kube::ResourceExt;

use super::outliers::mark_outliers;
use crate::agents::Agents;
use crate::target::Resolver;

/// Short, so that one frozen agent does not freeze the view.
const LIVE_TIMEOUT: Duration = Duration::from_secs(2);

/// Which GPUs an answer describes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GpuScope {
    /// Only each worker's share of its own.
    Workers,
    AllNodes,
}

/// Reads the figures of a target's workers or, with no target, of the namespace's.
pub async fn read_live(
    resolver: &Resolver,
    agents: &Agents,
    namespace: &str,
    target: &Target,
    scope: GpuScope,
) -> anyhow::Result<Live> {
    let resolved = resolver.resolve_all(namespace, target).await?;
    let nodes = match scope {
        GpuScope::Workers => resolved.nodes.keys().cloned().collect(),
        GpuScope::AllNodes => agents.nodes().names(),
    };

    let mut all = Live::default();
    if target.subject().is_some() {
        all.gaps.extend(resolved.obstacles.into_iter().map(|obstacle| obstacle.missing));
    }
    for (node, reply) in
        agents.call_all::<ReadLive>(nodes, NamespaceName(namespace.into()), LIVE_TIMEOUT).await
    {
        let Live { workers, gpus, .. } = match reply {
            Ok(reply) => reply.answer,
            Err(outage) => {
                all.gaps.push(Missing::new("", &node, outage.failure));
                continue;
            }
        };
        let pods = resolved.nodes.get(&node).and_then(Option::as_ref);
        let pods: Option<HashSet<_>> = pods.map(|pods| pods.iter().map(|pod| pod.name_any()).collect());
        all.workers.extend(workers.into_iter().filter(|live| {
            pods.as_ref().is_none_or(|pods| pods.contains(&live.worker.pod))
                && passes_filters(&live.worker, target)
        }));
        if scope == GpuScope::AllNodes {
            all.gpus.extend(gpus.into_iter().map(|gpu| LiveGpu { node: node.clone(), ..gpu }));
        }
    }
    all.workers.sort_by_cached_key(|LiveWorker { worker, .. }| {
        (worker.rank.is_none(), worker.rank, worker.pod.clone(), worker.pid)
    });
    all.gpus.sort_by_cached_key(|gpu| (gpu.node.clone(), gpu.sample.index));

    // Only the pods of one owner are alike. A named target is taken for one job.
    let owner = |pod: &str| Some(resolver.pod(namespace, pod)?.owner_references().first()?.uid.clone());
    let mut jobs = HashMap::<_, Vec<_>>::new();
    for live in &mut all.workers {
        let job = target
            .subject()
            .is_none()
            .then(|| owner(&live.worker.pod).unwrap_or_else(|| live.worker.pod.clone()));
        jobs.entry(job).or_default().push(live);
    }
    for job in jobs.values_mut() {
        mark_outliers(job);
    }
    Ok(all)
}

/// Whether a worker has the target's container, pid and rank, where it names any.
fn passes_filters(worker: &Worker, target: &Target) -> bool {
    target.container.as_ref().is_none_or(|container| *container == worker.container)
        && (target.pids.is_empty() || target.pids.contains(&worker.pid))
        && (target.ranks.is_empty() || worker.rank.is_some_and(|rank| target.ranks.contains(&rank)))
}
