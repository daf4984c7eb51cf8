//! What is checked before a process gets a config: that the trace can be written, and that it
//! will not get the pod killed.

mod attach;
pub mod checks;
pub(super) mod folder;
mod headroom;
mod limits;
mod memory;
pub mod storage;
mod teardown;
mod warnings;
