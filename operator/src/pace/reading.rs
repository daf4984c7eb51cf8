//! What the agents say of all of a run's pods at one moment.

use std::time::Duration;

use gputrace_analysis::statistics::median;
use gputrace_protocol::pace::{NoStep, Pace, Pause};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reading {
    pub step_seconds: Option<f64>,
    /// Why there is no step. Absent too when no agent has reported.
    pub no_step: Option<NoStep>,
    /// It changes with each step.
    pub steps: u64,
    /// Steps of different phases cannot be compared.
    pub phase: u32,
    /// The time since the last collective of any worker.
    pub silent_seconds: Option<f64>,
    pub longest_pause: Option<Pause>,
    pub is_traced: bool,
    /// Of the pod that is throttled most.
    pub throttled_share: Option<f64>,
}

impl Reading {
    /// Workers that outlive a restart are silent while the new ones start. Their steps are not this attempt's.
    pub fn of(pods: &[&Pace], attempt_age: Duration) -> Self {
        let left_over = Pace { no_step: Some(NoStep::TooFewSteps), ..Pace::default() };
        let is_left_over =
            |pod: &Pace| pod.silent_seconds.is_some_and(|silent| silent > attempt_age.as_secs_f64());
        let pods: Vec<_> = pods.iter().map(|&pod| if is_left_over(pod) { &left_over } else { pod }).collect();
        let step_seconds = median(pods.iter().filter_map(|pod| pod.step_seconds));
        let pauses = pods.iter().filter_map(|pod| pod.longest_pause);
        Self {
            step_seconds,
            no_step: pods.iter().filter_map(|pod| pod.no_step).min().filter(|_| step_seconds.is_none()),
            steps: pods.iter().map(|pod| pod.steps).max().unwrap_or(0),
            phase: pods.iter().map(|pod| pod.phase).max().unwrap_or(0),
            silent_seconds: pods.iter().filter_map(|pod| pod.silent_seconds).reduce(f64::min),
            longest_pause: pauses.max_by(|a, b| a.seconds.total_cmp(&b.seconds)),
            is_traced: pods.iter().any(|pod| pod.is_traced),
            throttled_share: pods.iter().filter_map(|pod| pod.throttled_share).reduce(f64::max),
        }
    }
}
