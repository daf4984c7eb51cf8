//! Takes a finished file out of the pod, and says what it was worth.

use std::fs::File;
use std::io::{self, Read};

use gputrace_analysis::{Contents, VerifyError, copy_verified};
use gputrace_api::agent::{Purpose, Window};
use gputrace_api::storage::{FileKey, INFO, StorageState, TraceInfo};
use gputrace_api::{Failure, Reason, TraceState};
use jiff::Timestamp;

use super::journal::Record;
use super::waiter::Waiter;
use crate::agent::Agent;
use crate::host::MIB;
use crate::preflight;
use crate::store::Stored;

pub enum Outcome {
    /// Without contents when an earlier agent verified it.
    Stored(Stored, Option<Contents>),
    Measured(Contents),
    /// To this path, for a call of dynolog's RPC.
    Delivered(String, Contents),
    /// With whether another attempt may do better.
    Failed(Failure, bool),
}

pub fn exited() -> Failure {
    Reason::ProcessExited.because("The process ended before its trace was complete")
}

pub fn unreadable(error: &io::Error, has_exited: bool) -> Outcome {
    let failure = match error.kind() {
        _ if has_exited => exited(),
        io::ErrorKind::PermissionDenied => {
            Reason::SecurityPolicyDenied.because(format!("The agent may not read the trace file: {error}"))
        }
        _ => Reason::TraceInvalid.because(format!("The trace file cannot be read: {error}")),
    };
    Outcome::Failed(failure, false)
}

/// With no `place`, nobody wants the trace any more.
pub fn collect(waiter: &Waiter, file: &File, place: Option<&FileKey>, has_exited: bool) -> Outcome {
    if let Window::Timed { start, duration, .. } = waiter.order.window {
        // The profiler thread counts its ticks from the end of its last timed trace.
        waiter.agent.registry.update(waiter.job.id(), |client| client.tick = Some(start + duration));
    }
    tracing::debug!(pid = %waiter.job.id().pid, "the file is complete");
    let Some(place) = place else {
        return Outcome::Failed(Reason::Cancelled.because("The request was deleted"), false);
    };
    verify_and_store(waiter, file, place, has_exited)
        .unwrap_or_else(|failure| Outcome::Failed(failure, false))
}

fn verify_and_store(
    waiter: &Waiter,
    file: &File,
    place: &FileKey,
    has_exited: bool,
) -> Result<Outcome, Failure> {
    let (store, trace_id) = (&waiter.agent.store, &waiter.job.entry.trace_id);
    let explain = |error| match error {
        VerifyError::CutOff if has_exited => exited(),
        VerifyError::CutOff => preflight::check_folder(&waiter.folder)
            .err()
            .unwrap_or_else(|| Reason::TraceCutOff.because("The trace file ends before the trace does")),
        VerifyError::Write(error) => store.failure(&error),
        error => Reason::TraceInvalid.because(format!("The trace failed verification: {error}")),
    };
    let size = file.metadata().map_err(|error| explain(VerifyError::Read(error)))?.len();
    if size > store.max_trace_bytes {
        let limit = store.max_trace_bytes / MIB;
        return Err(
            Reason::TraceTooLarge.because(format!("The trace is larger than the limit of {limit} MiB"))
        );
    }
    // A file that keeps growing is read no further.
    let trace = file.take(size);
    if waiter.order.purpose == Purpose::Pacing {
        return copy_verified(trace, io::sink(), None).map(Outcome::Measured).map_err(explain);
    }

    let judge = |contents: Contents| {
        if contents.trace_id.as_ref().is_some_and(|id| id != trace_id) {
            Err(Reason::TraceInvalid.because("The file holds the trace of another request"))
        } else if contents.events == 0 {
            Err(Reason::NothingRecorded.because("The process ran no PyTorch operator during the trace"))
        } else {
            Ok(contents)
        }
    };
    let rank = waiter.job.entry.rank;
    if let Some(destination) = &waiter.destination {
        let contents =
            destination.deliver(trace, (trace_id, rank), |copied| copied.map_err(explain).and_then(judge))?;
        return Ok(Outcome::Delivered(destination.path.display().to_string(), contents));
    }
    store.check_room(size)?;
    let incoming = store.receive(trace, rank).map_err(explain)?;
    let contents = judge(incoming.contents.clone())?;
    let stored = store.keep(&incoming, place)?;
    waiter.agent.metrics.stored_bytes.inc_by(stored.size);
    Ok(Outcome::Stored(stored, Some(contents)))
}

