//! A run's step and state, in the words that `runs`, `top` and the dashboard share.

use gputrace_api::progress::{Capture, Progress, ProgressState};
use gputrace_protocol::pace::spoken_step;

use crate::output::age;

pub fn step(micros: i64) -> String {
    spoken_step(std::time::Duration::from_micros(micros.unsigned_abs()).as_secs_f64())
}

/// As in `Stalled for 3m`.
pub fn state(progress: &Progress) -> String {
    match (progress.state, &progress.since) {
        (ProgressState::Unknown | ProgressState::Ended, _) | (_, None) => progress.state.to_string(),
        (state, Some(since)) => format!("{state} for {}", age(Some(since.0))),
    }
}

/// As in `A step takes 412ms, and its baseline is 400ms.` It is empty if no step is known.
pub fn figures(progress: &Progress) -> String {
    let Some(micros) = progress.step_us else { return String::new() };
    let takes = if matches!(progress.state, ProgressState::Moving | ProgressState::Slow) {
        "takes"
    } else {
        "last took"
    };
    let baseline = progress.baseline_us.map(|baseline| format!(", and its baseline is {}", step(baseline)));
    format!("A step {takes} {}{}.", step(micros), baseline.unwrap_or_default())
}

/// The state, the figures and the message.
pub fn sentences(progress: &Progress) -> String {
    let parts = [state(progress) + ".", figures(progress), progress.message.clone()];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
}

/// What a capture found, and how it compares with the one before.
pub fn outcome(capture: &Capture) -> String {
    match &capture.comparison {
        _ if !capture.is_settled() => "Its request has not finished.".to_owned(),
        Some(comparison) if comparison.regression => format!("Regression: {}", comparison.message),
        Some(comparison) => format!("{} {}", capture.verdict, comparison.message),
        None => capture.verdict.clone(),
    }
}
