//! Asks the agents what a target's processes are doing, for `ps` and `doctor`.

use std::collections::HashSet;

use gputrace_api::Target;
use gputrace_protocol::calls::ListProcesses;
use gputrace_protocol::{
    AgentCheck, Missing, ProcessInfo, ProcessList, ProcessListRequest, Reason, RequestRef,
};

use crate::agents::Agents;
use crate::target::{Obstacle, Resolved, Resolver, Sign, Wait, natural_order, survey_request};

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
    for Obstacle { missing, wait } in resolved.obstacles.clone() {
        if wait == Wait::Briefly { &mut all.starting } else { &mut all.problems }.push(missing);
    }
    if resolved.suspended {
        let cause = Reason::WorkloadSuspended
            .with_remedy("The workload is suspended or queued", "A request waits for it.");
        all.problems.push(Missing::new("", "", cause));
    }

    let no_request = RequestRef { namespace: namespace.into(), ..RequestRef::default() };
    let bodies = resolved.nodes.iter().map(|(node, pods)| {
        let question = survey_request(no_request.clone(), target, pods.as_deref());
        (node.clone(), ProcessListRequest { question, rehearse: checks == Checks::AsBeforeATrace })
    });
    for (node, reply) in agents.call_each::<ListProcesses>(bodies.collect(), Agents::FAN_OUT_TIMEOUT).await {
        let answer = match reply {
            Ok(reply) => reply.answer,
            Err(outage) => {
                all.problems.push(Missing::new("", &node, outage.failure));
                continue;
            }
        };
        let on_node = |problem| Missing { node: node.clone(), ..problem };
        all.processes.extend(
            answer.processes.into_iter().map(|process| ProcessInfo { node: node.clone(), ..process }),
        );
        all.problems.extend(answer.problems.into_iter().map(on_node));
        all.starting.extend(answer.starting.into_iter().map(on_node));
        all.agents.extend(answer.agents.into_iter().map(|agent| AgentCheck { node: node.clone(), ..agent }));
        all.warnings.extend(answer.warnings);
        all.version_warnings.extend(answer.version_warnings);
        all.contents.extend(answer.contents);
    }
    for warnings in [&mut all.warnings, &mut all.version_warnings] {
        warnings.sort();
        warnings.dedup();
    }
    leave_out_helpers(&mut all, &resolved);
    all.processes.retain(|process| {
        target.ranks.is_empty() || process.rank.is_some_and(|rank| target.ranks.contains(&rank))
    });
    all.processes.sort_by(|a, b| natural_order(&a.pod, &b.pod).then(a.pid.cmp(&b.pid)));
    Ok(all)
}

/// Drops the problems of the pods that a request would leave out.
fn leave_out_helpers(all: &mut ProcessList, resolved: &Resolved) {
    let contents = std::mem::take(&mut all.contents);
    let polling: HashSet<_> = all.processes.iter().map(|process| process.pod.as_str()).collect();
    let starting: HashSet<_> = all.starting.iter().map(|problem| problem.pod.as_str()).collect();
    let helpers = resolved.helpers(|pod| {
        let silent = Sign::Silent { contents: contents.get(pod).copied(), may_yet: starting.contains(pod) };
        if polling.contains(pod) { Sign::Worker } else { silent }
    });
    for problems in [&mut all.problems, &mut all.starting] {
        problems.retain(|problem| !helpers.contains(&problem.pod));
    }
}
