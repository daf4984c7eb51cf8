//! Takes a finished file out of the pod, and says what it was worth.

use std::fs::File;
use std::io::{self, Read};
use std::time::Duration;

use gputrace_analysis::{Contents, VerifyError, read_stepping};
use gputrace_kineto::{MAX_WARMUP, TICK};
use gputrace_protocol::headroom::{Cost, Price, spoken};
use gputrace_protocol::{Failure, Reason, Rhythm, Sample, TraceState, Window};
use jiff::Timestamp;

use crate::artifacts::store::{Address, Stored};
use crate::capture::destination::Destination;
use crate::capture::kineto::delivery::Delivery;
use crate::capture::kineto::meter::Meter;
use crate::capture::kineto::preflight::folder::check_folder;
use crate::capture::kineto::window::lateness;
use crate::capture::progress::{ProcessProgress, Progress, Setback, exited};
use crate::capture::tools::Tools;
use crate::host::folder::Folder;
use crate::host::space::MIB;

/// How one process's trace ended.
pub enum Outcome {
    /// It is in the store. The contents are absent when an earlier agent verified it.
    Stored(Stored, Option<Contents>),
    /// It was only a sample.
    Measured(Contents, Sample, Option<Rhythm>),
    /// It is at this path, for a caller of dynolog's RPC.
    Delivered(String, Contents),
    Failed(Setback),
}

impl From<Failure> for Outcome {
    fn from(failure: Failure) -> Self {
        Self::Failed(Setback::lasting(failure))
    }
}

/// What it means to the user that the file of a live process cannot be opened.
pub fn unreadable(error: &io::Error) -> Failure {
    if error.kind() == io::ErrorKind::PermissionDenied {
        Reason::SecurityPolicyDenied.because(format!("The agent may not read the trace file: {error}"))
    } else {
        Reason::TraceInvalid.because(format!("The trace file cannot be read: {error}"))
    }
}

/// Takes one process's file.
pub struct Collector<'a> {
    pub tools: &'a Tools,
    /// The folder in the pod.
    pub folder: &'a Folder,
    pub process: &'a ProcessProgress,
    pub window: Window,
    pub meter: &'a Meter,
    pub destination: &'a Destination,
    /// The caller's file, if the destination is one.
    pub delivery: Option<&'a Delivery>,
    /// Its place in the store otherwise.
    pub address: &'a Address,
    pub has_exited: bool,
}

impl Collector<'_> {
    /// Verifies the file, while it copies it to its destination.
    pub fn collect(&self, file: &File) -> Result<Outcome, Setback> {
        let (Tools { store, max_trace_bytes, metrics, .. }, entry) = (self.tools, &self.process.entry);
        let explain = |error| self.explain(error);
        let size = file.metadata().map_err(|error| explain(VerifyError::Read(error)))?.len();
        if size > *max_trace_bytes {
            let limit = max_trace_bytes / MIB;
            return Err(Reason::TraceTooLarge
                .because(format!("The trace is larger than the limit of {limit} MiB"))
                .into());
        }
        // A file that keeps growing is read no further.
        let trace = file.take(size);
        if matches!(self.destination, Destination::Measurement) {
            let (contents, stepping) = read_stepping(trace).map_err(explain)?;
            if let Some(late) = self.note_start(&contents) {
                return Err(began_late(late));
            }
            let (sample, rhythm) = self.meter.finish(&contents, &stepping, size);
            return Ok(Outcome::Measured(contents, sample, rhythm));
        }
        if let Some(delivery) = self.delivery {
            let contents = delivery.deliver(trace, entry, |copied| self.judge(copied.map_err(explain)?))?;
            return Ok(Outcome::Delivered(delivery.path.display().to_string(), contents));
        }
        store.check_room(size)?;
        let incoming = store.receive(trace, entry.rank).map_err(explain)?;
        let contents = self.judge(incoming.contents.clone())?;
        let stored = store.keep(&incoming, self.address)?;
        metrics.stored_bytes.inc_by(stored.size);
        Ok(Outcome::Stored(stored, Some(contents)))
    }

    /// Refuses a well-formed trace that is another's, or is empty.
    fn judge(&self, contents: Contents) -> Result<Contents, Setback> {
        if contents.trace_id.as_ref().is_some_and(|id| *id != self.process.entry.trace_id) {
            return Err(Reason::TraceInvalid.because("The file holds the trace of another request").into());
        }
        match (contents.events, self.note_start(&contents), self.window) {
            (1.., ..) => Ok(contents),
            (_, Some(late), _) => Err(began_late(late)),
            (_, _, Window::Timed { duration, .. }) => Err(Reason::NothingRecorded
                .because(format!(
                    "The process ran no PyTorch operator during the {} of the trace",
                    spoken(duration)
                ))
                .into()),
            _ => Err(Reason::NothingRecorded
                .because("The process ran no PyTorch operator during the trace")
                .into()),
        }
    }

    /// Notes that the profiler has run, and how long it took to attach. Gives how late it began, if it did.
    fn note_start(&self, contents: &Contents) -> Option<Duration> {
        let late = lateness(self.window, contents).map(|late| late.min(MAX_WARMUP));
        let attach = match (self.window, late) {
            // libkineto begins up to a tick before the warm-up. An empty trace was late by its length too.
            (Window::Timed { warmup, duration, .. }, Some(late)) if self.process.will_attach => {
                warmup + TICK + late + if contents.started.is_none() { duration } else { Duration::ZERO }
            }
            _ => Duration::ZERO,
        };
        self.tools.learned.note_trace(self.process.id(), Timestamp::now(), attach);
        late
    }

    fn explain(&self, error: VerifyError) -> Failure {
        match error {
            VerifyError::CutOff if self.has_exited => exited(),
            VerifyError::CutOff => check_folder(self.folder)
                .err()
                .unwrap_or_else(|| Reason::TraceCutOff.because("The trace file ends before the trace does")),
            VerifyError::Write(error) => self.tools.store.failure(&error),
            error => Reason::TraceInvalid.because(format!("The trace failed verification: {error}")),
        }
    }
}

