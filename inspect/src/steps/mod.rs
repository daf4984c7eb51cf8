//! Finds a process's training steps in the stream of its collectives. It reads no clock and no memory.

mod bursts;
mod collective;
mod finder;
mod tracker;

pub use collective::{Collective, Operation};
pub use tracker::{Heartbeat, Pause, Step, Tracker};
