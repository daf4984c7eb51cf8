//! `doctor`: each link from the user to the job, in turn.

use std::collections::BTreeSet;
use std::process::ExitCode;

use console::style;
use gputrace_api::gateway::{About, Installation};
use gputrace_api::{GpuTraceRequest, Target};
use gputrace_protocol::{ProcessList, Reason};
use kube::Resource;
use serde::Serialize;
use strum::IntoEnumIterator;

use super::ps;
use crate::client::cluster::{Cluster, ClusterFlags, call};
use crate::client::gateway::Gateway;
use crate::client::refusal::Refusal;
use crate::client::rights::Right;
use crate::output::{Output, counted, describe_missing, exit_code, explain, printable};
use crate::target::TargetFlags;

const MAX_NOTES: usize = 5;

#[derive(clap::Args)]
#[command(
    after_help = "With no target, it checks the namespace's pods. The exit status is 1 when a check shows BROKEN."
)]
pub struct Doctor {
    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    target: TargetFlags,
}

/// The links from the user to the job, in the order in which they are shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::EnumIter, strum::IntoStaticStr)]
#[serde(into = "&str")]
#[strum(serialize_all = "lowercase")]
enum Link {
    #[strum(serialize = "CRDs")]
    Crds,
    Operator,
    Rights,
    Versions,
    Policy,
    Target,
    Agent,
    #[strum(serialize = "PyTorch")]
    PyTorch,
    Variable,
    Poll,
    #[strum(serialize = "trace folder")]
    TraceFolder,
    Headroom,
    #[strum(serialize = "CUPTI")]
    Cupti,
    Storage,
    #[strum(serialize = "GPU nodes")]
    GpuNodes,
    #[strum(serialize = "NVML")]
    Nvml,
    Label,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum State {
    Ok,
    Warning,
    Broken,
    /// An earlier link is broken, or there is nothing to judge it by.
    Skipped,
}

#[derive(Debug, Serialize)]
struct Check {
    link: Link,
    state: State,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Checks {
    checks: Vec<Check>,
}

impl Doctor {
    pub async fn run(self, flags: &ClusterFlags) -> anyhow::Result<ExitCode> {
        let (cluster, target) = (flags.connect().await?, self.target.target());
        let mut checks = Checks {
            checks: Link::iter()
                .map(|link| Check { link, state: State::Skipped, notes: Vec::new() })
                .collect(),
        };
        Gateway::with(&cluster, async |gateway| checks.examine(&cluster, gateway, &target).await).await;
        self.output.show(&checks, || checks.checks.iter().map(Check::text).collect())?;
        Ok(exit_code(checks.checks.iter().all(|check| check.state != State::Broken)))
    }
}

impl Check {
    fn text(&self) -> String {
        let state = match self.state {
            State::Ok => style("ok     ").green(),
            State::Warning => style("warning").yellow(),
            State::Broken => style("BROKEN ").red().bold(),
            State::Skipped => style("skipped").dim(),
        };
        let mut notes: Vec<_> = self.notes.iter().take(MAX_NOTES).map(|note| printable(note)).collect();
        notes.extend(
            (self.notes.len() > MAX_NOTES).then(|| format!("and {} more", self.notes.len() - MAX_NOTES)),
        );
        let line = format!("{state}  {:14}{}", <&str>::from(self.link), notes.join(&format!("\n{:23}", "")));
        format!("{}\n", line.trim_end())
    }
}

impl Checks {
    /// Sets a link to `state` if there are faults, and otherwise to ok with the words `fine`.
    fn judge(&mut self, link: Link, state: State, mut faults: Vec<String>, fine: Option<String>) {
        faults.dedup();
        let Some(check) = self.checks.iter_mut().find(|check| check.link == link) else { return };
        (check.state, check.notes) = match fine {
            _ if !faults.is_empty() => (state, faults),
            Some(fine) => (State::Ok, vec![fine]),
            None => return,
        };
    }

