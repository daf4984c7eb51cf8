//! Reads, repairs, summarizes, compares and merges PyTorch traces, as streams and in bounded memory.
//!
//! [`copy_verified`] makes a trace fit to store, and [`digest`] reduces it to a few kilobytes.
//! [`analyze`] makes a [`Report`] from the digests of a job, which [`render`] turns into text or HTML.
#![allow(
    clippy::cast_precision_loss,
    reason = "counts and lengths of time become floats only to be compared or shown"
)]

mod diff;
mod digest;
mod files;
mod findings;
mod job;
mod member;
mod merge;
mod read;
pub mod render;
mod report;
mod stepping;
mod trace;
mod verify;

pub use diff::{Basis, Change, Diff, diff};
pub use digest::{
    Activity, ActivityKind, Collective, Copies, Digest, Gap, Group, Signals, Steps, Summary, Timeline, Total,
    Window,
};
pub use files::{Input, analyze_files, find_traces, sidecar_path};
pub use job::analyze;
pub use member::{Context, Digested, GpuHealth, Member};
pub use merge::{MergeError, MergeFilter, Merged, merge};
pub use read::file::{Cause, FileError};
pub use read::{MAX_DEPTH, MAX_EVENT, VerifyError};
pub use report::{Finding, FindingKind, Job, Report, Straggler, TraceReport};
pub use stepping::{StepPattern, Stepping, read_stepping};
pub use trace::{Limits, digest, digest_within};
pub use verify::{Contents, copy_verified};
