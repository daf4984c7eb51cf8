//! The SELinux label of the socket that the agent binds for a pod.
//!
//! The container policy lets a process send datagrams to a socket of its own label, and not to one of the
//! agent's `spc_t`. So the socket gets the pod's label.

use std::path::Path;
use std::{fs, io};

use gputrace_kineto::HostPid;

/// Calls `bind` while this thread's new sockets get the label of `pid`. Where the kernel has no SELinux, or its
/// policy refuses that label, the socket gets the agent's own.
pub fn with_socket_label_of<T>(pid: HostPid, bind: impl Fn() -> io::Result<T>) -> io::Result<T> {
    let label = fs::read(format!("/proc/{pid}/attr/current")).unwrap_or_default();
    with_label(&label, Path::new("/proc/thread-self/attr/sockcreate"), bind)
}

fn with_label<T>(label: &[u8], setting: &Path, bind: impl Fn() -> io::Result<T>) -> io::Result<T> {
    if label.is_empty() || fs::write(setting, label).is_err() {
        return bind();
    }
    let labelled = bind();
    // A lone newline means the thread's own label. The kernel does not refuse that after it took another.
    let _ = fs::write(setting, "\n");
    labelled.or_else(|_| bind())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A plain file stands in for the kernel's.
    #[test]
    fn a_socket_gets_the_pods_label_or_else_our_own_and_later_sockets_get_our_own() {
        let (label, setting) =
            ("system_u:system_r:container_t:s0:c1,c2", tempfile::NamedTempFile::new().unwrap());
        let current = || fs::read_to_string(setting.path());
        assert_eq!(with_label(label.as_bytes(), setting.path(), current).unwrap(), label);
        assert_eq!(current().unwrap(), "\n");

        let strict =
            || if current()? == label { Err(io::ErrorKind::PermissionDenied.into()) } else { current() };
        assert_eq!(with_label(label.as_bytes(), setting.path(), strict).unwrap(), "\n");
        assert_eq!(with_label(label.as_bytes(), &setting.path().join("absent"), current).unwrap(), "\n");
    }
}
