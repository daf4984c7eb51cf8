//! Follows one process's collectives, and says at any moment how it is doing.

use std::collections::VecDeque;

use gputrace_analysis::statistics::median;
use serde::{Deserialize, Serialize};

use super::collective::Collective;
use super::finder::{Finder, Kind};
use crate::history::seconds_between;

/// The step is the median of the steps that ended in this time, and of at least this many.
const RECENT_SECONDS: f64 = 10.0;
const RECENT_STEPS: usize = 5;
/// With fewer steps, or steps that took less time in all, the step is only an estimate.
const CERTAIN_STEPS: usize = 5;
const CERTAIN_SECONDS: f64 = 2.0;
/// For this long, a kind that has come once or twice keeps the step an estimate.
const SETTLING_SECONDS: f64 = 60.0;
/// How often the mark is chosen again, once the step is certain.
const CHOICE_INTERVAL_SECONDS: f64 = 10.0;
/// Shorter silences are not remembered as pauses.
const SHORTEST_PAUSE_SECONDS: f64 = 1.0;
const PAUSE_MEMORY_SECONDS: f64 = 24.0 * 3600.0;
const MAX_PAUSES: usize = 64;

/// How a process is doing at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Heartbeat {
    /// The time since its last collective.
    pub silent_seconds: f64,
    /// Absent until a reduction recurs.
    pub step: Option<Step>,
    /// The longest silence that has ended within the last day, since its first steps.
    pub longest_pause: Option<Pause>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// The median of the latest steps.
    pub seconds: f64,
    /// The steps that were seen. It grows with each, and is not the job's own number.
    pub count: u64,
    /// False for an estimate from the first few steps.
    pub is_certain: bool,
    /// How often another sort of call has taken over as the mark, as when training begins after an evaluation.
    /// Steps from before that cannot be compared with later ones.
    pub phase: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pause {
    pub seconds: f64,
    /// The time since its end.
    pub age_seconds: f64,
}

#[derive(Default)]
pub struct Tracker {
    finder: Finder,
    mark: Option<Kind>,
    chosen_us: i64,
    phase: u32,
    step: Option<Step>,
    last_step_us: i64,
    first_call_us: Option<i64>,
    last_call_us: Option<i64>,
    /// The start and the end of each silence that no later one has outlasted, the oldest and longest first.
    pauses: VecDeque<(i64, i64)>,
    /// Start-up has silences of its own, which end here.
    loop_began_us: Option<i64>,
}

impl Tracker {
    /// Takes the calls that are new, oldest first. `follow_a_loss` says that some before them are missing.
    pub fn add(&mut self, calls: &[Collective], follow_a_loss: bool) {
        let Some(newest) = calls.last().map(|call| call.issued_us) else { return };
        if follow_a_loss {
            self.finder.note_loss();
            self.last_call_us = None;
        }
        for call in calls {
            self.finder.add(call);
            self.first_call_us.get_or_insert(call.issued_us);
            if let Some(earlier) = self.last_call_us.replace(call.issued_us) {
                self.note_silence(earlier, call.issued_us);
            }
        }
        let is_certain = self.step.is_some_and(|step| step.is_certain);
        if !is_certain || seconds_between(self.chosen_us, newest).abs() >= CHOICE_INTERVAL_SECONDS {
            let mark = self.finder.choose_mark().or(self.mark);
            if is_certain && mark.zip(self.mark).is_some_and(|(new, old)| !new.is_related_to(old)) {
                (self.phase, self.step, self.loop_began_us) = (self.phase.saturating_add(1), None, None);
            }
            (self.mark, self.chosen_us) = (mark, newest);
        }
        self.step = self.measure(newest).or(self.step);
    }

    fn note_silence(&mut self, start: i64, end: i64) {
        let seconds = seconds_between(start, end);
        if seconds >= SHORTEST_PAUSE_SECONDS {
            self.pauses.retain(|&(start, end)| seconds_between(start, end) > seconds);
            self.pauses.truncate(MAX_PAUSES - 1);
            self.pauses.push_back((start, end));
        }
    }

    fn measure(&mut self, newest: i64) -> Option<Step> {
        let mark = self.mark?;
        let steps = self.finder.steps(mark);
        let (&(_, last_end), &(first_start, _)) = (steps.first()?, steps.last()?);
        let recent = steps.iter().enumerate().take_while(|&(index, &(_, end))| {
            index < RECENT_STEPS || seconds_between(end, last_end) < RECENT_SECONDS
        });
        let seconds = median(recent.map(|(_, &(start, end))| seconds_between(start, end)))?;
        let new = steps.iter().take_while(|&&(_, end)| end > self.last_step_us).count() as u64;
        let earlier = self.step.unwrap_or_default();
        let age = seconds_between(self.first_call_us?, newest);
        let is_certain = earlier.is_certain
            || steps.len() >= CERTAIN_STEPS
                && age >= CERTAIN_SECONDS
                && (age >= SETTLING_SECONDS || !self.finder.may_have_a_rarer_mark(mark));
        self.last_step_us = last_end;
        self.loop_began_us = self.loop_began_us.or(is_certain.then_some(first_start));
        (seconds > 0.0).then_some(Step { seconds, count: earlier.count + new, is_certain, phase: self.phase })
    }

    /// None before the first call.
    pub fn heartbeat(&self, now_us: i64) -> Option<Heartbeat> {
        let pause = |&(start, end): &(i64, i64)| {
            let age_seconds = seconds_between(end, now_us).max(0.0);
            (start >= self.loop_began_us? && age_seconds < PAUSE_MEMORY_SECONDS)
                .then(|| Pause { seconds: seconds_between(start, end), age_seconds })
        };
        Some(Heartbeat {
            silent_seconds: seconds_between(self.last_call_us?, now_us).max(0.0),
            step: self.step,
            longest_pause: self.pauses.iter().find_map(pause),
        })
    }
}
