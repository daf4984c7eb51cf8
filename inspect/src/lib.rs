//! Reads a PyTorch job from outside, and says why it is hung or slow. It has no Kubernetes in it.
//!
//! | Stage | Module | Gives |
//! |---|---|---|
//! | A confined child reads one process. | `read`, [`recorder`] | A [`Reading`], which is stored as an [`Inspection`] |
//! | A node reduces its processes, and groups their stacks. | `digest` | A [`Digest`] |
//! | The digests of a job are compared. | `verdict` | A [`Report`], which [`render`] turns into text or HTML |
//!
//! A large job is first cut down by [`Digest::outline`], and only the [`nodes_needing_detail`] are taken whole.
//!
//! Apart from that, [`steps`] finds a running job's step in its recorder.
#![allow(
    clippy::cast_precision_loss,
    reason = "counts and lengths of time become floats only to be compared or shown"
)]

mod digest;
mod files;
mod frame;
mod history;
mod inspection;
mod interner;
mod rank_set;
#[cfg(feature = "read")]
pub mod read;
mod reading;
pub mod recorder;
pub mod render;
mod report;
mod rhythm;
pub mod steps;
#[cfg(test)]
mod tests;
mod verdict;

pub use digest::activity::Activity;
pub use digest::node::Digest;
pub use digest::outline::Outlines;
pub use digest::places::sampled_lines;
pub use files::{FileError, analyze_files, find_inspections, read_inspection, write_inspection};
pub use frame::Frame;
pub use history::{Call, CallKind, Group, History, Recorder};
pub use inspection::{GpuState, Inspection, MemoryState, Process, Scope, Surroundings};
pub use rank_set::RankSet;
pub use reading::{Child, KernelThread, Reading, Sample, Thread, Wait};
pub use report::{Culprit, Hang, Highlight, Motion, ProfileStack, Report, StackGroup, Straggler, TimeShare};
pub use verdict::analysis::analyze;
pub use verdict::detail::{MAX_DETAILED_NODES, nodes_needing_detail};
