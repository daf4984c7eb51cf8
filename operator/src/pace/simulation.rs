//! A made-up run, as its agents would report it each second.

use std::time::Duration;

use gputrace_api::progress::Progress;
use gputrace_protocol::pace::{NoStep, Pause};
use jiff::Timestamp;

use super::history::History;
use super::progress::{Findings, update};
use super::reading::Reading;

/// What the run does in one second.
#[derive(Clone, Copy)]
pub enum Doing {
    Starting,
    Stepping(f64),
    Traced(f64),
    /// It issues collectives, and takes no step.
    Evaluating,
    Silent,
    /// It is silent, and the operator reads a report from before that.
    Misreported,
    /// It steps, and no agent reports.
    Unreachable,
}

#[derive(Default)]
pub struct Simulation {
    pub history: History,
    pub progress: Option<Progress>,
    pub now: Timestamp,
    agents: Reading,
    last_heard: Timestamp,
}

impl Simulation {
    pub fn second(&mut self, doing: Doing) {
        self.now += Duration::from_secs(1);
        let agents = &mut self.agents;
        let silent = agents.silent_seconds.unwrap_or(0.0);
        agents.is_traced = matches!(doing, Doing::Traced(_));
        agents.silent_seconds =
            Some(if matches!(doing, Doing::Silent | Doing::Misreported) { silent + 1.0 } else { 0.0 });
        if let Doing::Stepping(seconds) | Doing::Traced(seconds) = doing {
            (agents.step_seconds, agents.steps) = (Some(seconds), agents.steps + 1);
            if agents.longest_pause.is_none_or(|pause| pause.seconds < silent) {
                agents.longest_pause = Some(Pause { seconds: silent, age_seconds: 0.0 });
            }
        }
        let reading = match doing {
            Doing::Starting => {
                *agents = Reading { no_step: Some(NoStep::NoGradients), ..Reading::default() };
                Reading { silent_seconds: Some(1000.0), ..*agents }
            }
            Doing::Misreported => Reading { silent_seconds: Some(0.0), no_step: None, ..*agents },
            Doing::Unreachable => Reading::default(),
            _ => Reading { no_step: None, ..*agents },
        };
        self.history.record(reading, self.now);
        if self.history.is_watched() {
            self.last_heard = self.now;
        }
        update(&mut self.progress, &self.history, Findings::default(), self.last_heard, self.now);
    }

    pub fn restart_operator(&mut self) {
        let (attempt, start) = (self.history.attempt, self.history.attempt_start());
        self.history = History::resume(self.progress.as_ref(), attempt, start, self.now);
        self.last_heard = self.now;
    }

    pub fn restart_attempt(&mut self) {
        self.history = History::resume(self.progress.as_ref(), self.history.attempt + 1, self.now, self.now);
    }
}
