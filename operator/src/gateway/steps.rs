//! The history of a target's step, straight from its agents.

use std::time::Duration;

use gputrace_api::Target;
use gputrace_protocol::NamespaceName;
use gputrace_protocol::calls::ReadSteps;
use gputrace_protocol::pace::StepHistory;
use kube::ResourceExt;

use crate::agents::Agents;
use crate::target::Resolver;

/// The ranks of a job step together, so a few nodes speak for all.
const ASKED_NODES: usize = 4;
const TIMEOUT: Duration = Duration::from_secs(2);

/// Gives the history that reaches furthest back, or an empty one.
pub async fn read_steps(
    resolver: &Resolver,
    agents: &Agents,
    namespace: &str,
    target: &Target,
) -> anyhow::Result<StepHistory> {
    let resolved = resolver.resolve_all(namespace, target).await?;
    let nodes: Vec<_> = resolved.nodes.keys().take(ASKED_NODES).cloned().collect();
    let mut histories = Vec::new();
    for (node, reply) in agents.call_all::<ReadSteps>(nodes, NamespaceName(namespace.into()), TIMEOUT).await {
        let pods = resolved.nodes.get(&node).and_then(Option::as_ref);
        let is_wanted = |history: &StepHistory| {
            pods.is_none_or(|pods| pods.iter().any(|pod| pod.name_any() == history.pod))
        };
        histories.extend(reply.into_iter().flat_map(|reply| reply.answer).filter(is_wanted));
    }
    let start = |history: &StepHistory| history.points.first().map_or(i64::MAX, |first| first.time);
    Ok(histories.into_iter().min_by_key(start).unwrap_or_default())
}
