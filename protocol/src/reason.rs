//! The closed set of reasons, each with its remedy.

use std::borrow::Cow;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::limits::MAX_MESSAGE;

/// Why a request waits, or why a trace is missing. `docs/reasons.md` describes each.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Deserialize,
    Serialize,
    strum::EnumIter,
    strum::Display,
    strum::IntoStaticStr,
)]
pub enum Reason {
    Queued,
    WorkloadSuspended,
    WaitingToStart,
    WaitingForTurn,
    MeasuringCost,
    AligningSteps,

    Paused,
    NamespaceNotAllowed,
    OverLimit,
    TooManyProcesses,
    InspectionDisabled,

    PodNotFound,
    WorkloadNotFound,
    ContainerNotFound,
    PodNotRunning,
    NoAgent,
    AgentUnreachable,

    SecurityPolicyDenied,
    SocketInUse,
    SocketDirSet,
    VariableNotSet,
    NotPolling,
    GpuProcessNotPolling,
    NoProcessMatched,
    RankUnknown,
    ProcessGone,

    LowMemory,
    LowEphemeralStorage,
    TraceFolderNotWritable,
    DiskFull,
    TeardownWithGraphs,

    ProfilerBusy,
    BlockedByEarlierTrace,
    NoOptimizerSteps,
    RequestDropped,
    ProcessExited,
    NothingRecorded,
    TraceCutOff,
    TraceInvalid,
    TraceTooLarge,
    InspectionFailed,
    StorageFailed,

    Cancelled,
    Timeout,
    /// Also stands for a reason that only a later release knows.
    #[serde(other)]
    InternalError,
}

// A plain string, so that a CRD of the release before accepts a new reason.
impl JsonSchema for Reason {
    fn schema_name() -> Cow<'static, str> {
        "Reason".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        String::json_schema(generator)
    }
}

impl Reason {
    /// Whether it is only ever the reason for a wait, and never for a failure.
    pub fn is_a_wait(self) -> bool {
        self <= Self::AligningSteps
    }

    /// A failure whose message is `cause`, a sentence without its full stop, and then the usual remedy.
    pub fn because(self, cause: impl fmt::Display) -> Failure {
        self.with_remedy(cause, self.remedy())
    }

    /// A failure with a remedy of its own. A long cause is cut, so that the remedy survives.
    pub fn with_remedy(self, cause: impl fmt::Display, remedy: &str) -> Failure {
        let cause = clip(&cause.to_string(), MAX_MESSAGE.saturating_sub(remedy.len() + 2));
        Failure { reason: self, message: format!("{cause}. {remedy}") }
    }