fn began_late(late: Duration) -> Setback {
    Setback::passing(Reason::RequestDropped.with_remedy(
        format!(
            "The profiler was not ready until {} too late, as when CUPTI takes long to attach",
            spoken(late)
        ),
        "Apply a new request, with a longer warmup.",
    ))
}

impl Outcome {
    /// Writes the outcome into the entry of the process with this index.
    pub fn apply(self, tools: &Tools, progress: &mut Progress, index: usize) {
        let process = &mut progress.processes[index];
        let (stored, contents) = match self {
            Self::Failed(Setback { failure, is_retryable }) => {
                return process
                    .fail(Setback { failure, is_retryable: is_retryable && progress.abandoned.is_none() });
            }
            Self::Stored(stored, contents) => (Some(stored), contents),
            Self::Measured(contents, sample, rhythm) => {
                process.candidate.samples.add(sample, rhythm);
                let Cost { memory, file } = Price::of(&process.candidate, progress.order.record).per_second;
                let (request, pid) = (&progress.order.request.name, process.id().pid);
                tracing::info!(request, %pid, memory_per_second = memory, file_per_second = file, ?sample, "sample");
                (None, Some(contents))
            }
            Self::Delivered(path, contents) => {
                process.entry.path = path;
                (None, Some(contents))
            }
        };
        let entry = &mut process.entry;
        (entry.state, entry.reason, entry.message) = (TraceState::Stored, None, String::new());
        entry.rank = entry.rank.or(contents.as_ref().and_then(|contents| contents.rank));
        if let Some(stored) = stored {
            progress.note_stored(tools, index, stored);
        }
        let (Some(contents), process) = (contents, &mut progress.processes[index]) else { return };
        process.recorded =
            contents.started.and_then(|start| Timestamp::try_from(start).ok()).zip(contents.recorded);
        // The trace stays listed until another attempt has done better.
        // An operator of release 1 would take the flag to mean that nothing was recorded.
        process.entry.retryable = process.will_attach
            && (progress.order.is_planned || progress.destination.caller().is_some())
            && progress.abandoned.is_none()
            && lateness(progress.order.window, &contents).is_some();
        for warning in warnings(&contents, progress.order.window, process.holds_gpu) {
            progress.warn(warning.to_owned());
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
            recorded + Duration::from_millis(50) < duration * 4 / 5
        }
        _ => false,
    };
    let warnings = [
        (
            holds_gpu && contents.gpu_events == 0,
            "A process has a GPU open, but its trace has no GPU events. It did not use the GPU meanwhile, or one \
             kernel outlasted the trace, as in a hang, or CUPTI could not record: KINETO_LOG_LEVEL=0 makes it log why.",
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
