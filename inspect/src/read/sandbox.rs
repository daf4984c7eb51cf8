//! Confines the reader before it touches the job, so that a bug or a hostile process cannot make it do harm.

use std::collections::BTreeMap;
use std::error::Error;

use rustix::process::{Resource, Rlimit, Signal, getrlimit, set_parent_process_death_signal, setrlimit};
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

/// Its heap and other writable memory. Mapped libraries do not count.
const MAX_MEMORY_BYTES: u64 = 64 << 20;

/// The calls that it may make with any argument. `ptrace`, `process_vm_writev`, `kill`, `socket`, `setns`,
/// `execve` and all others fail.
const ALLOWED: &[libc::c_long] = &[
    libc::SYS_process_vm_readv,
    libc::SYS_read,
    libc::SYS_pread64,
    libc::SYS_lseek,
    libc::SYS_close,
    libc::SYS_fstat,
    libc::SYS_newfstatat,
    libc::SYS_statx,
    libc::SYS_getdents64,
    libc::SYS_readlinkat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_readlink,
    libc::SYS_ppoll,
    libc::SYS_brk,
    libc::SYS_mmap,
    libc::SYS_mremap,
    libc::SYS_munmap,
    libc::SYS_madvise,
    libc::SYS_futex,
    libc::SYS_clock_gettime,
    libc::SYS_getrandom,
    libc::SYS_sigaltstack,
    libc::SYS_rt_sigaction,
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
    libc::SYS_restart_syscall,
    libc::SYS_exit,
    libc::SYS_exit_group,
];

/// Leaves this process able to read files and memory, to write to its own output, and little else.
pub fn confine() -> Result<(), Box<dyn Error>> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    for (resource, most) in [(Resource::Data, MAX_MEMORY_BYTES), (Resource::Core, 0)] {
        let limit = Some(getrlimit(resource).maximum.map_or(most, |present| present.min(most)));
        setrlimit(resource, Rlimit { current: limit, maximum: limit })?;
    }
    // Short of memory, the kernel then ends a reader and not the agent. Not every runtime allows the write.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");

    // The second is for a Python in another user's folder, and for `/proc/PID/syscall`.
    let kept = capabilities(None)?.permitted & (CapabilitySet::SYS_PTRACE | CapabilitySet::DAC_OVERRIDE);
    set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
    )?;
    Ok(seccompiler::apply_filter(&filter()?)?)
}

fn filter() -> Result<BpfProgram, Box<dyn Error>> {
    let only_if = |argument, comparison, value: libc::c_int| {
        let value = value.cast_unsigned().into();
        SeccompRule::new(vec![SeccompCondition::new(argument, SeccompCmpArgLen::Dword, comparison, value)?])
    };
    let writing = libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC;
    let mut rules: BTreeMap<_, _> = ALLOWED.iter().map(|&call| (call, Vec::new())).collect();
    // Opening `/proc/PID/mem` for writing would be as good as `process_vm_writev`.
    rules.insert(
        libc::SYS_openat,
        vec![only_if(2, SeccompCmpOp::MaskedEq(writing.cast_unsigned().into()), 0)?],
    );
    rules.insert(libc::SYS_write, vec![only_if(0, SeccompCmpOp::Eq, libc::STDOUT_FILENO)?]);
    // Opening a folder and dropping a file ask for these.
    let reading_flags = [libc::F_GETFD, libc::F_GETFL].map(|command| only_if(1, SeccompCmpOp::Eq, command));
    rules.insert(libc::SYS_fcntl, reading_flags.into_iter().collect::<Result<_, _>>()?);
    let refusal = SeccompAction::Errno(libc::EPERM.cast_unsigned());
    Ok(SeccompFilter::new(rules, refusal, SeccompAction::Allow, std::env::consts::ARCH.try_into()?)?
        .try_into()?)
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::io::{IoSlice, IoSliceMut};
    use std::os::unix::net::UnixDatagram;

    use nix::errno::Errno;
    use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
    use nix::unistd::Pid;

    /// A filter holds for the thread that installs it, so this test aims each call at its own process.
    #[test]
    fn the_filter_allows_reads_and_refuses_all_that_could_change_a_process() {
        let (own, word) = (Pid::this(), Box::new([7_u8; 8]));
        let place = [RemoteIoVec { base: word.as_ptr().addr(), len: 8 }];
        let confined = std::thread::spawn(move || {
            seccompiler::apply_filter(&super::filter().unwrap()).unwrap();
            let mut copy = [0; 8];
            let reads = (
                process_vm_readv(own, &mut [IoSliceMut::new(&mut copy)], &place).map(|_| copy),
                fs::read("/proc/self/stat").is_ok(),
            );
            let errno = |error: std::io::Error| Errno::from_raw(error.raw_os_error().unwrap());
            let refused = [
                process_vm_writev(own, &[IoSlice::new(&[0; 8])], &place).err(),
                // Without the filter, this fails with ESRCH, since nothing is traced.
                nix::sys::ptrace::detach(own, None).err(),
                nix::sys::signal::kill(own, None).err(),
                File::options().write(true).open("/proc/self/mem").err().map(errno),
                UnixDatagram::unbound().err().map(errno),
            ];
            (reads, refused)
        });
        let (reads, refused) = confined.join().unwrap();
        assert_eq!(reads, (Ok([7; 8]), true));
        assert_eq!(refused, [Some(Errno::EPERM); 5]);
        assert_eq!(*word, [7; 8]);
    }
}
