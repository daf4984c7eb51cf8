//! Where the pages' models come from: the cluster, or a folder on disk.

pub mod cluster;
pub mod disk;
pub mod form;
mod run_requests;
mod traced_run;
mod traces;
