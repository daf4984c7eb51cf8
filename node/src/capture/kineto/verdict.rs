//! Reads what has become of a trace from the little that libkineto shows.
//!
//! It never answers a config. All we see is its `.tmp` file, the rename, and whether each poll
//! says that the profiler is idle. The polls must be read before the files: an idle poll then
//! proves that a file that is not there will not come.

use std::time::Duration;

use gputrace_kineto::TICK;
use gputrace_protocol::Window;
use jiff::Timestamp;

use crate::daemon::registry::Polls;

/// The `.tmp` file comes before the profiler is set up, and until then the process polls as idle.
const SETUP_TIME: Duration = Duration::from_secs(3);
/// The same for a profiler that must attach CUPTI first.
const SETUP_TIME_WITH_ATTACH: Duration = Duration::from_secs(30);
/// How long a process may go without an optimizer step before we ask whether it has the config.
const FIRST_PROBE_DELAY: Duration = Duration::from_secs(3);
/// libkineto can drop a probe like any other start. Only this many without a file show that it holds our config.
const PROBES_FOR_PROOF: u8 = 2;
/// The script's own profiler can cancel a pending config unseen, so we ask again.
const PROBE_INTERVAL: Duration = Duration::from_secs(30);
/// How long a process that is ending may take after its last poll.
const EXIT_TIME: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FileState {
    #[default]
    Absent,
    /// The `.tmp` file.
    Open { since: Timestamp, empty: bool },
    /// Renamed.
    Complete,
}

/// An empty trace that was offered to learn whether the process still holds the config.
#[derive(Clone, Copy, Debug)]
pub struct Probe {
    /// Counted from 1.
    pub number: u8,
    pub start: Timestamp,
}

#[derive(Clone, Copy, Debug)]
pub struct Seen {
    pub window: Window,
    /// When to stop waiting for the poll that takes a trace by steps.
    pub poll_by: Timestamp,
    pub polls: Polls,
    pub file: FileState,
    pub probe_file: FileState,
    pub last_probe: Option<Probe>,
    pub exited: bool,
    /// The profiler attaches at this trace.
    pub will_attach: bool,
    /// Only a GPU can keep a profiler from attaching.
    pub holds_gpu: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// For an event, or until this time.
    Wait(Option<Timestamp>),
    /// Offer a config that the process takes only if it dropped ours.
    Probe,
    /// The file is as whole as it will get.
    Collect,
    Fail(Fault),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Gone,
    Exited,
    /// It ended after libkineto had made the file.
    ExitedWithProfilerOn,
    NoPollInTime,
    Busy,
    Dropped,
    /// It made its file and was to attach to a GPU, but never polled as busy.
    NeverAttached,
    NeverStepped,
    /// It held the config while it waited for a step, and then no longer did.
    LostWhileWaiting,
}