    #[expect(clippy::too_many_lines, reason = "a table with one row for each reason")]
    fn remedy(self) -> &'static str {
        match self {
            Self::Queued | Self::WorkloadSuspended => {
                "It goes on by itself, and its timeout does not run yet."
            }
            Self::WaitingToStart | Self::WaitingForTurn | Self::MeasuringCost | Self::AligningSteps => {
                "It goes on by itself."
            }
            Self::Paused => {
                "Apply a new request once an administrator has set the chart value policy.paused to false."
            }
            Self::NamespaceNotAllowed => {
                "Ask an administrator to add it to the chart value policy.namespaces."
            }
            Self::OverLimit => "Ask for less, or ask an administrator to raise that chart value.",
            Self::TooManyProcesses => "Choose some with target.ranks or target.processLimit.",
            Self::InspectionDisabled => {
                "Ask an administrator to set the chart value policy.inspection to true."
            }
            Self::PodNotFound => {
                "Check the name or labels, and apply the request in the pod's own namespace."
            }
            Self::WorkloadNotFound => {
                "Check the kind and name, and apply the request in the workload's own namespace."
            }
            Self::ContainerNotFound => "Correct target.container, or leave it out.",
            Self::PodNotRunning => {
                "See why with `kubectl describe pod`, and apply a new request once it runs."
            }
            Self::NoAgent => {
                "Check the name against `kubectl get gpunodes`, and that the chart's agent.nodeSelector and \
                 agent.tolerations cover the node."
            }
            Self::AgentUnreachable => {
                "Check that the node and its agent pod run, and that no NetworkPolicy or firewall keeps the \
                 operator from the agent's port."
            }
            Self::SecurityPolicyDenied => {
                "The agent needs hostPID, SYS_ADMIN, SYS_PTRACE and DAC_OVERRIDE, and an AppArmor or SELinux \
                 profile that allows them: see the chart values agent.appArmorProfile and agent.seLinuxOptions."
            }
            Self::SocketInUse => "Stop that daemon, or trace with it instead.",
            Self::SocketDirSet => "Remove that variable, and restart the pod.",
            Self::VariableNotSet => {
                "Set KINETO_USE_DAEMON=1 in the container's env, and restart the pod. On a GPU that needs PyTorch 2.7 or \
                 later, and starts CUDA at `import torch`: read docs/safety.md first. To see why the job is slow or hung \
                 as it runs now, use `kubectl gputrace why` (mode: Inspect), which needs no variable."
            }
            Self::NotPolling => {
                "Check that it runs PyTorch 2.7 or later (2.5 without a GPU), has imported torch, and is neither \
                 frozen nor a fork of the process that imported it."
            }
            Self::GpuProcessNotPolling => {
                "A forked process never polls: start workers with the spawn method. For vLLM, set \
                 VLLM_WORKER_MULTIPROC_METHOD=spawn."
            }
            Self::NoProcessMatched => "Correct the fields that narrow the target, or leave them out.",
            Self::RankUnknown => "Choose among them with target.pids.",
            Self::ProcessGone => "Apply a new request for the process that took its place.",
            Self::LowMemory => {
                "Trace less, raise the limit, or use --ignore-headroom (ignoreHeadroom: true) to risk an out-of-memory kill."
            }
            Self::LowEphemeralStorage => {
                "Trace less, raise the limit, or use --ignore-headroom (ignoreHeadroom: true) to risk an eviction."
            }
            Self::TraceFolderNotWritable => {
                "Mount an emptyDir at /tmp, or mount one elsewhere and name it in KINETO_ONDEMAND_TRACE_DIR."
            }
            Self::DiskFull => "Free some space there, or trace less.",
            Self::TeardownWithGraphs => {
                "Restart the job without TEARDOWN_CUPTI, which the chart value injection.teardownCupti may have set. \
                 `kubectl gputrace why` needs no restart."
            }
            Self::ProfilerBusy => "Apply a new request when the script's own torch.profiler has ended.",
            Self::BlockedByEarlierTrace => {
                "libkineto cannot withdraw it: apply a new request when the process has taken those steps, or \
                 restart the process."
            }
            Self::NoOptimizerSteps => {
                "Use `duration` in place of `iterations`, or `startAfter` if it is still starting."
            }
            Self::RequestDropped => {
                "Apply a new request. If it happens again, check whether the process is starved of CPU or uses \
                 torch.profiler itself; KINETO_LOG_LEVEL=0 makes it log why."
            }
            Self::ProcessExited => {
                "See the container's log for why, and trace a process that runs for longer."
            }
            Self::NothingRecorded => {
                "That is normal for an idle server, and between two long steps: try a longer duration, iterations or \
                 startAfter. If it should have been at work, `kubectl gputrace why` shows where it is."
            }
            Self::TraceCutOff => {
                "Check the space and quota of the pod's trace folder, and apply a new request."
            }
            Self::TraceInvalid => "Apply a new request, without record.stacks if that was on.",
            Self::TraceTooLarge => "Trace less, or raise the chart value agent.maxTraceMiB.",
            Self::InspectionFailed => "Inspect the job again. The verdict rests on its other processes.",
            Self::StorageFailed => "Check the folder that the chart value agent.dataDir names, on that node.",
            Self::Cancelled => "For a new capture, apply a request with a new name.",
            Self::Timeout => "Apply a new request with a longer timeout.",
            Self::InternalError => {
                "See the logs of the operator and the agent, and check that their versions agree."
            }
        }
    }
}

/// A reason, with the cause and the remedy in words.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Failure {
    pub reason: Reason,
    pub message: String,
}

/// At most `max` bytes of `text`, on one line, with `...` where it was cut.
pub fn clip(text: &str, max: usize) -> String {
    let line = text.replace(char::is_control, " ");
    if line.len() <= max {
        return line;
    }
    format!("{}...", &line[..line.floor_char_boundary(max.saturating_sub(3))])
}

const POD_DELETED: &str = "The pod was deleted or evicted before its trace was complete";

impl Failure {
    /// Why a process ended whose pod has been deleted. Such a pod has no log to look at.
    pub fn of_deleted_pod(reason: Reason) -> Self {
        reason.with_remedy(
            POD_DELETED,
            "See why with `kubectl get events`, and apply a new request once the job runs again.",
        )
    }

    /// Whether a message is that one.
    pub fn tells_of_deleted_pod(message: &str) -> bool {
        message.starts_with(POD_DELETED)
    }
}

#[cfg(test)]
mod tests {
    use strum::IntoEnumIterator;

    use super::*;

    #[test]
    fn the_docs_list_every_reason_and_no_other() {
        let mut listed: Vec<_> = include_str!("../../docs/reasons.md")
            .lines()
            .filter_map(|line| line.strip_prefix("| `")?.split('`').next())
            .collect();
        let mut known: Vec<&str> = Reason::iter().map(Into::into).collect();
        listed.sort_unstable();
        known.sort_unstable();
        assert_eq!(listed, known);
    }

    #[test]
    fn a_long_cause_is_cut_and_the_remedy_stays() {
        for reason in Reason::iter() {
            let Failure { message, .. } = reason.because("é\n".repeat(2000));
            assert!(
                message.len() <= MAX_MESSAGE && message.ends_with(reason.remedy()) && !message.contains('\n')
            );
        }
    }

    #[test]
    fn a_reason_of_a_later_release_still_reads() {
        assert_eq!(serde_json::from_str::<Reason>(r#""SunSpots""#).unwrap(), Reason::InternalError);
    }
}
