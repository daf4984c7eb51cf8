//! What a program and its reader say to each other.
//!
//! The reader's standard input has the assignment as a line of JSON. Each further line is its allowance of
//! CPU in cores, and the end of the input tells it to finish. Its output is one `Result` in JSON.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The argument that makes a program a reader.
pub(super) const READER_ARGUMENT: &str = "--read-one-process";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assignment {
    pub pid: i32,
    /// In clock ticks since the boot. It tells the process from a later one with its pid.
    pub start_time: u64,
    /// How long to sample at most.
    pub duration: Duration,
    pub depth: Depth,
    /// The pids of the job's other ranks. One rank can be the parent of the others, and does not wait for them.
    pub other_ranks: Vec<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Depth {
    /// Only the process's own stacks.
    Stacks,
    /// Everything, for the whole duration.
    Everything,
    /// Everything, but no longer than it takes to see that a long hang lasts.
    UntilClear,
    /// Only whether the process has CUDA graphs. Nothing is sampled.
    CudaGraphs,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum ReadError {
    #[error("The process ended before it could be read")]
    Gone,
    #[error("The kernel does not allow a read of the process's memory")]
    Denied,
    #[error("The reader cannot confine itself, so it read nothing: {0}")]
    NotConfined(String),
    #[error("The reader gave no answer in time, as when the process is stuck on a network mount")]
    Stuck,
    #[error("The reader failed: {0}")]
    Failed(String),
    #[error("The node reads {0} processes at once, and has no room for more")]
    TooMany(usize),
}
