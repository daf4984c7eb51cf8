//! Ends a request's traces, as far as libkineto lets us.

use gputrace_protocol::{Failure, Reason, TraceState, Window, WithdrawalCause};
use jiff::Timestamp;

use crate::capture::progress::{Setback, ended};
use crate::capture::state::Capture;
use crate::capture::tools::Tools;

/// Takes back the configs that no process has yet. The other processes are settled, but stay watched.
pub fn abandon(tools: &Tools, capture: &Capture, cause: WithdrawalCause) {
    capture.update(|progress| {
        // The first cause stays, but a later one can still ask for the traces to go.
        let cause = if cause == WithdrawalCause::Erased { cause } else { progress.abandoned.unwrap_or(cause) };
        progress.abandoned = Some(cause);
        let is_by_steps = matches!(progress.order.window, Window::Steps { .. });
        for process in progress.processes.iter_mut().filter(|process| process.entry.is_open()) {
            let id = process.id();
            if process.handed.is_none() && tools.registry.take_back(id) {
                process.fail(Setback::lasting(ended(cause, "before the process got it")));
            } else {
                let waits_for_steps = is_by_steps && process.entry.state == TraceState::Waiting;
                let Failure { reason, message } = if cause == WithdrawalCause::TimedOut && waits_for_steps {
                    took_no_step()
                } else {
                    ended(
                        cause,
                        "but libkineto cannot be stopped: the process is still recording, and its trace is listed when it ends",
                    )
                };
                (process.entry.reason, process.entry.message) = (Some(reason), message);
                if is_by_steps {
                    let since = process.handed.filter(|_| waits_for_steps).unwrap_or_else(Timestamp::now);
                    tools.holds.mark_blocked(id, &progress.order.request, since);
                }
            }
            tools.registry.wake(id);
        }
    });
}

fn took_no_step() -> Failure {
    Reason::NoOptimizerSteps.with_remedy(
        "The process took no optimizer step until the timeout, and can take no other request until it does",
        "Use `duration` for a process that has stopped stepping, or a longer timeout for slow steps.",
    )
}
