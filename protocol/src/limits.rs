//! The defaults and limits of a request.

use std::time::Duration;

pub use gputrace_kineto::{MAX_DURATION, MAX_ITERATIONS, MAX_WARMUP};

pub const DEFAULT_DURATION: Duration = Duration::from_millis(500);
/// The default for a process that uses a GPU. libkineto drops each kernel that crosses an edge of the
/// window, and a large model's step outlasts the shorter one.
pub const DEFAULT_GPU_DURATION: Duration = Duration::from_secs(3);
/// The whole steps that a trace holds by default, if the job's step is known and they take longer than the above.
pub const DEFAULT_STEPS: u32 = 6;
/// That default is no longer than this.
pub const LONGEST_DEFAULT_DURATION: Duration = Duration::from_mins(1);
/// No sample is shorter, and no trace is shortened to less.
pub const SHORTEST_TRACE: Duration = Duration::from_millis(50);
/// How long an inspection samples by default.
pub const DEFAULT_INSPECTION: Duration = Duration::from_secs(5);
pub const DEFAULT_WARMUP: Duration = Duration::from_secs(1);
pub const DEFAULT_TIMEOUT: Duration = Duration::from_mins(5);

/// For `timeout` and for `startAfter`.
pub const MAX_WAIT: Duration = Duration::from_hours(24);
pub const MAX_PIDS: usize = 256;
/// The most processes in one request: 16,384 ranks, and room for the launchers and helpers among them.
pub const MAX_PROCESSES: usize = 20_480;
/// The most processes that a status lists, that `target.ranks` names, and that one node is ordered to capture.
/// A status with twice as many does not fit in etcd.
pub const MAX_LISTED_PROCESSES: usize = 2048;

/// How often a request is sent to its processes when one of them misses its start.
pub const MAX_ATTEMPTS: i32 = 3;
/// The longest message or warning in a status, in bytes.
pub const MAX_MESSAGE: usize = 1000;
