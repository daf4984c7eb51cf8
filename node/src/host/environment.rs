//! The few environment variables that matter to us.

use std::collections::BTreeMap;
use std::io;

use gputrace_kineto::HostPid;

use crate::host::process;

pub const USE_DAEMON: &str = "KINETO_USE_DAEMON";

/// The others are not kept: they hold the job's secrets.
const KEPT: [&str; 22] = [
    USE_DAEMON,
    "KINETO_IPC_SOCKET_DIR",
    "KINETO_ONDEMAND_TRACE_DIR",
    "TEARDOWN_CUPTI",
    "CUDA_INJECTION64_PATH",
    "RANK",
    "LOCAL_RANK",
    "WORLD_SIZE",
    "LOCAL_WORLD_SIZE",
    "MASTER_ADDR",
    "MASTER_PORT",
    "SLURM_JOB_ID",
    "SLURM_PROCID",
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "SLURM_LOCALID",
    "GROUP_RANK",
    "NODE_RANK",
    "SLURM_NODEID",
    "CUDA_VISIBLE_DEVICES",
    "NVIDIA_VISIBLE_DEVICES",
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Environment(BTreeMap<&'static str, String>);

impl Environment {
    /// What the process was started with. It shows no later change, and `setproctitle` wipes it.
    pub fn read(pid: HostPid) -> io::Result<Self> {
        Ok(Self::from_pairs(
            process::read(pid, "environ")?.split('\0').filter_map(|entry| entry.split_once('=')),
        ))
    }

    /// The best guess at a polling process's libkineto settings. Never use it for a rank.
    ///
    /// Such a process has [`USE_DAEMON`], so a file without it was wiped or is out of date. The
    /// ancestors in its container, and then what the container's spec declares, fill the gaps.
    pub fn effective(pid: HostPid, declared: Option<&Self>) -> Self {
        let relatives = process::relatives(pid).take_while(|relative| relative.container.is_some());
        let sources =
            relatives.filter_map(|relative| Self::read(relative.host).ok()).chain(declared.cloned());
        let mut merged = Self::default();
        for source in sources {
            for (name, value) in source.0 {
                merged.0.entry(name).or_insert(value);
            }
            if merged.has(USE_DAEMON) {
                break;
            }
        }
        merged
    }

    pub fn from_pairs<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let kept =
            |(name, value): (&str, &str)| Some((*KEPT.iter().find(|kept| **kept == name)?, value.to_owned()));
        Self(pairs.into_iter().filter_map(kept).collect())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }
}
