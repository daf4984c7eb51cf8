//! How long a process's profiler needs before it can record.
//!
//! libkineto attaches CUPTI at a process's first trace, which can take several seconds. With
//! `TEARDOWN_CUPTI=1` it detaches after each trace, and attaches again at the next.

use std::time::Duration;

use gputrace_protocol::since;
use jiff::Timestamp;

use crate::processes::learned::Facts;

/// libkineto's own default warm-up.
const USUAL_ATTACH_TIME: Duration = Duration::from_secs(5);
/// A trace that comes sooner after the last one may race with its teardown.
const DETACH_TIME: Duration = Duration::from_secs(3);

/// What decides whether a process's profiler is attached.
#[derive(Clone, Copy, Default)]
pub struct Profiler {
    pub uses_gpu: bool,
    /// `TEARDOWN_CUPTI=1` is set.
    pub tears_down: bool,
    /// It has libkineto's profiler thread, which an earlier agent's trace started.
    pub was_traced_by_earlier_agent: bool,
    pub learned: Facts,
}

impl Profiler {
    /// Whether its next trace begins with an attach, however quick.
    pub fn will_attach(&self) -> bool {
        self.tears_down || !(self.was_traced_by_earlier_agent || self.learned.last_traced.is_some())
    }

    /// The time to allow for that. A process with no GPU gets none until it has been late.
    pub fn attach_time(&self) -> Duration {
        let usual = if self.uses_gpu { USUAL_ATTACH_TIME } else { Duration::ZERO };
        if self.will_attach() { usual.max(self.learned.slowest_attach * 5 / 4) } else { Duration::ZERO }
    }

    pub fn is_resting(&self, now: Timestamp) -> bool {
        self.tears_down
            && self.uses_gpu
            && self.learned.last_traced.is_some_and(|end| since(end, now) < DETACH_TIME)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_profiler_that_is_not_attached_gets_time_to_attach() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let fresh = Profiler { uses_gpu: true, ..Profiler::default() };
        let learned =
            Facts { last_traced: Some(at(10)), slowest_attach: Duration::from_secs(8), ..Facts::default() };
        let (traced, on_cpu) = (Profiler { learned, ..fresh }, Profiler::default());
        let inherited = Profiler { was_traced_by_earlier_agent: true, ..fresh };
        let torn_down = Profiler { tears_down: true, ..traced };
        let seconds =
            [fresh, traced, on_cpu, inherited, torn_down].map(|profiler| profiler.attach_time().as_secs());
        assert_eq!(seconds, [5, 0, 0, 0, 10]);
        assert!(torn_down.is_resting(at(12)) && !torn_down.is_resting(at(13)) && !traced.is_resting(at(12)));
    }
}
