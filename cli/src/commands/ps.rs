//! `ps`: the processes that can be traced now.

use anyhow::bail;
use gputrace_api::Target;
use gputrace_protocol::{Missing, ProcessInfo, ProcessList, Reason};

use crate::client::cluster::ClusterFlags;
use crate::client::gateway::Gateway;
use crate::output::{Output, age, describe_missing, note, or_dash};
use crate::target::TargetFlags;

const MAX_WARNINGS: usize = 10;

#[derive(clap::Args)]
pub struct Ps {
    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    target: TargetFlags,
}

impl Ps {
    pub async fn run(self, flags: &ClusterFlags) -> anyhow::Result<()> {
        let target = self.target.target();
        let found =
            Gateway::with(&flags.connect().await?, async |gateway| gateway.processes(&target).await).await?;
        let row = |process: &ProcessInfo| {
            let ProcessInfo {
                node,
                pod,
                container,
                pid,
                rank,
                role,
                last_poll,
                busy,
                request,
                job_id,
                npu,
                pytorch,
            } = process.clone();
            let busy =
                request.map_or(if busy { "yes" } else { "no" }.to_owned(), |name| format!("yes: {name}"));
            vec![
                or_dash(Some(pod)),
                or_dash(Some(container)),
                pid.to_string(),
                or_dash(rank),
                role,
                age(last_poll),
                busy,
                node,
                job_id.to_string(),
                or_dash(pytorch),
                or_dash(npu),
            ]
        };
        let npu = if found.processes.iter().any(|process| process.npu.is_some()) { "NPU" } else { "+NPU" };
        let columns = &format!("POD,CONTAINER,PID,RANK,ROLE,LAST POLL,BUSY,+NODE,+JOB ID,+PYTORCH,{npu}");
        self.output.show(&found, || self.output.table(columns, found.processes.iter().map(row)))?;
        explain_absences(&found, &target)
    }
}

/// Says why processes are absent. It is an error only when a named target gives none.
fn explain_absences(found: &ProcessList, target: &Target) -> anyhow::Result<()> {
    found.version_warnings.iter().for_each(|warning| note(format!("warning: {warning}")));
    for pod in found.starting.iter().take(MAX_WARNINGS) {
        note(still_starting(pod));
    }
    let mut problems = relevant_problems(found, target).map(describe_missing);
    match (found.processes.is_empty(), target.subject()) {
        (true, _) if found.problems.is_empty() && !found.starting.is_empty() => {}
        (true, Some(_)) => bail!("{}", problems.next().unwrap_or_else(|| "no process matches".to_owned())),
        (true, None) => note("No process polls in this namespace. See why with `kubectl gputrace doctor`."),
        (false, _) => problems.take(MAX_WARNINGS).for_each(|problem| note(format!("warning: {problem}"))),
    }
    Ok(())
}

/// Says that a pod is starting, and what it has yet to do.
pub fn still_starting(Missing { pod, message, .. }: &Missing) -> String {
    let who = if pod.is_empty() { "The target".to_owned() } else { format!("pod/{pod}") };
    format!("{who} is still starting, and a request would wait for it. {message}")
}

/// The problems that are worth showing. With no target, it leaves out the namespace's pods that are not
/// meant to be traced.
pub fn relevant_problems<'a>(
    found: &'a ProcessList,
    target: &Target,
) -> impl Iterator<Item = &'a Missing> + use<'a> {
    let is_lenient = target.subject().is_none() && !found.processes.is_empty();
    let is_bystander =
        |problem: &Missing| matches!(problem.reason, Reason::VariableNotSet | Reason::PodNotRunning);
    found.problems.iter().filter(move |problem| !(is_lenient && is_bystander(problem)))
}
