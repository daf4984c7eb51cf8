//! Asks the agents what a target's processes are doing, for `ps` and `doctor`.

use gputrace_api::Target;
use gputrace_protocol::calls::ListProcesses;
use gputrace_protocol::{
    AgentCheck, Missing, ProcessInfo, ProcessList, ProcessListRequest, Reason, RequestRef,
};

use crate::agents::Agents;
use crate::target::{Resolver, natural_order, survey_request};

/// Whether the agents also check headroom, the trace folder and the bucket.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Checks {
    Skipped,
    AsBeforeATrace,
}

/// Lists the processes of a target or, with none, of the namespace, and says why any are absent.
pub async fn list_processes(
    resolver: &Resolver,
    agents: &Agents,
    namespace: &str,
    target: &Target,
    checks: Checks,
) -> anyhow::Result<ProcessList> {
    let resolved = resolver.resolve_all(namespace, target).await?;
    let mut all = ProcessList::default();
    all.problems.extend(resolved.obstacles.into_iter().map(|obstacle| obstacle.missing));
    if resolved.suspended {
        let cause = Reason::WorkloadSuspended
            .with_remedy("The workload is suspended or queued", "A request waits for it.");
        all.problems.push(Missing::new("", "", cause));
    }

    let no_request = RequestRef { namespace: namespace.into(), ..RequestRef::default() };
    let bodies = resolved.nodes.into_iter().map(|(node, pods)| {
        let question = survey_request(no_request.clone(), target, pods.as_deref());
        (node, ProcessListRequest { question, rehearse: checks == Checks::AsBeforeATrace })
    });
    for (node, reply) in agents.call_each::<ListProcesses>(bodies.collect(), Agents::FAN_OUT_TIMEOUT).await {
        let ProcessList { processes, problems, warnings, agents } = match reply {
            Ok(reply) => reply.answer,
            Err(outage) => {
                all.problems.push(Missing::new("", &node, outage.failure));
                continue;
            }
        };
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
