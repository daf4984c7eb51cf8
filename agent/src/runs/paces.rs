//! What is known of the workers' steps: the latest of each worker, and each pod's history.

use std::collections::HashMap;
use std::time::Duration;

use gputrace_inspect::read::{Answer, NoHeartbeat};
use gputrace_inspect::steps::Step;
use gputrace_protocol::pace::{NoStep, Pace, Pause, StepHistory, StepPoint};
use gputrace_protocol::{ProcessRef, Roster};
use parking_lot::Mutex;

use crate::runs::history::PodHistory;

#[derive(Default)]
pub struct Paces {
    steps: Mutex<HashMap<ProcessRef, Step>>,
    /// By the pod's uid, each with the count of steps at its last point.
    histories: Mutex<HashMap<String, (PodHistory, u64)>>,
}

impl Paces {
    /// Takes the latest round: each worker's step, and each pod's pace by its uid.
    pub fn note(&self, steps: HashMap<ProcessRef, Step>, pods: &[(&String, Pace)], time: i64) {
        *self.steps.lock() = steps;
        let mut histories = self.histories.lock();
        histories.retain(|uid, _| pods.iter().any(|(listed, _)| *listed == uid));
        for (uid, pace) in pods {
            let Some(step_seconds) = pace.step_seconds else { continue };
            let (history, steps) = histories.entry((*uid).clone()).or_default();
            if std::mem::replace(steps, pace.steps) != pace.steps {
                history.add(StepPoint { time, step_seconds });
            }
        }
    }

    pub fn step_seconds(&self, process: ProcessRef) -> Option<f64> {
        self.steps.lock().get(&process).filter(|step| step.is_certain).map(|step| step.seconds)
    }

    /// The same, or else an estimate from the first few steps.
    pub fn estimated_step(&self, process: ProcessRef) -> Option<Duration> {
        Duration::try_from_secs_f64(self.steps.lock().get(&process)?.seconds).ok()
    }

    /// The histories of one namespace's pods.
    pub fn histories(&self, namespace: &str, roster: &Roster) -> Vec<StepHistory> {
        let histories = self.histories.lock();
        let pods = roster.pods.iter().filter(|(_, pod)| pod.namespace == namespace);
        pods.filter_map(|(uid, pod)| Some(histories.get(uid)?.0.of_pod(&pod.name))).collect()
    }
}

/// Puts the answers for a pod's workers together. `unanswered` is the reason if there are none.
pub fn pace_of(answers: &[Answer], unanswered: NoStep) -> Pace {
    let beats = || answers.iter().flatten();
    let mut steps: Vec<_> = beats().filter_map(|beat| beat.step).filter(|step| step.is_certain).collect();
    steps.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    let step_seconds = steps.get(steps.len() / 2).map(|step| step.seconds);
    let why = |answer: &Answer| match answer {
        Ok(beat) if beat.step.is_some() => NoStep::TooFewSteps,
        Ok(_) => NoStep::NoGradients,
        Err(NoHeartbeat::NoCollectives) => NoStep::NoCollectives,
        Err(NoHeartbeat::RecorderOff) => NoStep::RecorderOff,
        Err(NoHeartbeat::RecorderNotFound) => NoStep::RecorderNotFound,
        Err(NoHeartbeat::UnknownLayout) => NoStep::UnknownLayout,
        Err(NoHeartbeat::Unreadable) => NoStep::Unreadable,
    };
    let longest_pause =
        beats().filter_map(|beat| beat.longest_pause).max_by(|a, b| a.seconds.total_cmp(&b.seconds));
    Pace {
        step_seconds,
        no_step: step_seconds.is_none().then(|| answers.iter().map(why).min().unwrap_or(unanswered)),
        steps: steps.iter().map(|step| step.count).max().unwrap_or(0),
        phase: steps.iter().map(|step| step.phase).max().unwrap_or(0),
        silent_seconds: beats().map(|beat| beat.silent_seconds).reduce(f64::min),
        longest_pause: longest_pause
            .map(|pause| Pause { seconds: pause.seconds, age_seconds: pause.age_seconds }),
        ..Pace::default()
    }
}
