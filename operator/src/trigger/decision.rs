//! Whether a trigger fires for a run. It reads no clock and calls nobody.

use std::time::Duration;

use gputrace_api::progress::{Capture, Cause};
use gputrace_protocol::since;
use jiff::Timestamp;

use super::rule::Rule;
use crate::pace::{Findings, History};

/// A run that shows no steps counts as past its start-up after this long.
const LONGEST_START_UP: Duration = Duration::from_mins(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Nothing,
    Fire {
        cause: Cause,
        /// When the stall or the slowdown began.
        began: Option<Timestamp>,
    },
    /// It fires then, if the incident still lasts.
    CoolingDown {
        until: Timestamp,
    },
}

/// `captures` are all of the run's, with those that are over marked by [`close_incidents`].
pub fn decide(rule: &Rule, history: &History, captures: &[Capture], now: Timestamp) -> Decision {
    let last =
        |cause| captures.iter().rfind(|capture| capture.trigger == rule.name && capture.cause == cause);
    let stall = rule.stalled_for.and_then(|lasting| history.stall(lasting));
    let slowdown = rule.slower_by.and_then(|(percent, lasting)| history.slowdown(percent, lasting));
    let incident =
        stall.map(|began| (Cause::Stall, began)).or(slowdown.map(|began| (Cause::Slowdown, began)));
    let on_incident = incident.map_or(Decision::Nothing, |(cause, began)| match last(cause) {
        Some(last) if last.ongoing => Decision::Nothing,
        Some(last) if since(last.time.0, now) < rule.cooldown => {
            Decision::CoolingDown { until: last.time.0 + rule.cooldown }
        }
        _ => Decision::Fire { cause, began: Some(began) },
    });
    let is_scheduled = rule.every.is_some_and(|every| is_due(every, history, last(Cause::Schedule), now));
    match on_incident {
        Decision::Nothing | Decision::CoolingDown { .. } if is_scheduled => {
            Decision::Fire { cause: Cause::Schedule, began: None }
        }
        decision => decision,
    }
}

fn is_due(every: Duration, history: &History, last: Option<&Capture>, now: Timestamp) -> bool {
    let is_past_start_up = history.baseline_seconds().is_some()
        || history.step_seconds().is_none()
            && since(history.attempt_start(), now) >= every.min(LONGEST_START_UP);
    // A capture of a run that stands still could not be compared.
    let stands_still = history.reading().silent_seconds.zip(history.step_seconds());
    is_past_start_up
        && stands_still.is_none_or(|(silent, step)| silent < step * 2.0 + 2.0)
        && last.is_none_or(|last| last.is_settled() && since(last.time.0, now) >= every)
}

/// Marks the incidents that are over. `rule` gives the trigger with a name, if it still watches the run.
pub fn close_incidents<'a>(
    captures: &mut [Capture],
    history: &History,
    rule: impl Fn(&str) -> Option<&'a Rule>,
) {
    for capture in captures.iter_mut().filter(|capture| capture.ongoing) {
        let slower_by = rule(&capture.trigger).and_then(|rule| rule.slower_by);
        capture.ongoing = capture.attempt == history.attempt
            && match capture.cause {
                Cause::Stall => !history.has_moved_since(capture.time.0),
                Cause::Slowdown => slower_by.is_some_and(|(percent, _)| !history.has_recovered(percent)),
                Cause::Schedule => false,
            };
    }
}

/// The incidents that still last, for the run's own state.
pub fn findings(captures: &[Capture]) -> Findings {
    let began = |cause| {
        let ongoing = captures.iter().filter(|capture| capture.ongoing && capture.cause == cause);
        ongoing.filter_map(|capture| Some(capture.since.as_ref()?.0)).min()
    };
    Findings { stall: began(Cause::Stall), slowdown: began(Cause::Slowdown) }
}
