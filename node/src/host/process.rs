//! One process, as `/proc` shows it.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::PathBuf;
use std::time::Duration;

use gputrace_kineto::{ContainerPid, HostPid, Lineage, ProcessId, Relative};
use gputrace_protocol::ProcessRef;
use procfs::FromRead;
use procfs::process::{Stat, Status};
use rustix::time::{ClockId, clock_gettime};

use crate::host::cgroup::{self, Placement};

/// The most that is read of one file. A process chooses the size of some.
const MAX_FILE: u64 = 4 << 20;
const MAX_ANCESTORS: usize = 64;
const MAX_THREADS: usize = 2048;

pub fn all_pids() -> Vec<HostPid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(HostPid)).collect()
}

/// A file of `/proc/PID`, with what is not UTF-8 replaced.
pub fn read(pid: HostPid, name: &str) -> io::Result<String> {
    let mut bytes = Vec::with_capacity(2048);
    File::open(format!("/proc/{pid}/{name}"))?.take(MAX_FILE).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The pods that it is in, outermost first.
pub fn placements(pid: HostPid) -> io::Result<Vec<Placement>> {
    Ok(cgroup::parse(&read(pid, "cgroup")?))
}

/// The lines of a file of `/proc/PID` that may be large.
pub fn lines(pid: HostPid, name: &str) -> impl Iterator<Item = String> + use<> {
    let file = File::open(format!("/proc/{pid}/{name}"));
    let lines = file.into_iter().flat_map(|file| BufReader::new(file).split(b'\n').map_while(Result::ok));
    lines.map(|line| String::from_utf8_lossy(&line).into_owned())
}

/// Absent once the process has ended, even if its parent has not yet noticed.
pub fn stat(pid: HostPid) -> Option<Stat> {
    Stat::from_read(read(pid, "stat").ok()?.as_bytes()).ok().filter(|stat| !matches!(stat.state, 'Z' | 'X'))
}

pub fn status(pid: HostPid) -> Option<Status> {
    Status::from_read(read(pid, "status").ok()?.as_bytes()).ok()
}

pub fn id_of(stat: &Stat) -> ProcessId {
    ProcessId { pid: HostPid(stat.pid), start_time: stat.starttime }
}

pub fn from_wire(process: ProcessRef) -> ProcessId {
    ProcessId { pid: HostPid(process.host_pid), start_time: process.start_time }
}

pub fn to_wire(id: ProcessId) -> ProcessRef {
    ProcessRef { host_pid: id.pid.0, start_time: id.start_time }
}

pub fn is_alive(id: ProcessId) -> bool {
    stat(id.pid).is_some_and(|stat| stat.starttime == id.start_time)
}

pub fn age(id: ProcessId) -> Duration {
    let uptime = Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default();
    uptime.saturating_sub(from_ticks(id.start_time))
}

/// The process and its ancestors, from the kernel and not from what the process claims.
pub fn lineage(pid: HostPid) -> Lineage {
    Lineage(relatives(pid).collect())
}

/// The members of its [`lineage`], nearest first. Each is read only when it is asked for.
pub fn relatives(pid: HostPid) -> impl Iterator<Item = Relative> {
    let home = placements(pid).ok();
    let (mut next, mut inside) = (pid, true);
    let read_next = move || {
        let (host, status) = (next, status(next)?);
        inside = inside && (host == pid || placements(host).ok() == home);
        // One level below ours is the container's. With hostPID there is no level below.
        let inner = status.nspid.as_ref().and_then(|pids| pids.get(1).copied()).unwrap_or(host.0);
        next = HostPid(status.ppid);
        Some(Relative { host, container: inside.then_some(ContainerPid(inner)) })
    };
    std::iter::from_fn(read_next).take(MAX_ANCESTORS)
}

/// How long a thread has waited for a core. `thread` is its folder in `/proc/PID`, or empty for the main thread.
pub fn waiting_time(pid: HostPid, thread: &str) -> Duration {
    let stats = read(pid, &format!("{thread}/schedstat")).ok();
    Duration::from_nanos(stats.and_then(|text| text.split(' ').nth(1)?.parse().ok()).unwrap_or(0))
}

/// The folder of each of its threads, below `/proc/PID`.
pub fn threads(pid: HostPid) -> impl Iterator<Item = String> {
    let tasks = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten().take(MAX_THREADS);
    tasks.map(|task| format!("task/{}", task.file_name().display()))
}

/// A time that `/proc` gives in clock ticks.
pub fn from_ticks(ticks: u64) -> Duration {
    Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second())
}

/// The paths of what the process has open.
pub fn open_files(pid: HostPid) -> impl Iterator<Item = PathBuf> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    descriptors.filter_map(|descriptor| fs::read_link(descriptor.path()).ok())
}

pub fn arguments(pid: HostPid) -> Vec<String> {
    read(pid, "cmdline").unwrap_or_default().split_terminator('\0').map(str::to_owned).collect()
}

pub fn thread_names(pid: HostPid) -> Vec<String> {
    threads(pid)
        .filter_map(|thread| Some(read(pid, &format!("{thread}/comm")).ok()?.trim_end().to_owned()))
        .collect()
}

/// Whether the process has mapped a library whose path holds one of these names.
pub fn has_loaded(pid: HostPid, libraries: &[&str]) -> bool {
    lines(pid, "maps").any(|line| libraries.iter().any(|library| line.contains(library)))
}

/// Whether its program is a Python, whatever name it has given itself. This does not touch its memory.
pub fn runs_python(pid: HostPid) -> bool {
    let program = fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    program.file_name().is_some_and(|name| name.to_string_lossy().contains("python"))
}

/// Whether the process's main thread has this name.
pub fn is_named(pid: HostPid, name: &str) -> bool {
    read(pid, "comm").is_ok_and(|comm| comm.trim_end() == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_has_us_as_its_parent_and_is_dead_before_it_is_reaped() {
        let mut child = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        let pid = HostPid(child.id().cast_signed());
        let id = id_of(&stat(pid).unwrap());
        let hosts: Vec<_> = lineage(pid).0.iter().map(|relative| relative.host.0).collect();
        assert_eq!(hosts[..2], [pid.0, std::process::id().cast_signed()]);
        assert!(is_alive(id) && !is_alive(ProcessId { start_time: id.start_time + 1, ..id }));

        child.kill().unwrap();
        let exit = rustix::process::WaitIdOptions::EXITED | rustix::process::WaitIdOptions::NOWAIT;
        rustix::process::waitid(rustix::process::WaitId::Pid(rustix::process::Pid::from_child(&child)), exit)
            .unwrap();
        assert!(!is_alive(id));
        child.wait().unwrap();
    }
}
