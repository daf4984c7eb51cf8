//! What Linux tells of processes and their files.
//!
//! A look at a process's files or memory can hang for good, as when it uses a dead NFS mount. Make
//! it through the [`watchdog`], or on a thread that serves only that process and holds no lock.

pub mod cgroup;
pub mod cgroup_files;
pub mod devices;
pub mod environment;
pub mod folder;
pub mod namespace;
pub mod notifier;
pub mod process;
pub mod pytorch;
pub mod selinux;
pub mod space;
pub mod throttling;
pub mod watchdog;
