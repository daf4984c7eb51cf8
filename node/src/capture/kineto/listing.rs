//! Every process that polls, as `ps` shows it.

use gputrace_kineto::wire::NpuStatus;
use gputrace_protocol::{CaptureKind, ProcessInfo};

use crate::capture::kineto::survey::selected_pollers;
use crate::daemon::registry::Polling;
use crate::processes::census::Group;
use crate::processes::process::Process;
use crate::processes::software::Builds;

pub fn list(groups: &[Group], builds: &Builds) -> Vec<ProcessInfo> {
    let describe = |(process, polling): (&Process, _)| ProcessInfo {
        pytorch: builds.get(&process.id).map(|build| build.version.clone()),
        ..describe(process, polling)
    };
    groups.iter().flat_map(selected_pollers).map(describe).collect()
}

fn describe(process: &Process, polling: &Polling) -> ProcessInfo {
    // Only the process's own namespace sees this, and the request is of that namespace.
    let request = process.holds.get(&CaptureKind::Trace).map(|hold| hold.request.name.clone());
    ProcessInfo {
        pod: process.pod.clone(),
        container: process.container.clone().unwrap_or_default(),
        pid: process.pid,
        rank: process.rank,
        role: process.role.name().to_owned(),
        last_poll: Some(polling.client.cadence.last_poll()),
        busy: polling.client.busy || request.is_some(),
        request,
        job_id: polling.process.job.0,
        npu: npu(polling.client.npu.map(|report| Some(report?.1))),
        ..ProcessInfo::default()
    }
}

fn npu([trace, monitor]: [Option<NpuStatus>; 2]) -> Option<String> {
    trace.or(monitor)?;
    let (trace, monitor) = (trace.unwrap_or_default(), monitor.unwrap_or_default());
    let steps = if trace.has_steps() {
        format!(" of {} to {}", trace.start_step, trace.stop_step)
    } else {
        String::new()
    };
    Some(format!("trace {} at step {}{steps}, monitor {}", trace.name(), trace.current_step, monitor.name()))
}
