//! An order for an inspection, from its start until its files are stored.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use gputrace_inspect::read::ReadError;
use gputrace_inspect::{Digest, Inspection, write_inspection};
use gputrace_protocol::storage::DIGEST;
use gputrace_protocol::{Failure, Reason, TraceState, WithdrawalCause};
use jiff::Timestamp;

use super::reading::Inspector;
use crate::capture::progress::{Progress, Setback, ended};
use crate::capture::state::Capture;
use crate::capture::tools::Tools;
use crate::change::Change;

pub fn turned_off() -> Failure {
    Reason::InspectionDisabled.because("An administrator has turned inspection off on the node")
}

/// Starts the one thread that sees all of the order's processes through.
pub(in crate::capture) fn start(tools: &Arc<Tools>, capture: &Arc<Capture>) {
    let internal = |cause: String| Setback::lasting(Reason::InternalError.because(cause));
    let (shared_tools, shared) = (Arc::clone(tools), Arc::clone(capture));
    let started = tools.supervisor.spawn("inspection", move || {
        if catch_unwind(AssertUnwindSafe(|| run(&shared_tools, &shared))).is_err() {
            shared.update(|progress| {
                fail_open(progress, &internal("The agent failed while it inspected".to_owned()));
            });
        }
        Ok(())
    });
    if let Err(error) = started {
        capture.update(|progress| {
            fail_open(progress, &internal(format!("The agent cannot start a thread: {error}")));
        });
    }
}

/// Its thread sees this, and ends the readers.
pub(in crate::capture) fn abandon(capture: &Capture, cause: WithdrawalCause) {
    capture.update(|progress| {
        progress.abandoned.get_or_insert(cause);
        fail_open(progress, &Setback::lasting(ended(cause, "before the process was read")));
    });
}

/// Settles an order whose readers ended with the earlier agent.
pub(in crate::capture) fn end_interrupted(capture: &Capture) {
    let failure = Reason::InspectionFailed.because("The agent restarted while it read the process");
    capture.update(|progress| fail_open(progress, &Setback::passing(failure)));
}

fn fail_open(progress: &mut Progress, setback: &Setback) {
    for process in progress.processes.iter_mut().filter(|process| !process.released) {
        process.fail(setback.clone());
        (process.released, progress.changed) = (true, Timestamp::now());
    }
}

fn run(tools: &Tools, capture: &Capture) {
    let Some(readers) = &tools.readers else {
        return capture.update(|progress| fail_open(progress, &turned_off().into()));
    };
    let order = capture.read(Progress::clone);
    let processes: Vec<_> = order.processes.iter().map(|process| process.candidate.clone()).collect();
    let is_wanted = |progress: &Progress| progress.is_open() && progress.order.attempt == order.order.attempt;
    let inspector = Inspector { node: &tools.node, readers, gpus: &tools.gpus };
    let terms = order.order.inspection.unwrap_or_default();
    let Some(outcomes) = inspector.inspect(&processes, terms, || capture.read(is_wanted)) else { return };

    // Under the progress's lock, so that a withdrawal that erases the files comes wholly before or after.
    capture.update(|progress| {
        if is_wanted(progress) {
            store(tools, progress, outcomes);
        }
    });
    if capture.read(Progress::awaits_upload) {
        (tools.listener)(Change::UploadDue);
    }
}

/// Stores each inspection, and one digest of them all beside the first.
fn store(tools: &Tools, progress: &mut Progress, outcomes: Vec<Result<Inspection, ReadError>>) {
    let (mut inspections, mut first) = (Vec::new(), None);
    for (index, outcome) in outcomes.into_iter().enumerate() {
        let address = progress.address(&tools.node, index);
        let stored = outcome.map_err(|error| explain(&error)).and_then(|inspection| {
            Ok((tools.store.put(&address, |file| write_inspection(&inspection, file))?, inspection))
        });
        let process = &mut progress.processes[index];
        process.released = true;
        match stored {
            Ok((stored, inspection)) => {
                (process.entry.state, process.entry.rank) = (TraceState::Stored, inspection.process.rank);
                tools.metrics.stored_bytes.inc_by(stored.size);
                progress.note_stored(tools, index, stored);
                first.get_or_insert(address);
                inspections.push(inspection);
            }
            Err(setback) => process.fail(setback),
        }
        let (request, process) = (&progress.order.request.name, &progress.processes[index]);
        tracing::info!(request, pid = %process.id().pid, result = process.result(), path = process.entry.path, "inspection");
    }
    if let Some(first) = first {
        tools.store.annotate(&first, DIGEST, &Digest::of(&inspections));
    }
    progress.changed = Timestamp::now();
}

fn explain(error: &ReadError) -> Setback {
    Setback::lasting(match error {
        ReadError::Gone => Reason::ProcessExited.with_remedy(error, "See the container's log for why."),
        ReadError::Denied => Reason::SecurityPolicyDenied.because(error),
        ReadError::NotConfined(_) => Reason::SecurityPolicyDenied
            .with_remedy(error, "Allow the agent the calls seccomp, prctl and capset."),
        ReadError::TooMany(_) => Reason::OverLimit
            .with_remedy(error, "Choose some with target.ranks, or wait until other inspections have ended."),
        ReadError::Stuck | ReadError::Failed(_) => Reason::InspectionFailed.because(error),
    })
}
