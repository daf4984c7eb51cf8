//! From a run's history to `status.progress`, which changes with the state and not with each sample.

use std::time::Duration;

use gputrace_api::progress::{Progress, ProgressChange, ProgressState as State};
use gputrace_protocol::pace::{NoStep, spoken_step};
use gputrace_protocol::since;
use jiff::Timestamp;

use super::history::{History, micros, whole_seconds};

const STALLED_AFTER: Duration = Duration::from_secs(15);
const SLOW_PERCENT: u32 = 20;
const SLOW_AFTER: Duration = Duration::from_secs(30);
/// A state outlasts a silence of the agents this long, as at a restart of theirs or of the operator.
const GRACE: Duration = Duration::from_secs(30);
/// The figures are written again when they are this many percent off, and at least this old.
const REFRESHES: [(i64, Duration); 2] = [(2, Duration::from_mins(1)), (10, Duration::from_secs(15))];
/// The first figures rest on a few steps, so they are corrected sooner.
const EARLY_REFRESH: (i64, Duration) = (2, Duration::from_secs(5));
const MAX_CHANGES: usize = 20;
const NO_AGENT: &str =
    "No agent reports its steps. Its agents cannot be reached, or are of an earlier release.";

/// When the stall and the slowdown began that a trigger has fired for, and that still last. A trigger can be
/// stricter than the status would be.
#[derive(Clone, Copy, Default)]
pub struct Findings {
    pub stall: Option<Timestamp>,
    pub slowdown: Option<Timestamp>,
}

pub fn update(progress: &mut Option<Progress>, history: &History, findings: Findings, now: Timestamp) {
    let current = progress.as_ref().filter(|progress| progress.attempt == history.attempt);
    let is_cut_off = history.reading().no_step.is_none() && !history.is_watched();
    let keeps_state = current.is_some_and(|current| current.state != State::Unknown) || is_cut_off;
    if keeps_state && !history.is_watched() && history.unwatched_for() < GRACE {
        return;
    }
    let (state, began) = judge(current, history, findings, now);
    let is_new = current.is_none_or(|current| current.state != state);
    let progress = progress.get_or_insert_default();
    if is_new || is_outdated(progress, history, now) {
        progress.step = history.step_seconds().map(spoken_step).unwrap_or_default();
        progress.step_us = history.step_seconds().map(micros);
        progress.baseline_us = history.baseline_seconds().map(micros);
        (progress.update_time, progress.attempt) = (Some(whole_seconds(now)), history.attempt);
    }
    if is_new {
        change(progress, state, began);
    }
    progress.longest_pause = history.longest_pause().cloned();
    progress.message = match (state, progress.step_us.zip(progress.baseline_us)) {
        (State::Unknown, _) => history.reading().no_step.map_or(NO_AGENT, NoStep::message).to_owned(),
        (State::Stalled, _) => {
            "No worker issues collectives. `kubectl gputrace why` says where it stands.".into()
        }
        (State::Slow, Some((step, baseline))) => {
            format!("The run is {}% slower than usual.", (step - baseline).max(0) * 100 / baseline.max(1))
        }
        _ => String::new(),
    };
}

/// Notes that the run has ended. Its last figures stay.
pub fn end(progress: &mut Option<Progress>, now: Timestamp) {
    if let Some(progress) = progress.as_mut().filter(|progress| progress.state != State::Ended) {
        progress.message.clear();
        change(progress, State::Ended, now);
    }
}

fn judge(
    current: Option<&Progress>,
    history: &History,
    findings: Findings,
    now: Timestamp,
) -> (State, Timestamp) {
    if !history.is_watched() {
        return (State::Unknown, now);
    }
    if let Some(began) = findings.stall.or(history.stall(STALLED_AFTER)) {
        return (State::Stalled, began);
    }
    // A stall in between does not end a slowdown.
    let before_stall = |current: &Progress| {
        current.changes.iter().rev().map(|change| change.state).find(|&state| state != State::Stalled)
    };
    let is_still_slow =
        current.and_then(before_stall) == Some(State::Slow) && !history.has_recovered(SLOW_PERCENT);
    let slowdown = findings.slowdown.or(history.slowdown(SLOW_PERCENT, SLOW_AFTER));
    slowdown.or(is_still_slow.then_some(now)).map_or((State::Moving, now), |began| (State::Slow, began))
}

fn change(progress: &mut Progress, state: State, began: Timestamp) {
    let time = progress.changes.last().map(|last| last.time.clone()).max(Some(whole_seconds(began)));
    (progress.state, progress.since) = (state, time.clone());
    progress.changes.extend(time.map(|time| ProgressChange { time, state, step_us: progress.step_us }));
    progress.changes.drain(..progress.changes.len().saturating_sub(MAX_CHANGES));
}

fn is_outdated(progress: &Progress, history: &History, now: Timestamp) -> bool {
    let age = progress.update_time.as_ref().map_or(Duration::MAX, |time| since(time.0, now));
    let figures =
        [(progress.step_us, history.step_seconds()), (progress.baseline_us, history.baseline_seconds())];
    let refreshes = REFRESHES.into_iter().chain(history.is_young().then_some(EARLY_REFRESH));
    figures.into_iter().any(|(shown, seconds)| match (shown, seconds.map(micros)) {
        (Some(shown), Some(actual)) => refreshes.clone().any(|(percent, least_age)| {
            age >= least_age && shown.abs_diff(actual).saturating_mul(100) > (actual * percent).unsigned_abs()
        }),
        (shown, actual) => shown.is_some() != actual.is_some(),
    })
}