/// Decides what to do, from what has been seen by now.
pub fn next(seen: &Seen, now: Timestamp) -> Next {
    let after = |poll: Option<Timestamp>, time: Timestamp| poll.is_some_and(|poll| poll > time);
    let Polls { handed, last_idle, earlier_idle, last_busy } = seen.polls;
    let has_content = matches!(seen.file, FileState::Open { empty: false, .. });
    if seen.file == FileState::Complete || (seen.exited && has_content) {
        return Next::Collect;
    }
    if seen.exited {
        return Next::Fail(match (handed, seen.file) {
            (None, _) => Fault::Gone,
            (_, FileState::Open { .. }) => Fault::ExitedWithProfilerOn,
            _ => Fault::Exited,
        });
    }
    let Some(handed) = handed else {
        let limit = match seen.window {
            Window::Timed { start, warmup, .. } => start - warmup - TICK,
            Window::Steps { .. } => seen.poll_by,
        };
        return match last_busy {
            Some(_) => Next::Fail(Fault::Busy),
            None if now >= limit => Next::Fail(Fault::NoPollInTime),
            None => Next::Wait(Some(limit)),
        };
    };

    // Whether an idle poll shows that a profiler that made its file at `since` has stopped without a rename.
    let has_stopped = |idle: Option<Timestamp>, since: Timestamp, planned_end: Timestamp| {
        let setup = if seen.will_attach { SETUP_TIME_WITH_ATTACH } else { SETUP_TIME };
        let end = last_busy.filter(|&busy| busy > handed).unwrap_or(planned_end.max(since) + setup);
        after(idle, end)
    };
    match (seen.file, seen.window, seen.probe_file) {
        (FileState::Open { since, .. }, window, _) => {
            let planned_end = match window {
                Window::Timed { start, duration, .. } => start + duration,
                Window::Steps { .. } => since,
            };
            match (has_stopped(last_idle, since, planned_end), has_content) {
                (true, true) => Next::Collect,
                // A process that is ending polls one last time, as idle. So only a second poll proves a drop.
                (true, false) => match last_idle.map(|poll| poll + EXIT_TIME) {
                    Some(limit) if now < limit && !has_stopped(earlier_idle, since, planned_end) => {
                        Next::Wait(Some(limit))
                    }
                    _ if seen.will_attach && seen.holds_gpu && !after(last_busy, handed) => {
                        Next::Fail(Fault::NeverAttached)
                    }
                    _ => Next::Fail(Fault::Dropped),
                },
                (false, _) => Next::Wait(None),
            }
        }
        (_, Window::Timed { start, warmup, .. }, _) => {
            let too_late = start.max(start - warmup + TICK);
            match (after(last_busy, too_late), after(last_idle, too_late)) {
                (_, true) => Next::Fail(Fault::Dropped),
                (true, _) => Next::Fail(Fault::Busy),
                _ => Next::Wait(None),
            }
        }
        (_, _, FileState::Complete) => after_probe_ran(seen.last_probe),
        (_, _, FileState::Open { since, .. }) if has_stopped(last_idle, since, since) => {
            after_probe_ran(seen.last_probe)
        }
        (_, _, FileState::Open { .. }) => Next::Wait(None),
        _ if after(last_busy, handed) => Next::Fail(Fault::Busy),
        _ => {
            let due = match seen.last_probe {
                None => handed + FIRST_PROBE_DELAY,
                // A process that has not polled since has not had the chance to ignore it.
                Some(probe) if !after(last_idle, probe.start) => return Next::Wait(None),
                Some(probe) if probe.number < PROBES_FOR_PROOF => probe.start + TICK,
                Some(probe) => probe.start + PROBE_INTERVAL,
            };
            if now >= due { Next::Probe } else { Next::Wait(Some(due)) }
        }
    }
}

/// Tells why a process that ran a probe does not hold our config.
fn after_probe_ran(probe: Option<Probe>) -> Next {
    let held_it_before = probe.is_some_and(|probe| probe.number > PROBES_FOR_PROOF);
    Next::Fail(if held_it_before { Fault::LostWhileWaiting } else { Fault::NeverStepped })
}

#[cfg(test)]
mod tests {
    use super::FileState::{Absent, Complete, Open};
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// Warm-up from second 9, and recording from 10 to 12.
    fn timed() -> Seen {
        let window = Window::Timed { start: at(10), warmup: TICK, duration: TICK * 2 };
        let polls = Polls::default();
        Seen {
            window,
            poll_by: at(20),
            polls,
            file: Absent,
            probe_file: Absent,
            last_probe: None,
            exited: false,
            will_attach: false,
            holds_gpu: true,
        }
    }

    fn by_steps() -> Seen {
        Seen { window: Window::Steps { count: 3, align: 1 }, ..timed() }
    }

    /// Handed over at second 7.
    fn polled(seen: Seen, idle: i64, busy: Option<i64>) -> Seen {
        Seen {
            polls: Polls {
                handed: Some(at(7)),
                last_idle: Some(at(idle)),
                earlier_idle: Some(at(idle - 1)),
                last_busy: busy.map(at),
            },
            ..seen
        }
    }

    #[test]
    fn a_config_waits_only_as_long_as_the_process_could_still_use_it() {
        assert_eq!(next(&timed(), at(7)), Next::Wait(Some(at(8))));
        assert_eq!(next(&timed(), at(8)), Next::Fail(Fault::NoPollInTime));
        assert_eq!(next(&by_steps(), at(8)), Next::Wait(Some(at(20))));
        let busy = Seen { polls: Polls { last_busy: Some(at(6)), ..Polls::default() }, ..timed() };
        assert_eq!(next(&busy, at(6)), Next::Fail(Fault::Busy));
    }

    #[test]
    fn no_file_past_the_start_is_a_drop_once_a_poll_confirms_it() {
        assert_eq!(next(&polled(timed(), 9, None), at(99)), Next::Wait(None));
        assert_eq!(next(&polled(timed(), 11, None), at(11)), Next::Fail(Fault::Dropped));
        assert_eq!(next(&polled(timed(), 7, Some(11)), at(11)), Next::Fail(Fault::Busy));
    }

