//! From a caller's config to what is ordered next.

use std::time::Duration;

use gputrace_kineto::{Options, Settings};
use gputrace_protocol::plan::{self, Extent, Length, Plan, Wish};
use gputrace_protocol::{Candidate, RecordOptions};
use jiff::Timestamp;

/// The start that a caller chose for a trace by duration.
pub fn chosen_start(settings: &Settings) -> Option<Timestamp> {
    let millis = settings.start.filter(|_| settings.iterations.is_none())?;
    Some(Timestamp::from_millisecond(millis.cast_signed()).unwrap_or_default())
}

/// What the caller wants recorded, so that samples and prices match the trace.
pub fn record(settings: &Settings) -> RecordOptions {
    let Options { shapes, stacks, memory, flops, modules } = settings.options;
    RecordOptions { shapes, stacks, memory, flops, modules }
}

/// A caller's iterations are calls of an optimizer, as with dynolog. They and a chosen start get no samples.
pub fn plan(settings: &Settings, ignore_headroom: bool, attempt: i32, processes: &mut [Candidate]) -> Plan {
    if let Some(count) = settings.iterations {
        if processes.iter().any(|process| process.is_resting) {
            return Plan::Wait;
        }
        let extent = Extent::Calls { count, align: settings.align.unwrap_or(1).max(1) };
        return Plan::Trace { extent, warning: None };
    }
    let default = plan::default_duration(&*processes);
    let wish = Wish {
        length: settings.duration.map_or(Length::AtMost(default), Length::Exactly),
        warmup: settings.warmup,
        record: record(settings),
        // With a chosen start, the agent's own check of the order holds it against the worst case.
        ignore_headroom: ignore_headroom || chosen_start(settings).is_some(),
        is_one_job: false,
        attempt,
        time_left: Duration::MAX,
    };
    plan::plan(&wish, processes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_kind_of_trace_is_ordered_while_a_profiler_detaches() {
        for config in ["", "ACTIVITIES_ITERATIONS=3", "PROFILE_START_TIME=1800000000000"] {
            let settings = Settings::default().and(config).unwrap();
            let next = |is_resting| {
                plan(
                    &settings,
                    false,
                    1,
                    &mut [Candidate::default(), Candidate { is_resting, ..Candidate::default() }],
                )
            };
            assert_eq!(next(true), Plan::Wait, "{config}");
            assert!(matches!(next(false), Plan::Trace { .. }), "{config}");
        }
    }
}
