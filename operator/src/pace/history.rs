//! The recent steps of one attempt of a run, and the questions that triggers and the status ask of them.

use std::collections::VecDeque;
use std::time::Duration;

use gputrace_analysis::statistics::median;
use gputrace_api::progress::{KnownPause, Progress, ProgressState};
use gputrace_api::trigger::LONGEST_HOLD;
use gputrace_protocol::pace::Pace;
use gputrace_protocol::since;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::baseline::Baseline;
use super::reading::Reading;

const POINT_INTERVAL: Duration = Duration::from_millis(1900);
/// Enough for the longest time for which a trigger can ask a slowdown to last.
const MAX_POINTS: usize = 2000;
/// The run's step is the median of this time.
const RECENT: Duration = Duration::from_secs(30);
const NOISE_WINDOW: Duration = Duration::from_mins(5);
/// Steps of one job differ by this much from one hour to the next, however even they are within each.
const LEAST_NOISE_PERCENT: f64 = 5.0;
/// A slowdown shows in at least this many points, and so does its end.
const LEAST_POINTS: usize = 3;
/// An agent's step is the median of 10 s, so a trace shows in it for this long.
const TRACE_SHADOW: Duration = Duration::from_secs(10);
/// A silence is a stall only after this many steps, and this many times the longest known pause.
const STALL_STEPS: f64 = 3.0;
const STALL_PAUSES: f64 = 1.5;
/// NCCL ends a hung job after 10 minutes by default. So past this time, a long pause gets only the smaller margin.
const BEFORE_TIMEOUT_SECONDS: f64 = 480.0;
const STALL_LONG_PAUSES: f64 = 1.1;
/// No shorter pause bears on a stall, which takes 5 s at least.
const SHORTEST_PAUSE_SECONDS: f64 = 3.0;
/// An operator that was frozen first reads old reports as if they were new. So they must agree for this long.
const CONFIRMATION: Duration = Duration::from_secs(2);
const PAUSE_MEMORY: Duration = Duration::from_hours(24);

struct Point {
    time: Timestamp,
    step_seconds: f64,
    /// The time of training that it stands for. An evaluation or a checkpoint before it does not count.
    lasted: Duration,
}

#[derive(Default)]
pub struct History {
    pub attempt: i64,
    attempt_start: Timestamp,
    /// The newest first.
    points: VecDeque<Point>,
    baseline: Baseline,
    /// The latest step that is known, also from an earlier operator.
    last_step_seconds: Option<f64>,
    steps_at_last_point: u64,
    phase: Option<u32>,
    last_traced: Option<Timestamp>,
    /// It outlives the attempt, since the next one saves the same checkpoints.
    longest_pause: Option<KnownPause>,
    reading: Reading,
    read: Timestamp,
    /// When the run was last watched, or else when this history began.
    last_watched: Timestamp,
    /// When each of the latest readings was taken, and when by it the last collective was. The oldest first.
    last_calls: VecDeque<(Timestamp, Timestamp)>,
}

impl History {
    /// Begins an attempt's history with what the run's status says. That is all that a new leader has.
    pub fn resume(progress: Option<&Progress>, attempt: i64, now: Timestamp) -> Self {
        let own = progress.filter(|progress| progress.attempt == attempt);
        let slow_since =
            own.filter(|own| own.state == ProgressState::Slow).and_then(|own| own.since.as_ref());
        let inherit = |micros| Baseline::inherit(seconds(micros), slow_since.map_or(now, |time| time.0));
        Self {
            attempt,
            last_watched: now,
            baseline: own.and_then(|own| own.baseline_us).map(inherit).unwrap_or_default(),
            last_step_seconds: own.and_then(|own| own.step_us).map(seconds),
            longest_pause: progress.and_then(|progress| progress.longest_pause.clone()),
            ..Self::default()
        }
    }

    /// Takes what the agents have last said of the run's pods. The attempt's start moves back when an agent
    /// reports an older worker.
    pub fn record(&mut self, pods: &[&Pace], attempt_start: Timestamp, now: Timestamp) {
        let reading = Reading::of(pods, since(attempt_start, now));
        (self.reading, self.read, self.attempt_start) = (reading, now, attempt_start);
        self.last_calls.extend(reading.silent_seconds.map(|silent| (now, before(now, silent))));
        while self.last_calls.get(1).is_some_and(|&(read, _)| since(read, now) >= CONFIRMATION) {
            self.last_calls.pop_front();
        }
        self.note_pause(&reading, now);
        self.note_step(&reading, now);
        if self.is_watched() {
            self.last_watched = now;
        }
    }

    fn note_step(&mut self, reading: &Reading, now: Timestamp) {
        self.last_traced = if reading.is_traced { Some(now) } else { self.last_traced };
        let Some(step_seconds) = reading.step_seconds else { return };
        if self.phase.replace(reading.phase).is_some_and(|earlier| earlier < reading.phase) {
            (self.points, self.baseline) = Default::default();
        }
        let gap = self.points.front().map(|last| since(last.time, now));
        let is_slowed_by_us = self.last_traced.is_some_and(|traced| since(traced, now) < TRACE_SHADOW);
        if is_slowed_by_us && self.last_step_seconds.is_some()
            || reading.steps == self.steps_at_last_point
            || gap.is_some_and(|gap| gap < POINT_INTERVAL)
        {
            return;
        }
        let lasted = gap.unwrap_or_default().min(duration(step_seconds * 1.5) + POINT_INTERVAL * 2);
        self.points.push_front(Point { time: now, step_seconds, lasted });
        self.points.truncate(MAX_POINTS);
        let recent = median(self.latest(RECENT)).unwrap_or(step_seconds);
        (self.steps_at_last_point, self.last_step_seconds) = (reading.steps, Some(recent));
        self.baseline.add(step_seconds, recent, now);
    }

