//! Reads, repairs, summarizes, compares and merges PyTorch traces, as streams and in bounded memory.
//!
//! [`copy_verified`] makes a trace fit to store, and [`digest`] reduces it to a few kilobytes.
//! [`analyze`] makes a [`Report`] from the digests of a job, which [`render`] turns into text or HTML.
//! A large job is first cut down by [`outline_node`] and [`fold_outline`], and only the digests of [`needing_detail`]
//! are taken whole.
#![allow(
    clippy::cast_precision_loss,
    reason = "counts and lengths of time become floats only to be compared or shown"
)]

mod analysis;
mod detail;
mod diff;
mod digest;
mod evidence;
mod files;
mod job;
mod means;
mod member;
mod merge;
mod read;
pub mod render;
mod report;
mod sampled;
pub mod statistics;
mod stepping;
mod text;
mod trace;
mod verify;

pub use analysis::analyze;
pub use detail::{MAX_DETAILED, fold_outline, needing_detail, outline_node};
pub use diff::changes::diff;
pub use diff::result::{Basis, Change, Diff, PartChange, StepChange};
pub use digest::Digest;
pub use digest::account::{Account, Part, Place};
pub use digest::collectives::GroupOutline;
pub use digest::collectives::{Collective, Group, Traffic};
pub use digest::compute::{Class, Compute, InputSize, Phase, Product};
pub use digest::exposure::{Calls, Exposure};
pub use digest::minor::{MinorName, MinorNames};
pub use digest::record::{Record, Standstill, Trait};
pub use digest::summary::{
    Activity, ActivityKind, Copies, Gap, Signals, Steps, Summary, Timeline, Total, Window,
};
pub use files::{Input, analyze_files, find_traces, is_inspection, may_be_trace, sidecar_path};
pub use job::node_clocks::NodeClocks;
pub use member::{Context, CpuThrottling, Digested, GpuHealth, Member};
pub use merge::{MergeError, MergeFilter, Merged, merge};
pub use read::VerifyError;
pub use read::file::{Cause, FileError};
pub use read::limits::{MAX_DEPTH, MAX_EVENT};
pub use read::number::from_json;
pub use report::{
    CollectiveTotal, Finding, FindingKind, Highlight, Job, MeanTotal, Report, Role, Straggler, TraceReport,
};
pub use sampled::{Excess, SampledLine};
pub use stepping::{StepPattern, Stepping, read_stepping};
pub use trace::collector::{Limits, digest, digest_within};
pub use trace::frames::is_known_library;
pub use verify::{Contents, copy_verified};
