//! Whether a process can write a trace into its folder.

use std::io;

use gputrace_kineto::{ProcessId, TracePath};
use gputrace_protocol::{Failure, Reason};

use crate::capture::progress::gone;
use crate::host::environment::Environment;
use crate::host::folder::Folder;
use crate::host::process;
use crate::host::space::MIB;

/// With less free space than this, a file system counts as full.
const MIN_FREE_BYTES: u64 = MIB;

/// Opens the only folder that the process will write a trace to.
pub fn trace_folder(id: ProcessId, environment: &Environment) -> Result<Folder, Failure> {
    let named =
        environment.get("KINETO_ONDEMAND_TRACE_DIR").filter(|path| !path.is_empty()).unwrap_or("/tmp");
    // The pod chose this text, and it goes into the config.
    if let Err(error) = TracePath::new(&format!("{named}/{}", "x".repeat(64))) {
        let cause = format!("KINETO_ONDEMAND_TRACE_DIR is {named:?}, but {error}");
        return Err(Reason::TraceFolderNotWritable.with_remedy(cause, "Name a plainer folder."));
    }
    let folder = Folder::open(id, named).map_err(|error| match error.kind() {
        _ if !process::is_alive(id) => gone(),
        io::ErrorKind::PermissionDenied => Reason::SecurityPolicyDenied
            .because(format!("The agent may not open the process's {named}: {error}")),
        io::ErrorKind::Unsupported => Reason::SecurityPolicyDenied.with_remedy(
            "The agent cannot call openat2",
            "It needs Linux 5.6, and a seccomp profile that allows it.",
        ),
        _ => Reason::TraceFolderNotWritable
            .because(format!("The trace folder {named} cannot be opened: {error}")),
    })?;
    check_folder(&folder).map(|()| folder)
}

/// Fails if the folder is full or not writable. It is also asked after a trace that left no whole file, since libkineto does not say why.
pub fn check_folder(folder: &Folder) -> Result<(), Failure> {
    if let Some(why) = folder.why_not_writable() {
        return Err(Reason::TraceFolderNotWritable.because(format!("The trace folder {} {why}", folder.path)));
    }
    if folder.free_bytes() < MIN_FREE_BYTES {
        return Err(Reason::DiskFull.because(format!("The process's trace folder {} is full", folder.path)));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_name_from_the_pod_never_reaches_the_config() {
        let id = ProcessId { pid: gputrace_kineto::HostPid(0), start_time: 0 };
        let environment =
            Environment::from_pairs([("KINETO_ONDEMAND_TRACE_DIR", "/tmp\nPROFILE_MEMORY=true")]);
        assert_eq!(trace_folder(id, &environment).err().unwrap().reason, Reason::TraceFolderNotWritable);
    }
}
