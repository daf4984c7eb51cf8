//! Asks the agents what a target's processes are doing.

use gputrace_api::agent::{Inquiry, RequestRef};
use gputrace_api::gateway::{AgentCheck, Inspection, ProcessInfo};
use gputrace_api::{Missing, Reason, Target};
use gputrace_protocol::calls::ListProcesses;

use super::Gateway;
use crate::agents::Agents;
use crate::target::{self, natural_order};

pub async fn inspect(
    gateway: &Gateway,
    namespace: &str,
    target: Target,
    rehearse: bool,
) -> anyhow::Result<Inspection> {
    let resolved = gateway.resolver.resolve_all(namespace, &target).await?;
    let mut all = Inspection::default();
    all.problems.extend(resolved.obstacles.into_iter().map(|obstacle| obstacle.missing));
    if resolved.suspended {
        let cause = Reason::WorkloadSuspended
            .with_remedy("The workload is suspended or queued", "A request waits for it.");
        all.problems.push(Missing::new("", "", cause));
    }

    let (agents, request) =
        (&gateway.files.agents, RequestRef { namespace: namespace.into(), ..RequestRef::default() });
    let bodies = resolved.nodes.iter().map(|(node, pods)| {
        (
            node.clone(),
            Inquiry { question: target::survey_request(request.clone(), &target, pods.as_deref()), rehearse },
        )
    });
    for (node, reply) in agents.call_each::<ListProcesses>(bodies.collect(), Agents::FAN_OUT_TIMEOUT).await {
        let answer = reply.map(|reply| reply.answer).map_err(|outage| outage.failure);
        let Inspection { processes, problems, warnings, agents } = answer.unwrap_or_else(|failure| {
            Inspection { problems: vec![Missing::new("", "", failure)], ..Inspection::default() }
        });
        all.processes
            .extend(processes.into_iter().map(|process| ProcessInfo { node: node.clone(), ..process }));
        all.problems.extend(problems.into_iter().map(|problem| Missing { node: node.clone(), ..problem }));
        all.agents.extend(agents.into_iter().map(|agent| AgentCheck { node: node.clone(), ..agent }));
        all.warnings.extend(warnings);
    }
    all.warnings.sort();
    all.warnings.dedup();
    all.processes.retain(|process| {
        target.ranks.is_empty() || process.rank.is_some_and(|rank| target.ranks.contains(&rank))
    });
    all.processes.sort_by(|a, b| natural_order(&a.pod, &b.pod).then(a.pid.cmp(&b.pid)));
    Ok(all)
}
