//! What changed between two scheduled captures of a run.

use gputrace_analysis::Diff;
use gputrace_api::progress::{Capture, Comparison};
use gputrace_protocol::clip;
use gputrace_protocol::pace::spoken_step;

const MAX_MESSAGE_BYTES: usize = 500;

/// `traces` is the comparison of the two requests' traces, if both have some. Without a whole step in them, the
/// run's own step at the two times is compared.
#[expect(clippy::cast_possible_truncation, clippy::cast_precision_loss, reason = "percents and microseconds")]
pub fn compare(before: &Capture, after: &Capture, traces: Option<&Diff>) -> Comparison {
    let with = before.request.clone();
    if let Some((diff, step)) = traces.and_then(|diff| Some((diff, diff.step?))) {
        return Comparison {
            with,
            regression: step.percent > 0.0 && step.is_clear(),
            percent: Some(step.percent.round() as i64),
            message: clip(&diff.verdict, MAX_MESSAGE_BYTES),
        };
    }
    let Some((earlier, later)) = before.step_us.zip(after.step_us).filter(|&(earlier, _)| earlier > 0) else {
        let message = "They cannot be compared, since one of them shows no whole step.".to_owned();
        return Comparison { with, message, ..Comparison::default() };
    };
    let percent = ((later - earlier) as f64 * 100.0 / earlier as f64).round() as i64;
    let noise = before.noise_percent.max(after.noise_percent).unwrap_or(100);
    let [earlier, later] = [earlier, later].map(|micros| spoken_step(micros as f64 / 1e6));
    let change = match percent {
        _ if percent.abs() <= noise => format!("which is within the noise of {noise}%"),
        1.. => format!("which is {percent}% longer"),
        _ => format!("which is {}% shorter", -percent),
    };
    let message = format!("A step took {earlier} and now takes {later}, {change}.");
    Comparison { with, regression: percent > noise, percent: Some(percent), message }
}