    /// Judges a link by a result, and gives the value if there is one.
    fn require<T>(&mut self, link: Link, result: anyhow::Result<T>, fine: impl Into<String>) -> Option<T> {
        self.judge(
            link,
            State::Broken,
            result.as_ref().err().map(explain).into_iter().collect(),
            Some(fine.into()),
        );
        result.ok()
    }

    /// Checks the links in turn, and stops at one without which the rest cannot be checked.
    async fn examine(&mut self, cluster: &Cluster, gateway: &Gateway, target: &Target) -> Option<()> {
        self.require(Link::Crds, check_crds(cluster).await, "installed")?;
        let answers = self.require(
            Link::Operator,
            gateway.check_reachable().await,
            format!("answers in the namespace {}", gateway.installed_in),
        );
        self.require(
            Link::Rights,
            check_rights(cluster).await,
            format!("you may trace and download in {}", cluster.namespace),
        )?;
        answers?;
        let asked = futures::try_join!(gateway.json::<About>("about"), gateway.rehearse(target));
        let (about, found) = self.require(
            Link::Operator,
            asked,
            format!("answers in the namespace {}", gateway.installed_in),
        )?;
        self.judge_all(&about, &found, target);
        match gateway.installation(target).await {
            Ok(installation) => self.judge_installation(installation),
            // An earlier operator lacks the route.
            Err(error) if Refusal::code_of(&error) == Some(404) => {}
            Err(error) => {
                let fault = format!("The nodes and the label were not checked: {}", explain(&error));
                self.judge(Link::GpuNodes, State::Warning, vec![fault], None);
            }
        }
        Some(())
    }

    /// These are only warnings: whatever keeps the target itself from a trace breaks an earlier link.
    fn judge_installation(&mut self, found: Installation) {
        let if_any = |count, before, noun| (count > 0).then(|| format!("{before} {}", counted(count, noun)));
        for (link, faults, fine) in [
            (
                Link::GpuNodes,
                found.agent_faults,
                if_any(found.gpu_nodes, "agents run on all of them:", "node"),
            ),
            (Link::Nvml, found.nvml_faults, if_any(found.nodes_with_nvml, "works on", "node")),
            (Link::Label, found.label_faults, if_any(found.injected_pods, "injected into", "pod")),
        ] {
            self.judge(link, State::Warning, faults, fine);
        }
    }

