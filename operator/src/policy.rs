//! What the administrator allows.

use std::time::Duration;

use gputrace_api::{GpuTraceRequestSpec, Length, Mode};
use gputrace_protocol::limits::{MAX_ITERATIONS, MAX_PROCESSES};
use gputrace_protocol::{Failure, Reason};
use kube::core::Duration as GoDuration;

/// What becomes of a request's traces when the request is deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnDelete {
    KeepTraces,
    EraseTraces,
}

#[derive(clap::Args, Clone, Debug)]
pub struct Policy {
    /// Refuse every request, and withdraw those that run. The agents go on answering polls.
    #[arg(long)]
    pub paused: bool,

    /// Refuse every request with the mode Inspect.
    #[arg(long)]
    pub no_inspection: bool,

    /// Take requests only from these namespaces. The default is all.
    #[arg(long, value_delimiter = ',')]
    pub namespaces: Vec<String>,

    /// The longest trace by duration.
    #[arg(long, default_value = "10m")]
    pub max_duration: GoDuration,

    /// The most steps in a trace by iterations.
    #[arg(long, default_value_t = MAX_ITERATIONS)]
    pub max_iterations: u32,

    /// The most processes in one request.
    #[arg(long, default_value_t = MAX_PROCESSES)]
    pub max_processes: usize,

    /// The most traces that run at once in a namespace, and as many inspections. The others wait, oldest first.
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..))]
    pub max_active_per_namespace: u16,

    /// What the bucket keeps, if there is one.
    #[arg(skip)]
    pub bucket_bytes: Option<u64>,
}

impl Policy {
    /// Refuses a request for its namespace or its length.
    pub fn check(&self, namespace: &str, spec: &GpuTraceRequestSpec) -> Result<(), Failure> {
        if self.paused {
            return Err(paused());
        }
        if !self.namespaces.is_empty() && !self.namespaces.iter().any(|allowed| allowed == namespace) {
            return Err(Reason::NamespaceNotAllowed
                .because(format!("Tracing is not allowed in the namespace {namespace}")));
        }
        if spec.mode == Mode::Inspect && self.no_inspection {
            return Err(Reason::InspectionDisabled.because("An administrator has turned inspection off"));
        }
        match spec.length() {
            // The default is cut to the limit.
            _ if spec.mode == Mode::Inspect && spec.duration.is_none() => Ok(()),
            Length::Time { duration, .. } if duration > Duration::from(self.max_duration) => {
                Err(Reason::OverLimit
                    .because(format!("The duration is above policy.maxDuration, {}", self.max_duration)))
            }
            Length::Steps(count) if count > self.max_iterations => Err(Reason::OverLimit
                .because(format!("The iterations are above policy.maxIterations, {}", self.max_iterations))),
            _ => Ok(()),
        }
    }

    /// Refuses a request for the number of its processes.
    pub fn check_count(&self, processes: usize) -> Result<(), Failure> {
        if processes > MAX_PROCESSES {
            Err(Reason::TooManyProcesses.because(format!(
                "The target has {processes} or more processes, and a request holds {MAX_PROCESSES}"
            )))
        } else if processes > self.max_processes {
            let cause = format!(
                "The target has {processes} processes, above policy.maxProcesses, {}",
                self.max_processes
            );
            Err(Reason::OverLimit.with_remedy(cause, "Choose some with target.ranks or target.processLimit."))
        } else {
            Ok(())
        }
    }
}

/// The failure of every request while tracing is paused.
pub fn paused() -> Failure {
    Reason::Paused.because("An administrator has paused all tracing")
}
