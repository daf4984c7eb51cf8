//! The node's processes: their pods, roles and ranks, and which request holds each.
//!
//! None of this depends on a kind of capture. Whether a process polls is one fact among others.

pub mod census;
pub mod holds;
pub mod learned;
pub mod process;
pub(crate) mod ranks;
pub mod roles;
pub mod software;