    /// Judges the links behind the operator, from its answers.
    fn judge_all(&mut self, about: &About, found: &ProcessList, target: &Target) {
        let own = env!("CARGO_PKG_VERSION");
        let agents: BTreeSet<_> = found.agents.iter().map(|agent| agent.version.as_str()).collect();
        let differs = about.version != own || agents.iter().any(|&version| version != own);
        let mixed = format!(
            "plugin {own}, operator {}, agents {agents:?}. They work one release apart: upgrade the older.",
            about.version
        );
        self.judge(
            Link::Versions,
            State::Warning,
            Vec::from_iter(differs.then_some(mixed)),
            Some(own.into()),
        );
        let refusal = about.refusal.iter().map(|refusal| format!("{}: {}", refusal.reason, refusal.message));
        self.judge(Link::Policy, State::Broken, refusal.collect(), Some("allows a default request".into()));

        let faults = |link| {
            ps::relevant_problems(found, target)
                .filter(|p| link_of(p.reason) == link)
                .map(describe_missing)
                .collect::<Vec<_>>()
        };
        let (polls, answered) = (!found.processes.is_empty(), !found.agents.is_empty());
        let is_set = polls
            || found
                .problems
                .iter()
                .chain(&found.starting)
                .any(|problem| link_of(problem.reason) == Link::Poll);
        for (link, known, fine) in [
            (Link::Target, true, "runs".to_owned()),
            (Link::Agent, answered, format!("answers on {}", counted(found.agents.len(), "node"))),
            (Link::Variable, is_set, "KINETO_USE_DAEMON is set".to_owned()),
            (Link::Poll, polls, format!("{} heard from", counted(found.processes.len(), "PyTorch client"))),
            (Link::TraceFolder, polls, "writable".to_owned()),
            (
                Link::Headroom,
                polls && faults(Link::TraceFolder).is_empty(),
                "enough for a default trace".to_owned(),
            ),
        ] {
            self.judge(link, State::Broken, faults(link), known.then_some(fine));
        }
        for link in
            [Link::Target, Link::Variable, Link::Poll].into_iter().filter(|&link| faults(link).is_empty())
        {
            let starting = found.starting.iter().filter(|pod| link_of(pod.reason) == link);
            self.judge(link, State::Warning, starting.map(ps::still_starting).collect(), None);
        }
        let versions: BTreeSet<_> =
            found.processes.iter().filter_map(|process| process.pytorch.as_deref()).collect();
        let versions = (!versions.is_empty()).then(|| Vec::from_iter(versions).join(", "));
        self.judge(Link::PyTorch, State::Warning, found.version_warnings.clone(), versions);
        if !polls && found.problems.is_empty() && found.starting.is_empty() && target.subject().is_some() {
            let fault = "No process matches. Compare --ranks and --pids with `kubectl gputrace ps`.";
            self.judge(Link::Poll, State::Broken, vec![fault.into()], None);
        }
        self.judge(
            Link::Cupti,
            State::Warning,
            found.warnings.clone(),
            polls.then(|| "nothing in the way".into()),
        );

        let bucket = about.bucket.as_deref();
        let errors = (about.bucket_error.iter().map(|error| ("The operator cannot use".to_owned(), error)))
            .chain(found.agents.iter().filter_map(|a| {
                Some((format!("The agent on {} cannot write to", a.node), a.bucket_error.as_ref()?))
            }));
        let remedy = "Check the chart values under `storage`, and the permissions that docs/storage.md lists. Traces stay on their nodes meanwhile.";
        let errors =
            errors.map(|(who, error)| format!("{who} {}: {error}. {remedy}", bucket.unwrap_or_default()));
        self.judge(
            Link::Storage,
            State::Broken,
            errors.chain(faults(Link::Storage)).collect(),
            Some(bucket.unwrap_or("on the nodes").into()),
        );
    }
}

/// The link that a reason shows to be broken.
fn link_of(reason: Reason) -> Link {
    use Reason as R;
    match reason {
        R::PodNotFound
        | R::WorkloadNotFound
        | R::ContainerNotFound
        | R::PodNotRunning
        | R::WorkloadSuspended => Link::Target,
        R::NoAgent | R::AgentUnreachable | R::SecurityPolicyDenied => Link::Agent,
        R::VariableNotSet => Link::Variable,
        R::TraceFolderNotWritable => Link::TraceFolder,
        R::LowMemory | R::LowEphemeralStorage => Link::Headroom,
        R::DiskFull | R::StorageFailed => Link::Storage,
        _ => Link::Poll,
    }
}

/// Checks that the CRDs are installed. It uses discovery, which needs no right.
async fn check_crds(cluster: &Cluster) -> anyhow::Result<()> {
    let served = call(cluster.client.list_api_group_resources(&GpuTraceRequest::api_version(&()))).await?;
    for name in ["gputracerequests", "gputracetickets", "gpunodes"] {
        let is_served = served.resources.iter().any(|resource| resource.name == name);
        anyhow::ensure!(
            is_served,
            "The CRD {name} is missing. Upgrade the chart, or apply the folder crds/."
        );
    }
    Ok(())
}

/// Checks that the user may trace and download in the namespace.
async fn check_rights(cluster: &Cluster) -> anyhow::Result<()> {
    let mut denied = Vec::new();
    for right in [Right::Trace, Right::Follow, Right::Download] {
        if !right.is_held(&cluster.client, &cluster.namespace).await? {
            let (verb, resource) = right.rule();
            denied.push(format!("{verb} {resource}"));
        }
    }
    let (denied, namespace) = (denied.join(", "), &cluster.namespace);
    let fix =
        format!("kubectl -n {namespace} create rolebinding trace --clusterrole=gputrace-edit --user=YOU");
    anyhow::ensure!(
        denied.is_empty(),
        Refusal::new(403, format!("You may not {denied} in {namespace}. An administrator can run: {fix}"))
    );
    Ok(())
}
