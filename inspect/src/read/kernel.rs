//! A thread as the kernel sees it: what it waits for, and what it has used.

use std::collections::HashMap;
use std::fs;
use std::time::Duration;

use procfs::FromRead;
use procfs::process::{Io, Stat, Status};
use rustix::time::{ClockId, clock_gettime};

use super::target::Target;
use crate::reading::{KernelThread, Wait};
use crate::recorder::Memory;

const MAX_THREADS: usize = 512;

#[derive(Clone, Copy)]
pub struct Task {
    pub target: Target,
    /// On the host.
    pub id: i32,
}

/// Counters that only grow.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub io_bytes: u64,
    pub sleeps: u64,
    pub cpu_wait: Duration,
}

/// The system call in which a thread sleeps. A page fault has the number -1.
struct Syscall {
    number: libc::c_long,
    arguments: Vec<u64>,
}

impl Task {
    pub fn main(target: Target) -> Self {
        Self { target, id: target.pid }
    }

    /// The process's threads, the main one first.
    pub fn all(target: Target) -> impl Iterator<Item = Self> {
        let entries = fs::read_dir(target.path("task")).into_iter().flatten().flatten().take(MAX_THREADS);
        entries.filter_map(move |entry| Some(Self { target, id: entry.file_name().to_str()?.parse().ok()? }))
    }

    /// The threads by the ids that they have inside the container, which are the ones that Python knows.
    pub fn by_inner_id(target: Target) -> HashMap<i32, Self> {
        Self::all(target).filter_map(|task| Some((task.inner_id()?, task))).collect()
    }

    pub fn inner_id(self) -> Option<i32> {
        Some(self.status()?.nspid.and_then(|ids| ids.last().copied()).unwrap_or(self.id))
    }

    fn file(self, name: &str) -> Option<String> {
        self.target.file(&format!("task/{}/{name}", self.id))
    }

    fn status(self) -> Option<Status> {
        Status::from_read(self.file("status")?.as_bytes()).ok()
    }

    fn stat(self) -> Option<Stat> {
        Stat::from_read(self.file("stat")?.as_bytes()).ok()
    }

    pub fn describe(self) -> Option<KernelThread> {
        let stat = self.stat()?;
        let kernel_wait = self.file("wchan").filter(|name| name != "0").unwrap_or_default();
        Some(KernelThread { name: stat.comm, state: stat.state.to_string(), kernel_wait })
    }

    pub fn usage(self) -> Usage {
        let io = self.file("io").and_then(|text| Io::from_read(text.as_bytes()).ok());
        let waited = self.file("schedstat").and_then(|text| text.split(' ').nth(1)?.parse().ok());
        Usage {
            io_bytes: io.map_or(0, |io| io.rchar.saturating_add(io.wchar)),
            sleeps: self.status().and_then(|status| status.voluntary_ctxt_switches).unwrap_or(0),
            cpu_wait: Duration::from_nanos(waited.unwrap_or(0)),
        }
    }

    pub fn wait(self) -> Wait {
        match self.stat().map(|stat| stat.state) {
            Some('R') => Wait::Running,
            Some('T' | 't') => Wait::Stopped,
            Some(_) => match self.file("syscall").as_deref() {
                Some("running\n") => Wait::Running,
                text => text.and_then(Syscall::parse).map_or(Wait::Unknown, |call| self.wait_in(&call)),
            },
            None => Wait::Unknown,
        }
    }

    fn wait_in(self, call: &Syscall) -> Wait {
        match call.number {
            -1 => Wait::PageFault,
            libc::SYS_futex => Wait::Lock,
            _ if call.sleep_time().is_some() => Wait::Sleep,
            libc::SYS_read | libc::SYS_readv | libc::SYS_pread64 | libc::SYS_preadv => {
                self.wait_on(call, Wait::FileRead)
            }
            libc::SYS_write | libc::SYS_writev | libc::SYS_pwrite64 | libc::SYS_pwritev => {
                self.wait_on(call, Wait::FileWrite)
            }
            libc::SYS_openat if call.arguments[2] & libc::O_ACCMODE as u64 != 0 => Wait::FileWrite,
            libc::SYS_openat
            | libc::SYS_newfstatat
            | libc::SYS_statx
            | libc::SYS_fstat
            | libc::SYS_getdents64 => Wait::FileRead,
            libc::SYS_fsync
            | libc::SYS_fdatasync
            | libc::SYS_close
            | libc::SYS_renameat2
            | libc::SYS_fallocate => Wait::FileWrite,
            libc::SYS_flock | libc::SYS_fcntl => Wait::Lock,
            libc::SYS_recvfrom
            | libc::SYS_recvmsg
            | libc::SYS_sendto
            | libc::SYS_sendmsg
            | libc::SYS_connect => Wait::Socket,
            libc::SYS_accept | libc::SYS_accept4 => Wait::Accept,
            libc::SYS_ppoll | libc::SYS_pselect6 | libc::SYS_epoll_pwait => Wait::Poll,
            #[cfg(target_arch = "x86_64")]
            libc::SYS_poll | libc::SYS_select | libc::SYS_epoll_wait => Wait::Poll,
            libc::SYS_wait4 | libc::SYS_waitid => Wait::Child,
            libc::SYS_ioctl => Wait::Driver,
            _ => Wait::Unknown,
        }
    }

    /// Tells a socket and a pipe from a file. The file's name is not kept.
    fn wait_on(self, call: &Syscall, if_file: Wait) -> Wait {
        let link = fs::read_link(self.target.path(&format!("fd/{}", call.arguments[0]))).unwrap_or_default();
        match link.to_string_lossy() {
            link if link.starts_with("socket:") => Wait::Socket,
            link if ["pipe:", "/dev/pts/", "/dev/tty"].iter().any(|start| link.starts_with(start)) => {
                Wait::Pipe
            }
            _ => if_file,
        }
    }

    /// How long the timed sleep that it is in lasts at most.
    pub fn sleep_left(self) -> Option<Duration> {
        let call = Syscall::parse(&self.file("syscall")?)?;
        let seconds = self.target.word(call.sleep_time()?)?.saturating_add(1);
        let is_deadline =
            call.number == libc::SYS_clock_nanosleep && call.arguments[1] == libc::TIMER_ABSTIME as u64;
        let now = if is_deadline { clock_gettime(ClockId::Monotonic).tv_sec.unsigned_abs() } else { 0 };
        Some(Duration::from_secs(seconds.saturating_sub(now)))
    }
}

impl Syscall {
    fn parse(text: &str) -> Option<Self> {
        let mut words = text.split_whitespace();
        let number = words.next()?.parse().ok()?;
        let arguments = words.map(|word| u64::from_str_radix(word.trim_start_matches("0x"), 16).unwrap_or(0));
        Some(Self { number, arguments: arguments.chain(std::iter::repeat(0)).take(6).collect() })
    }

    /// For a plain sleep, the address of its time. Python 3.10 sleeps in a `select` on no file.
    fn sleep_time(&self) -> Option<u64> {
        match self.number {
            libc::SYS_clock_nanosleep => Some(self.arguments[2]),
            libc::SYS_nanosleep => Some(self.arguments[0]),
            libc::SYS_pselect6 if self.arguments[0] == 0 => Some(self.arguments[4]),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_select if self.arguments[0] == 0 => Some(self.arguments[4]),
            _ => None,
        }
    }
}
