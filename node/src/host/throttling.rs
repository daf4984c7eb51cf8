//! What a container's CPU limit does to it, while it records or all the time.
//!
//! The counters are read again and again, because only the finished trace says when it recorded. Writing
//! it out takes a whole core, and that throttling is none of the job's.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use gputrace_analysis::CpuThrottling;
use gputrace_kineto::HostPid;
use jiff::Timestamp;

use crate::host::cgroup_files::{cgroups, field};

/// The scheduler's usual period.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
/// In a long trace, the interval grows to this fraction of the time so far.
const INTERVAL_FRACTION: u32 = 100;
const METER_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
struct Reading {
    time: Timestamp,
    periods: u64,
    throttled_periods: u64,
    throttled: Duration,
}

pub struct ThrottleWatch {
    cgroup: PathBuf,
    limit_cores: f64,
    readings: Vec<Reading>,
}

impl ThrottleWatch {
    /// Watches the nearest limit above the process. None if it has none.
    pub fn start(pid: HostPid) -> Option<Self> {
        cgroups(pid, "cpu")?.into_iter().find_map(Self::of_cgroup)
    }

    fn of_cgroup(cgroup: PathBuf) -> Option<Self> {
        let read = |name: &str| fs::read_to_string(cgroup.join(name)).ok();
        // No limit is `max` in version 2 of cgroups, and -1 in version 1.
        let limit = read("cpu.max")
            .or_else(|| Some(read("cpu.cfs_quota_us")? + " " + &read("cpu.cfs_period_us")?))?;
        let mut numbers = limit.split_whitespace().map(|number| number.parse::<u32>().ok().map(f64::from));
        let (quota, period) = (numbers.next()??, numbers.next()??);
        Some(Self { cgroup, limit_cores: (quota / period * 1000.0).round() / 1000.0, readings: Vec::new() })
    }

    /// Reads the counters if that is due, and says when it is due next.
    pub fn read(&mut self, now: Timestamp) -> Option<Timestamp> {
        if self.due().is_none_or(|due| due <= now) {
            self.readings.push(reading(&self.cgroup, now)?);
        }
        self.due()
    }

    fn due(&self) -> Option<Timestamp> {
        let (first, last) = (self.readings.first()?.time, self.readings.last()?.time);
        let interval = SHORTEST_INTERVAL.max(last.duration_since(first).unsigned_abs() / INTERVAL_FRACTION);
        last.checked_add(interval).ok()
    }

    /// From the first reading in the window to the last.
    pub fn finish(&self, start: Timestamp, end: Timestamp) -> Option<CpuThrottling> {
        let mut inside = self.readings.iter().filter(|reading| (start..=end).contains(&reading.time));
        let (first, last) = (inside.next()?, inside.next_back()?);
        let percent =
            |part: f64, whole: f64| if whole > 0.0 { (part / whole * 100.0).min(100.0).round() } else { 0.0 };
        let stopped = last.throttled.saturating_sub(first.throttled);
        Some(CpuThrottling {
            periods_percent: percent(
                count(first.throttled_periods, last.throttled_periods),
                count(first.periods, last.periods),
            ),
            time_percent: percent(stopped.as_secs_f64(), last.time.duration_since(first.time).as_secs_f64()),
            limit_cores: Some(self.limit_cores),
        })
    }
}

/// Follows the throttling of a process for as long as it lives.
pub struct ThrottleMeter {
    cgroup: PathBuf,
    last: Reading,
    share: Option<f64>,
}

impl ThrottleMeter {
    /// Meters the nearest limit above the process. None if it has none.
    pub fn start(pid: HostPid) -> Option<Self> {
        let cgroup = ThrottleWatch::start(pid)?.cgroup;
        Some(Self { last: reading(&cgroup, Timestamp::now())?, cgroup, share: None })
    }

    /// The share of the periods in which it was stopped, from 0 to 1, in the last whole interval.
    pub fn share(&mut self, now: Timestamp) -> Option<f64> {
        if now.duration_since(self.last.time).unsigned_abs() >= METER_INTERVAL {
            let (earlier, later) = (self.last, reading(&self.cgroup, now)?);
            let stopped = count(earlier.throttled_periods, later.throttled_periods);
            (self.last, self.share) = (later, Some(stopped / count(earlier.periods, later.periods).max(1.0)));
        }
        self.share
    }
}

fn count(from: u64, to: u64) -> f64 {
    f64::from(u32::try_from(to.saturating_sub(from)).unwrap_or(u32::MAX))
}

fn reading(cgroup: &Path, time: Timestamp) -> Option<Reading> {
    let stat = fs::read_to_string(cgroup.join("cpu.stat")).ok()?;
    let throttled = field(&stat, "throttled_usec").map(Duration::from_micros);
    Some(Reading {
        time,
        periods: field(&stat, "nr_periods")?,
        throttled_periods: field(&stat, "nr_throttled")?,
        throttled: throttled.or_else(|| field(&stat, "throttled_time").map(Duration::from_nanos))?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn watch(files: &[(&str, &str)]) -> (tempfile::TempDir, Option<ThrottleWatch>) {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            fs::write(folder.path().join(name), text).unwrap();
        }
        let watch = ThrottleWatch::of_cgroup(folder.path().to_owned());
        (folder, watch)
    }

    #[test]
    fn only_the_recorded_window_counts_in_both_versions_of_cgroups() {
        let version_1 = [("cpu.cfs_quota_us", "50000\n"), ("cpu.cfs_period_us", "100000\n")];
        for (files, counter, unit) in [
            (&[("cpu.max", "50000 100000\n")][..], "throttled_usec", 1),
            (&version_1, "throttled_time", 1000),
        ] {
            let (folder, mut watch) = watch(files);
            let (watch, at) = (watch.as_mut().unwrap(), |second| Timestamp::from_second(second).unwrap());
            // The last second is that in which the trace is written.
            for (second, throttled) in [(0, 0), (1, 0), (2, 4), (3, 8), (4, 18)] {
                let stat = format!(
                    "nr_periods {}\nnr_throttled {throttled}\n{counter} {}\n",
                    second * 10,
                    throttled * 50_000 * unit
                );
                fs::write(folder.path().join("cpu.stat"), stat).unwrap();
                assert!(watch.read(at(second)) > Some(at(second)));
            }
            let expected =
                CpuThrottling { periods_percent: 40.0, time_percent: 20.0, limit_cores: Some(0.5) };
            assert_eq!((watch.finish(at(1), at(3)), watch.finish(at(4), at(9))), (Some(expected), None));
        }
    }

    #[test]
    fn a_cgroup_with_no_limit_is_not_watched() {
        assert!(watch(&[("cpu.max", "max 100000\n")]).1.is_none());
        assert!(watch(&[("cpu.cfs_quota_us", "-1\n"), ("cpu.cfs_period_us", "100000\n")]).1.is_none());
    }
}
