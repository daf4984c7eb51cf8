//! What every stage decides from, and the transition that it gives.

use std::time::Duration;

use gputrace_api::{GpuTraceRequest, GpuTraceRequestSpec, GpuTraceRequestStatus as Status};
use gputrace_protocol::{RequestRef, WithdrawalCause, since};
use jiff::Timestamp;

use super::effect::Effect;
use super::stage::{Stage, State};
use crate::policy::{OnDelete, Policy};
use crate::request::status::set_conditions;

/// What stays the same during a step.
#[derive(Clone, Copy, Debug)]
pub struct Facts<'a> {
    /// The request as the step read it.
    pub request: &'a GpuTraceRequest,
    pub policy: &'a Policy,
    pub on_delete: OnDelete,
    pub namespace_uid: Option<&'a str>,
}

#[derive(Clone, Debug)]
pub struct Transition {
    pub state: State,
    pub effects: Vec<Effect>,
}

/// A request at one time. A stage changes its status, and turns it into a [`Transition`].
pub struct Moment<'a> {
    pub facts: Facts<'a>,
    pub status: Status,
    pub now: Timestamp,
}

impl<'a> Moment<'a> {
    pub fn spec(&self) -> &'a GpuTraceRequestSpec {
        &self.facts.request.spec
    }

    pub fn reference(&self) -> RequestRef {
        RequestRef::of(&self.facts.request.metadata)
    }

    /// Whether the API server had the request as finished when this step began.
    pub fn was_finished(&self) -> bool {
        self.facts.request.status.as_ref().is_some_and(|status| status.phase.is_finished())
    }

    /// When the request times out, or `None` while it is queued or its workload is suspended.
    pub fn deadline(&self) -> Option<Timestamp> {
        let start = self.status.start_time.as_ref()?.0;
        // A request that was queued again after `startAfter` has a start time that lies behind that wait.
        let includes_wait = self.status.ready_time.as_ref().is_some_and(|ready| ready.0 >= start);
        let wait = if includes_wait { self.spec().start_after() } else { Duration::ZERO };
        Some(start + self.spec().timeout() + wait)
    }

    /// Why the request must stop now, if it must.
    pub fn cause_to_stop(&self) -> Option<WithdrawalCause> {
        if self.spec().cancel {
            Some(WithdrawalCause::Cancelled)
        } else if self.facts.policy.paused {
            Some(WithdrawalCause::Paused)
        } else {
            self.deadline().filter(|&deadline| self.now >= deadline).map(|_| WithdrawalCause::TimedOut)
        }
    }

    pub fn go_to(mut self, stage: Stage, effects: Vec<Effect>) -> Transition {
        if effects.contains(&Effect::WriteStatus) && !self.was_finished() {
            set_conditions(&mut self.status, self.now);
        }
        Transition { state: State { stage, status: self.status }, effects }
    }

    /// Ends the step after `effects`: writes the status, and sleeps for `pause` or until the deadline.
    pub fn rest_in(self, stage: Stage, mut effects: Vec<Effect>, pause: Duration) -> Transition {
        let pause = self.deadline().map_or(pause, |deadline| pause.min(since(self.now, deadline)));
        effects.extend([Effect::WriteStatus, Effect::Sleep(Some(pause))]);
        self.go_to(stage, effects)
    }
}
