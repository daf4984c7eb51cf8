//! Live figures, straight from the agents. One that does not answer leaves a marked gap.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use gputrace_api::gateway::{Live, LiveGpu};
use gputrace_api::{Missing, Target};
use gputrace_protocol::NamespaceName;
use gputrace_protocol::calls::ReadLive;
use kube::ResourceExt;

use super::Gateway;

/// Short, so that one frozen agent does not freeze the view.
const PATIENCE: Duration = Duration::from_secs(2);

/// The workers of a target or, with none, of the namespace. `all_nodes` gives every node's GPUs.
pub async fn live(
    gateway: &Gateway,
    namespace: &str,
    target: Target,
    all_nodes: bool,
) -> anyhow::Result<Live> {
    let agents = &gateway.files.agents;
    let resolved = gateway.resolver.resolve_all(namespace, &target).await?;
    let nodes: Vec<_> =
        if all_nodes { agents.nodes().names() } else { resolved.nodes.keys().cloned().collect() };
    let bodies = nodes.into_iter().map(|node| (node, NamespaceName(namespace.into()))).collect();
    let replies = agents.call_each::<ReadLive>(bodies, PATIENCE).await;

    let mut all = Live::default();
    if target.subject().is_some() {
        all.gaps.extend(resolved.obstacles.into_iter().map(|obstacle| obstacle.missing));
    }
    for (node, reply) in replies {
        let (node, answer) = (&node, reply.map(|reply| reply.answer).map_err(|outage| outage.failure));
        let Live { mut workers, gpus, .. } = answer.unwrap_or_else(|failure| {
            all.gaps.push(Missing::new("", node, failure));
            Live::default()
        });
        let pods = resolved.nodes.get(node).and_then(Option::as_ref);
        let pods: Option<HashSet<_>> = pods.map(|pods| pods.iter().map(|pod| pod.name_any()).collect());
        workers.retain(|live| {
            let worker = &live.worker;
            pods.as_ref().is_none_or(|pods| pods.contains(&worker.pod))
                && target.container.as_ref().is_none_or(|container| *container == worker.container)
                && (target.pids.is_empty() || target.pids.contains(&worker.pid))
                && (target.ranks.is_empty() || worker.rank.is_some_and(|rank| target.ranks.contains(&rank)))
        });
        all.workers.extend(workers);
        all.gpus
            .extend(gpus.into_iter().filter(|_| all_nodes).map(|gpu| LiveGpu { node: node.clone(), ..gpu }));
    }
    all.workers.sort_by_cached_key(|live| {
        (live.worker.rank.is_none(), live.worker.rank, live.worker.pod.clone(), live.worker.pid)
    });
    // Only the pods of one owner are alike. A named target is taken for one job.
    let mut jobs = HashMap::<_, Vec<_>>::new();
    for live in &mut all.workers {
        let owner = || {
            gateway
                .resolver
                .pod(namespace, &live.worker.pod)?
                .owner_references()
                .first()
                .map(|owner| owner.uid.clone())
        };
        let job = target.subject().is_none().then(|| owner().unwrap_or_else(|| live.worker.pod.clone()));
        jobs.entry(job).or_default().push(live);
    }
    for job in jobs.values_mut() {
        super::outliers::mark(job);
    }
    all.gpus.sort_by_cached_key(|gpu| (gpu.node.clone(), gpu.sample.index));
    Ok(all)
}
