//! Turns an order's window into the one that a process's libkineto gets.

use std::time::Duration;

use gputrace_analysis::Contents;
use gputrace_kineto as kineto;
use gputrace_protocol::{Candidate, Order, Purpose, Window, since};
use jiff::Timestamp;

/// libkineto reads its numbers as 32-bit integers, and adds them to a step's number.
const MAX_CALLS: u32 = 100_000_000;
/// A start that is later than this, and than a twentieth of the trace, spoils it.
const TOLERATED_DELAY: Duration = Duration::from_millis(100);

/// `handover` is when the process is expected to get the config.
pub fn for_libkineto(order: &Order, process: &Candidate, handover: Timestamp) -> kineto::Window {
    match (order.window, order.whole_steps_after.zip(process.samples.rhythm)) {
        (Window::Timed { start, warmup, duration }, _) => kineto::Window::Timed {
            start: start.into(),
            warmup_secs: warmup.as_secs().try_into().unwrap_or(u32::MAX),
            duration,
        },
        // CUPTI records no kernel that was launched before the warm-up, and a GPU runs behind its host.
        (Window::Steps { count, align }, None) if process.uses_gpu && order.purpose != Purpose::Pacing => {
            kineto::Window::StepsAfterWarmup { count, align, warmup: 1 }
        }
        (Window::Steps { count, align }, None) => kineto::Window::Steps { count, align },
        (Window::Steps { count, align }, Some((after, rhythm))) => {
            let calls = |steps: u32| steps.saturating_mul(rhythm.calls_per_step).min(MAX_CALLS);
            kineto::Window::StepsAfterWarmup {
                // A step is measured from one call to the same call of the next.
                count: calls(count) + 1,
                align: calls(align),
                // A rank that gets its config early skips the steps until the last one has it.
                warmup: calls(rhythm.steps_between(handover, after)),
            }
        }
    }
}

/// How late a trace by duration began, if that spoils it.
pub fn lateness(window: Window, contents: &Contents) -> Option<Duration> {
    let Window::Timed { start, duration, .. } = window else { return None };
    let late = match contents.started {
        Some(started) => since(start, started.try_into().ok()?),
        // An empty trace tells only its end, which is on time unless it began even later.
        None => since(start + duration, contents.ended?.try_into().ok()?),
    };
    (late > TOLERATED_DELAY.max(duration / 20)).then_some(late)
}

#[cfg(test)]
mod tests {
    use gputrace_protocol::{Rhythm, Samples};

    use super::*;
    use crate::capture::progress::{FIRST_RELEASE, Progress};

    fn at(millis: i64) -> Timestamp {
        Timestamp::from_millisecond(millis).unwrap()
    }

    #[test]
    fn ranks_that_poll_at_different_times_aim_at_the_same_call() {
        let order = serde_json::from_str::<Progress>(FIRST_RELEASE).unwrap().order;
        let order = Order {
            window: Window::Steps { count: 6, align: 10 },
            whole_steps_after: Some(at(3000)),
            ..order
        };
        let rhythm = Rhythm { step: Duration::from_millis(700), calls_per_step: 2, step_end: at(100) };
        let window = |warmup| kineto::Window::StepsAfterWarmup { count: 13, align: 20, warmup };
        let samples = Samples { rhythm: Some(rhythm), ..Samples::default() };
        let process = Candidate { samples, ..Candidate::default() };
        let windows = [2100, 2300, 2950, 4000].map(|poll| for_libkineto(&order, &process, at(poll)));
        assert_eq!(windows, [4, 2, 0, 0].map(window));
    }

    #[test]
    fn a_trace_by_calls_warms_up_only_on_a_gpu() {
        let order = serde_json::from_str::<Progress>(FIRST_RELEASE).unwrap().order;
        let window = |uses_gpu, purpose| {
            let order = Order { window: Window::Steps { count: 6, align: 10 }, purpose, ..order.clone() };
            for_libkineto(&order, &Candidate { uses_gpu, ..Candidate::default() }, at(0))
        };
        let at_once = kineto::Window::Steps { count: 6, align: 10 };
        assert_eq!([window(false, Purpose::BatchedTrace), window(true, Purpose::Pacing)], [at_once; 2]);
        assert_eq!(
            window(true, Purpose::BatchedTrace),
            kineto::Window::StepsAfterWarmup { count: 6, align: 10, warmup: 1 }
        );
    }

    #[test]
    fn a_late_start_shows_also_in_an_empty_trace() {
        let window =
            Window::Timed { start: at(1000), warmup: Duration::ZERO, duration: Duration::from_millis(500) };
        let late = |started: Option<i64>, ended: Option<i64>| {
            let time = |millis| at(millis).into();
            let contents =
                Contents { started: started.map(time), ended: ended.map(time), ..Contents::default() };
            lateness(window, &contents).map(|late| late.as_millis())
        };
        assert_eq!([late(Some(1050), Some(1500)), late(Some(1300), Some(1500))], [None, Some(300)]);
        assert_eq!(
            [late(None, Some(1501)), late(None, Some(4100)), late(None, None)],
            [None, Some(2600), None]
        );
    }
}
