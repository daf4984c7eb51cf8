//! Reads a live process, and never stops it, signals it, writes to it or runs code in it.
//!
//! A program starts a copy of itself for each process, through [`Readers`]. That copy calls [`run_if_asked`]
//! first of all, confines itself, samples, and prints a [`Reading`](crate::Reading). A [`Follower`] is such a
//! copy too, which stays, and reads only the flight recorder.

mod assignment;
mod budget;
mod child;
mod collector;
mod descendants;
mod follower;
mod followers;
mod kernel;
mod libraries;
mod pacing;
mod python;
mod readers;
mod sampler;
mod sandbox;
mod tally;
mod target;

pub use assignment::{Assignment, Depth, ReadError};
pub use child::run_if_asked;
pub use follower::{Answer, NoHeartbeat};
pub use followers::Follower;
pub use readers::{MAX_READERS, Reader, Readers};
