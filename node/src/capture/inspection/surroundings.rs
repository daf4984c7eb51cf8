//! What a process runs on while it is inspected: its cgroup's CPU and memory, and its GPUs.

use std::fs;
use std::path::{Path, PathBuf};

use gputrace_analysis::statistics::{mean, share};
use gputrace_gpu::{DenseGuard, GpuSample, Health, Series};
use gputrace_inspect::{GpuState, MemoryState, Surroundings};
use gputrace_kineto::HostPid;
use jiff::Timestamp;

use crate::host::cgroup_files::{UNLIMITED, cgroups, limit_and_use};
use crate::host::throttling::ThrottleWatch;
use crate::telemetry::gpus::{Gpus, health_of};

pub struct Watch {
    pid: HostPid,
    began: Timestamp,
    cpu: Option<ThrottleWatch>,
    /// Its own cgroup for memory first, and then those above it.
    memory_cgroups: Vec<PathBuf>,
    stalled_before_us: Option<f64>,
}

impl Watch {
    pub fn start(pid: HostPid) -> Self {
        let (began, mut cpu) = (Timestamp::now(), ThrottleWatch::start(pid));
        cpu.as_mut().and_then(|cpu| cpu.read(began));
        let memory_cgroups = cgroups(pid, "memory").unwrap_or_default();
        Self {
            pid,
            began,
            cpu,
            stalled_before_us: memory_cgroups.first().and_then(|own| stalled_us(own)),
            memory_cgroups,
        }
    }

    pub fn finish(mut self, gpus: &Gpus, dense: &DenseGuard) -> Surroundings {
        let now = Timestamp::now();
        self.cpu.as_mut().and_then(|cpu| cpu.read(now));
        let stalled =
            self.memory_cgroups.first().and_then(|own| Some(stalled_us(own)? - self.stalled_before_us?));
        let limits = self
            .memory_cgroups
            .iter()
            .filter_map(|cgroup| limit_and_use(cgroup))
            .filter(|&(limit, _)| limit < UNLIMITED);
        let percent_used = limits
            .filter_map(|(limit, used)| u32::try_from(used.checked_mul(100)?.checked_div(limit)?).ok())
            .max();

        let latest = gpus.watcher.sample().unwrap_or_default();
        let uuids: Vec<_> = gpus.held_by(self.pid).into_iter().map(|gpu| gpu.uuid).collect();
        let recording = dense.record(self.began, now, &uuids);
        let held = latest.gpus.iter().filter(|gpu| uuids.contains(&gpu.uuid));
        Surroundings {
            cpu_throttling: self.cpu.and_then(|cpu| cpu.finish(self.began, now)),
            memory: MemoryState {
                stalled_percent: stalled
                    .map(|stalled| share(stalled / 1e6, now.duration_since(self.began).as_secs_f64())),
                limit_percent: percent_used.map(f64::from),
            },
            gpus: held
                .map(|gpu| gpu_state(gpu, recording.gpus.iter().find(|series| series.uuid == gpu.uuid)))
                .collect(),
        }
    }
}

/// For how long some task of the cgroup has waited for memory.
fn stalled_us(cgroup: &Path) -> Option<f64> {
    total_of_some(&fs::read_to_string(cgroup.join("memory.pressure")).ok()?)
}

fn total_of_some(pressure: &str) -> Option<f64> {
    pressure.lines().find(|line| line.starts_with("some "))?.rsplit_once("total=")?.1.parse().ok()
}

fn gpu_state(latest: &GpuSample, series: Option<&Series>) -> GpuState {
    let points = || series.iter().flat_map(|series| &series.points);
    let watts = |milliwatts: u32| f64::from(milliwatts) / 1000.0;
    GpuState {
        index: latest.index,
        utilization_percent: mean(points().filter_map(|point| point.utilization_percent).map(f64::from))
            .or(latest.utilization_percent.map(f64::from)),
        power_watts: mean(points().filter_map(|point| point.power_milliwatts).map(watts))
            .or(latest.power_milliwatts.map(watts)),
        power_limit_watts: latest.power_limit_milliwatts.map(watts),
        health: series.map(|series| health_of(&series.summary)).unwrap_or_default(),
        last_xid: latest.last_xid,
        fault: matches!(latest.health, Health::Faulty | Health::Lost).then(|| latest.message.clone()),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_pressure_file_gives_the_time_in_which_some_task_waited() {
        let file = "some avg10=1.50 avg60=0.20 avg300=0.00 total=123456\nfull avg10=0.00 avg60=0.00 avg300=0.00 total=99\n";
        assert_eq!(super::total_of_some(file), Some(123_456.0));
    }
}
