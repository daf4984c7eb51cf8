//! What is checked before a process gets a config: that the trace can be written, and that it
//! will not get the pod killed.

pub mod checks;
pub(super) mod cost;
pub(super) mod folder;
mod memory;
mod storage;
mod warnings;
