//! A made-up run, as its agents would report it each second.

use std::time::Duration;

use gputrace_api::progress::Progress;
use gputrace_protocol::pace::{NoStep, Pace, Pause};
use jiff::Timestamp;

use super::history::History;
use super::progress::{Findings, update};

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
    pod: Pace,
    attempt_start: Timestamp,
}

impl Simulation {
    pub fn second(&mut self, doing: Doing) {
        self.now += Duration::from_secs(1);
        let pod = &mut self.pod;
        let silent = pod.silent_seconds.unwrap_or(0.0);
        pod.is_traced = matches!(doing, Doing::Traced(_));
        pod.silent_seconds =
            Some(if matches!(doing, Doing::Silent | Doing::Misreported) { silent + 1.0 } else { 0.0 });
        if let Doing::Stepping(seconds) | Doing::Traced(seconds) = doing {
            (pod.step_seconds, pod.steps) = (Some(seconds), pod.steps + 1);
            if pod.longest_pause.is_none_or(|pause| pause.seconds < silent) {
                pod.longest_pause = Some(Pause { seconds: silent, age_seconds: 0.0 });
            }
        }
        let report = match doing {
            Doing::Starting => {
                *pod = Pace { no_step: Some(NoStep::NoGradients), ..Pace::default() };
                Some(Pace { silent_seconds: Some(1000.0), ..pod.clone() })
            }
            Doing::Misreported => Some(Pace { silent_seconds: Some(0.0), no_step: None, ..pod.clone() }),
            Doing::Unreachable => None,
            _ => Some(Pace { no_step: None, ..pod.clone() }),
        };
        self.history.record(report.as_ref().as_slice(), self.attempt_start, self.now);
        update(&mut self.progress, &self.history, Findings::default(), self.now);
    }

    pub fn restart_operator(&mut self) {
        self.history = History::resume(self.progress.as_ref(), self.history.attempt, self.now);
    }

    pub fn restart_attempt(&mut self) {
        self.attempt_start = self.now;
        self.history = History::resume(self.progress.as_ref(), self.history.attempt + 1, self.now);
    }
}