impl Outcome {
    pub fn apply(self, agent: &Agent, record: &mut Record, index: usize) {
        let job = &mut record.jobs[index];
        let (stored, contents) = match self {
            Self::Failed(failure, retryable) => {
                return job.fail(failure, retryable && record.abandoned.is_none());
            }
            Self::Stored(stored, contents) => (Some(stored), contents),
            Self::Measured(contents) => (None, Some(contents)),
            Self::Delivered(path, contents) => {
                job.entry.path = path;
                (None, Some(contents))
            }
        };
        let entry = &mut job.entry;
        (entry.state, entry.reason, entry.message) = (TraceState::Stored, None, String::new());
        entry.rank = entry.rank.or(contents.as_ref().and_then(|contents| contents.rank));
        if let Some(Stored { path, size, sha256 }) = stored {
            (entry.path, entry.size_bytes, entry.sha256) = (path, size.try_into().ok(), sha256);
            let key = record.order.request.file(entry.file_name());
            agent.store.annotate(
                &key,
                INFO,
                &TraceInfo { node: agent.node.clone(), trace: entry.clone(), ..TraceInfo::default() },
            );
            record.stored = record.stored.or(agent.store.catalog.stored(&key.folder));
            if agent.bucket.is_some() {
                entry.storage = StorageState::Uploading;
                agent.uploads.due.notify_one();
            }
        }
        let Some(contents) = contents else { return };
        job.recorded =
            contents.started.and_then(|start| Timestamp::try_from(start).ok()).zip(contents.recorded);
        for warning in warnings(&contents, record.order.window, job.holds_gpu) {
            record.warn(warning.to_owned());
        }
    }
}

fn warnings(
    contents: &Contents,
    window: Window,
    holds_gpu: bool,
) -> impl Iterator<Item = &'static str> + use<> {
    let is_short = match (window, contents.recorded) {
        (Window::Timed { duration, .. }, Some(recorded)) => {
            recorded + std::time::Duration::from_millis(50) < duration * 4 / 5
        }
        _ => false,
    };
    let warnings = [
        (
            holds_gpu && contents.gpu_events == 0,
            "A process holds a GPU, but its trace has no GPU events. It was idle, or CUPTI could not record: \
             KINETO_LOG_LEVEL=0 makes it log why.",
        ),
        (
            is_short,
            "A trace is shorter than was asked for. The process began late, or libkineto's GPU buffers filled up.",
        ),
        (contents.repairs > 0, "A trace held text that JSON forbids. It was repaired in the stored copy."),
    ];
    warnings.into_iter().filter_map(|(applies, warning)| applies.then_some(warning))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_trace_that_is_short_or_lacks_kernels_gets_a_warning() {
        let second = Duration::from_secs(1);
        let window = Window::Timed { start: Timestamp::UNIX_EPOCH, warmup: second, duration: second };
        let full = Contents { events: 9, gpu_events: 1, recorded: Some(second), ..Contents::default() };
        let count = |contents: &Contents, holds_gpu| warnings(contents, window, holds_gpu).count();
        assert_eq!(count(&full, true), 0);
        assert_eq!(count(&Contents { recorded: Some(second / 2), ..full.clone() }, true), 1);
        let on_cpu = Contents { gpu_events: 0, ..full };
        assert_eq!((count(&on_cpu, true), count(&on_cpu, false)), (1, 0));
    }
}
