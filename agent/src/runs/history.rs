//! A pod's step over its whole life, in a bounded number of points.

use gputrace_protocol::pace::{StepHistory, StepPoint};

const MAX_POINTS: usize = 360;
const FIRST_INTERVAL_SECONDS: i64 = 2;

pub struct PodHistory {
    interval_seconds: i64,
    /// Each has the mean of an interval, with the number of steps' times in that.
    points: Vec<(StepPoint, f64)>,
}

impl Default for PodHistory {
    fn default() -> Self {
        Self { interval_seconds: FIRST_INTERVAL_SECONDS, points: Vec::new() }
    }
}

impl PodHistory {
    pub fn add(&mut self, point: StepPoint) {
        self.merge(point, 1.0);
        while self.points.len() > MAX_POINTS {
            self.interval_seconds *= 2;
            for (point, weight) in std::mem::take(&mut self.points) {
                self.merge(point, weight);
            }
        }
    }

    fn merge(&mut self, point: StepPoint, weight: f64) {
        let interval = |point: &StepPoint| point.time.div_euclid(self.interval_seconds);
        match self.points.last_mut() {
            Some((last, sum)) if interval(last) >= interval(&point) => {
                *sum += weight;
                last.step_seconds += (point.step_seconds - last.step_seconds) * weight / *sum;
            }
            _ => self.points.push((point, weight)),
        }
    }

    pub fn of_pod(&self, pod: &str) -> StepHistory {
        let points = self.points.iter().map(|&(point, _)| point).collect();
        StepHistory { pod: pod.to_owned(), interval_seconds: self.interval_seconds, points }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_week_fits_in_the_bound_and_keeps_its_start_and_its_change() {
        let (mut history, week) = (PodHistory::default(), 7 * 86_400);
        for time in 0..week {
            history.add(StepPoint { time, step_seconds: if time < week / 2 { 1.0 } else { 2.0 } });
        }
        let points = history.of_pod("a").points;
        assert!((MAX_POINTS / 2..=MAX_POINTS).contains(&points.len()));
        assert_eq!(points[0], StepPoint { time: 0, step_seconds: 1.0 });
        assert_eq!(points.iter().filter(|point| point.step_seconds.fract() != 0.0).count(), 1);
    }
}
