//! What a fault of a trace means to the user, and whether another attempt may help.

use std::time::Duration;

use gputrace_kineto::ProcessId;
use gputrace_protocol::{Failure, Reason};

use crate::capture::kineto::collection::Outcome;
use crate::capture::kineto::preflight::folder::check_folder;
use crate::capture::kineto::verdict::Fault;
use crate::capture::progress::{Setback, exited, gone};
use crate::host::folder::Folder;
use crate::host::process;

/// A process younger than this that has not stepped yet may be about to.
const STARTUP_TIME: Duration = Duration::from_mins(1);

/// Who was to give the process its config.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Handover {
    ByThisAgent,
    ByEarlierAgent,
    /// An earlier agent ended before it noted whether it had.
    Unknown,
}

/// Corrects the outcome of a process whose pod has been deleted. If the process ended, that is why.
pub fn in_deleted_pod(mut outcome: Outcome) -> Outcome {
    if let Outcome::Failed(Setback { failure, .. }) = &mut outcome
        && matches!(failure.reason, Reason::ProcessExited | Reason::ProcessGone)
    {
        *failure = Failure::of_deleted_pod(failure.reason);
    }
    outcome
}

/// Gives the outcome of a trace that met this fault. `folder` is where the process was to write it.
pub fn explain(fault: Fault, handover: Handover, id: ProcessId, folder: &Folder) -> Outcome {
    let dropped = |cause: &str| Outcome::Failed(Setback::passing(Reason::RequestDropped.because(cause)));
    if matches!(fault, Fault::Busy | Fault::Dropped | Fault::NeverAttached)
        && let Err(failure) = check_folder(folder)
    {
        return failure.into();
    }
    match (fault, handover) {
        (Fault::Gone, Handover::ByThisAgent) => gone().into(),
        (Fault::Gone | Fault::Exited, _) => exited().into(),
        (Fault::ExitedWithProfilerOn, _) => Reason::ProcessExited
            .because(
                "The process ended before its trace was complete. If it crashed as it ended, the trace is the \
                 likely cause",
            )
            .into(),
        (Fault::NoPollInTime, _) => dropped("The process did not poll in time for the start"),
        (Fault::Busy, _) => Reason::ProfilerBusy.because("The process's profiler is in use").into(),
        // Another attempt would only queue behind this one.
        (Fault::NeverAttached, _) => Reason::RequestDropped
            .with_remedy(
                "The profiler did not get ready. Before a first trace, CUPTI waits for the GPU's kernels to end, \
                 and in a hung job they never do",
                "Run `kubectl gputrace why`. If the job moves, apply a new request.",
            )
            .into(),
        (Fault::Dropped, _) => dropped("libkineto dropped the request, and wrote nothing"),
        (Fault::LostWhileWaiting, _) | (Fault::NeverStepped, Handover::Unknown) => {
            dropped("The process lost the request while it waited for an optimizer step")
        }
        (Fault::NeverStepped, _) => Outcome::Failed(Setback {
            failure: Reason::NoOptimizerSteps.because("The process has taken no optimizer step since it started"),
            is_retryable: process::age(id) < STARTUP_TIME,
        }),
    }
}
