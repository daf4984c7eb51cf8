//! Measures what a sample costs its process.

use std::time::Duration;

use gputrace_analysis::{Contents, Stepping};
use gputrace_kineto::HostPid;
use gputrace_protocol::limits::MAX_WAIT;
use gputrace_protocol::{Rhythm, Sample, Window, since};
use jiff::Timestamp;

use crate::daemon::cadence::percent;
use crate::host::process;

#[derive(Clone, Copy)]
struct Reading {
    time: Timestamp,
    cpu_ticks: u64,
    /// How long its threads have waited for a core, in all.
    waited: Duration,
    /// Without the pages of files, which the kernel can take back.
    memory: u64,
}

impl Reading {
    fn of(pid: HostPid) -> Option<Self> {
        let (stat, status) = (process::stat(pid)?, process::status(pid)?);
        Some(Self {
            time: Timestamp::now(),
            cpu_ticks: stat.utime + stat.stime,
            waited: process::threads(pid).map(|thread| process::waiting_time(pid, &thread)).sum(),
            memory: status.rssanon? * 1024,
        })
    }
}

pub struct Meter {
    pid: HostPid,
    window: Window,
    first: Option<Reading>,
    /// At the end of the recording.
    last: Option<Reading>,
    peak_memory: u64,
}

impl Meter {
    pub fn new(pid: HostPid, window: Window) -> Self {
        Self { pid, window, first: None, last: None, peak_memory: 0 }
    }

    /// Takes a reading, and says when the next is due. Call it from when the trace's file exists.
    pub fn read(&mut self) -> Option<Timestamp> {
        let reading = Reading::of(self.pid)?;
        let (start, end) = match self.window {
            Window::Timed { start, duration, .. } => (start, Some(start + duration)),
            Window::Steps { .. } => (reading.time, None),
        };
        if reading.time < start {
            return Some(start);
        }
        self.first.get_or_insert(reading);
        self.peak_memory = self.peak_memory.max(reading.memory);
        if self.last.zip(end).is_none_or(|(last, end)| last.time < end) {
            self.last = Some(reading);
        }
        end.filter(|&end| reading.time < end)
    }

    /// The figures of the finished sample, and the rhythm that it shows.
    pub fn finish(
        &self,
        contents: &Contents,
        stepping: &Stepping,
        file_bytes: u64,
    ) -> (Sample, Option<Rhythm>) {
        let count = |number: usize| u32::try_from(number).unwrap_or(u32::MAX);
        let share = |time: fn(Reading, Reading) -> Duration| {
            let of =
                |(first, last): (Reading, Reading)| percent(time(first, last), since(first.time, last.time));
            self.first.zip(self.last).and_then(of).unwrap_or(0)
        };
        let sample = Sample {
            length: match self.window {
                Window::Timed { duration, .. } => duration,
                Window::Steps { .. } => contents.recorded.unwrap_or_default(),
            },
            is_by_calls: matches!(self.window, Window::Steps { .. }),
            file_bytes,
            memory_bytes: self.first.map_or(0, |first| self.peak_memory - first.memory),
            // Up to one tick may not have been counted yet.
            cpu_percent: share(|first, last| {
                process::from_ticks(last.cpu_ticks.saturating_sub(first.cpu_ticks) + 1)
            }),
            waiting_percent: share(|first, last| last.waited.saturating_sub(first.waited)),
            optimizer_calls: count(stepping.calls),
            has_backward_pass: stepping.has_backward_pass,
            graph_launches: count(stepping.graph_launches),
        };
        // The pod wrote these figures, and they go into sums of times.
        let is_plausible = |length: Duration| length <= MAX_WAIT;
        let rhythm = stepping.pattern.filter(|pattern| is_plausible(pattern.length)).and_then(|pattern| {
            let step_end = Timestamp::try_from(pattern.ended).ok()?;
            Some(Rhythm { step: pattern.length, calls_per_step: count(pattern.calls).max(1), step_end })
        });
        (Sample { length: sample.length.min(MAX_WAIT), ..sample }, rhythm)
    }
}