    fn note_pause(&mut self, reading: &Reading, now: Timestamp) {
        self.longest_pause.take_if(|known| since(known.end_time.0, now) > PAUSE_MEMORY);
        let Some(pause) = reading.longest_pause.filter(|pause| pause.seconds >= SHORTEST_PAUSE_SECONDS)
        else {
            return;
        };
        let seconds = i64::try_from(duration(pause.seconds.ceil()).as_secs()).unwrap_or(i64::MAX);
        if self.longest_pause.as_ref().is_none_or(|known| known.seconds < seconds) {
            let end_time = whole_seconds(before(now, pause.age_seconds));
            self.longest_pause = Some(KnownPause { seconds, end_time });
        }
    }

    /// The steps of the latest time of training, the newest first.
    fn latest(&self, time: Duration) -> impl Iterator<Item = f64> {
        let mut covered = Duration::ZERO;
        let points = self.points.iter().take_while(move |point| {
            let is_within = covered < time;
            covered += point.lasted;
            is_within
        });
        points.map(|point| point.step_seconds)
    }

    /// Whether the step still rests on less time than it is the median of.
    pub fn is_young(&self) -> bool {
        self.latest(RECENT).count() == self.points.len()
    }

    pub fn reading(&self) -> &Reading {
        &self.reading
    }

    pub fn step_seconds(&self) -> Option<f64> {
        self.last_step_seconds
    }

    pub fn baseline_seconds(&self) -> Option<f64> {
        self.baseline.seconds()
    }

    pub fn longest_pause(&self) -> Option<&KnownPause> {
        self.longest_pause.as_ref()
    }

    pub fn attempt_start(&self) -> Timestamp {
        self.attempt_start
    }

    /// Whether a stall or a slowdown would show now: the attempt has taken steps, and an agent reports.
    pub fn is_watched(&self) -> bool {
        self.last_step_seconds.is_some() && self.reading.silent_seconds.is_some()
    }

    pub fn unwatched_for(&self) -> Duration {
        since(self.last_watched, self.read)
    }

    /// By how much the step has lately varied, in percent, rounded up.
    #[expect(clippy::cast_possible_truncation, reason = "a percent")]
    pub fn noise_percent(&self) -> Option<i64> {
        let mut steps: Vec<_> = self.latest(NOISE_WINDOW).collect();
        steps.sort_by(f64::total_cmp);
        let [low, middle, high] = [1, 5, 9].map(|tenths| steps.get(steps.len() * tenths / 10));
        Some(((high? - low?) / middle? * 100.0).max(LEAST_NOISE_PERCENT).ceil() as i64)
    }

    /// The time of the last collective, if the silence since then has lasted this long and nothing explains it.
    pub fn stall(&self, lasting: Duration) -> Option<Timestamp> {
        let pause = self.longest_pause.as_ref().map_or(0, |pause| pause.seconds.unsigned_abs());
        let pause = Duration::from_secs(pause).as_secs_f64();
        let after_pause = (pause * STALL_PAUSES).min(BEFORE_TIMEOUT_SECONDS).max(pause * STALL_LONG_PAUSES);
        let patience = lasting.as_secs_f64().max(self.last_step_seconds? * STALL_STEPS).max(after_pause);
        let silent = self.reading.silent_seconds.filter(|&silent| silent >= patience)?;
        Some(before(self.read, silent))
    }

    /// Whether a collective was issued after this time.
    pub fn has_moved_since(&self, time: Timestamp) -> bool {
        self.last_calls.front().is_some_and(|&(read, _)| since(read, self.read) >= CONFIRMATION)
            && self.last_calls.iter().all(|&(_, last_call)| last_call > time)
    }

    /// When the run began to be this much slower than its baseline, if it has been so for this long.
    pub fn slowdown(&self, percent: u32, lasting: Duration) -> Option<Timestamp> {
        let (slow, still_slow) = self.limits(percent)?;
        let streak: Vec<_> = self.points.iter().take_while(|point| point.step_seconds > still_slow).collect();
        let (first, later) = streak.split_last()?;
        let lasted: Duration = later.iter().map(|point| point.lasted).sum();
        (streak.len() >= LEAST_POINTS
            && lasted >= lasting.min(LONGEST_HOLD)
            && median(self.latest(lasting))? > slow)
            .then_some(first.time)
    }

    /// Whether a slowdown by this much is over.
    pub fn has_recovered(&self, percent: u32) -> bool {
        self.limits(percent).is_some_and(|(_, still_slow)| {
            let latest = self.points.iter().take(LEAST_POINTS);
            latest.filter(|point| point.step_seconds <= still_slow).count() == LEAST_POINTS
        })
    }

    /// The step from which a slowdown begins, and the lower one down to which it goes on.
    fn limits(&self, percent: u32) -> Option<(f64, f64)> {
        let (baseline, share) = (self.baseline.seconds()?, f64::from(percent) / 100.0);
        Some((baseline * (1.0 + share), baseline * (1.0 + share / 2.0)))
    }
}

fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.min(1e9)).unwrap_or_default()
}

fn before(time: Timestamp, seconds: f64) -> Timestamp {
    time.checked_sub(duration(seconds)).unwrap_or(time)
}

fn seconds(micros: i64) -> f64 {
    Duration::from_micros(micros.unsigned_abs()).as_secs_f64()
}

pub fn micros(seconds: f64) -> i64 {
    duration(seconds).as_micros().try_into().unwrap_or(i64::MAX)
}

/// A time as a status has it, so that a status which is read back is equal.
pub fn whole_seconds(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second()).unwrap_or(time))
}
