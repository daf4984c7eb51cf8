//! What each worker and each GPU is doing now. A caller learns nothing of another namespace's pods.

use std::collections::HashMap;
use std::time::Instant;

use gputrace_gpu::{GpuProcess, GpuSample, Sample};
use gputrace_kineto::HostPid;
use gputrace_node::host::process;
use gputrace_node::pods::Pods;
use gputrace_protocol::{GpuShare, Live, LiveGpu, LiveWorker, Member, ProcessRef, Roster, Tenant};
use parking_lot::Mutex;

use crate::runs::paces::Paces;

/// Each worker's use of the CPU between the last two sweeps.
#[derive(Default)]
pub struct Meters(Mutex<HashMap<ProcessRef, Meter>>);

#[derive(Clone, Copy)]
struct Meter {
    at: Instant,
    ticks: u64,
    percent: Option<u32>,
    resident_bytes: u64,
}

impl Meters {
    /// Takes a new reading of each worker.
    pub fn read(&self, roster: &Roster) {
        let mut meters = self.0.lock();
        let read = |member: &Member| {
            let stat = process::stat(HostPid(member.process.host_pid))?;
            let (at, ticks) = (Instant::now(), stat.utime + stat.stime);
            let percent = meters.get(&member.process).and_then(|last| {
                let busy = u128::from(ticks.saturating_sub(last.ticks)) * 100_000;
                let whole = (at - last.at).as_millis() * u128::from(rustix::param::clock_ticks_per_second());
                busy.checked_div(whole)?.try_into().ok()
            });
            let resident_bytes = stat.rss * rustix::param::page_size() as u64;
            Some((member.process, Meter { at, ticks, percent, resident_bytes }))
        };
        let workers = roster.pods.values().flat_map(|pod| &pod.members).filter(|member| member.is_worker);
        *meters = workers.filter_map(read).collect();
    }
}

/// The figures of one namespace's workers, and of every GPU.
pub fn live(
    namespace: &str,
    roster: &Roster,
    meters: &Meters,
    paces: &Paces,
    sample: &Sample,
    pods: &Pods,
) -> Live {
    let meters = meters.0.lock().clone();
    let members = roster.pods.values().filter(|pod| pod.namespace == namespace).flat_map(|pod| &pod.members);
    let describe = |member: &Member| {
        let meter = meters.get(&member.process);
        LiveWorker {
            worker: member.worker.clone(),
            cpu_percent: meter.and_then(|meter| meter.percent),
            memory_bytes: meter.map(|meter| meter.resident_bytes),
            step_seconds: paces.step_seconds(member.process),
            outliers: Vec::new(),
            gpu_shares: sample.held_by(member.process.host_pid).map(|(gpu, own)| share(gpu, own)).collect(),
        }
    };
    let tenant = |own: &GpuProcess| {
        let owner = pods.owner_of(HostPid(own.pid));
        let pod = owner.as_ref().and_then(|owner| owner.pod()).filter(|pod| pod.namespace == namespace);
        Tenant { pod: pod.map(|pod| pod.name.clone()), memory_bytes: own.memory_bytes }
    };
    let gpu = |gpu: &GpuSample| LiveGpu {
        node: String::new(),
        tenants: gpu.processes.iter().flatten().map(tenant).collect(),
        sample: GpuSample { processes: None, ..gpu.clone() },
    };
    Live {
        workers: members.filter(|member| member.is_worker).map(describe).collect(),
        gpus: sample.gpus.iter().map(gpu).collect(),
        gaps: Vec::new(),
    }
}

fn share(gpu: &GpuSample, own: &GpuProcess) -> GpuShare {
    GpuShare {
        index: gpu.index,
        uuid: gpu.uuid.clone(),
        health: gpu.health,
        utilization_percent: gpu.utilization_percent,
        own_utilization_percent: own.utilization_percent,
        own_memory_bytes: own.memory_bytes,
        temperature_celsius: gpu.temperature_celsius,
        throttled: gpu.throttle.is_some_and(gputrace_gpu::Throttle::is_throttled),
    }
}