    #[test]
    fn an_empty_file_is_a_drop_once_the_profiler_is_idle_again() {
        let empty = Seen { file: Open { since: at(8), empty: true }, ..timed() };
        assert_eq!(next(&polled(empty, 7, Some(50)), at(50)), Next::Wait(None), "a long export");
        assert_eq!(next(&polled(empty, 13, None), at(13)), Next::Wait(None), "CUPTI may be starting");
        assert_eq!(next(&polled(empty, 17, None), at(17)), Next::Fail(Fault::Dropped));
        assert_eq!(next(&polled(empty, 12, Some(10)), at(12)), Next::Fail(Fault::Dropped));
    }

    #[test]
    fn a_profiler_that_attaches_may_poll_as_idle_for_half_a_minute() {
        for seen in [timed(), by_steps()] {
            let attaching = Seen { file: Open { since: at(8), empty: true }, will_attach: true, ..seen };
            assert_eq!(next(&polled(attaching, 37, None), at(37)), Next::Wait(None));
            assert_eq!(next(&polled(attaching, 44, None), at(44)), Next::Fail(Fault::NeverAttached));
            assert_eq!(next(&polled(attaching, 44, Some(10)), at(44)), Next::Fail(Fault::Dropped));
            let on_cpu = Seen { holds_gpu: false, ..attaching };
            assert_eq!(next(&polled(on_cpu, 44, None), at(44)), Next::Fail(Fault::Dropped));
        }
    }

    #[test]
    fn the_last_poll_of_a_process_that_is_ending_is_no_drop() {
        let ending = polled(Seen { file: Open { since: at(8), empty: true }, ..timed() }, 11, Some(10));
        assert_eq!(next(&ending, at(11)), Next::Wait(Some(at(31))));
        assert_eq!(next(&Seen { exited: true, ..ending }, at(12)), Next::Fail(Fault::ExitedWithProfilerOn));
        assert_eq!(next(&ending, at(31)), Next::Fail(Fault::Dropped), "it lives, and polls no more");
    }

    #[test]
    fn whatever_was_written_is_verified_before_the_trace_is_given_up() {
        let written = Seen { file: Open { since: at(8), empty: false }, ..timed() };
        assert_eq!(next(&polled(written, 14, Some(13)), at(14)), Next::Collect);
        assert_eq!(next(&Seen { exited: true, ..polled(written, 7, None) }, at(13)), Next::Collect);
        assert_eq!(next(&Seen { file: Complete, ..timed() }, at(13)), Next::Collect);
        assert_eq!(
            next(&Seen { exited: true, ..polled(timed(), 7, None) }, at(8)),
            Next::Fail(Fault::Exited)
        );
        assert_eq!(next(&Seen { exited: true, ..timed() }, at(6)), Next::Fail(Fault::Gone));
    }

    #[test]
    fn a_probe_tells_a_process_that_never_stepped_from_one_with_slow_steps() {
        let waiting = polled(by_steps(), 8, None);
        assert_eq!((next(&waiting, at(9)), next(&waiting, at(10))), (Next::Wait(Some(at(10))), Next::Probe));
        assert_eq!(next(&probed(2, 19), at(20)), Next::Wait(Some(at(42))));
        assert_eq!(next(&probed(2, 41), at(42)), Next::Probe);
        assert_eq!(next(&ran(1), at(20)), Next::Fail(Fault::NeverStepped));
    }

    /// The probe of this number was to start at second 12.
    fn probed(number: u8, idle: i64) -> Seen {
        Seen { last_probe: Some(Probe { number, start: at(12) }), ..polled(by_steps(), idle, None) }
    }

    fn ran(number: u8) -> Seen {
        Seen { probe_file: Complete, ..probed(number, 13) }
    }

    #[test]
    fn one_probe_without_a_file_proves_nothing_and_is_repeated_at_once() {
        assert_eq!(next(&probed(1, 9), at(99)), Next::Wait(None), "it has not polled since");
        assert_eq!(next(&probed(1, 13), at(13)), Next::Probe);
        assert_eq!(next(&ran(2), at(20)), Next::Fail(Fault::NeverStepped));
        assert_eq!(next(&ran(3), at(20)), Next::Fail(Fault::LostWhileWaiting));
    }
}
