//! This node's part of each training run: its workers, and their live figures.

pub mod live;
mod members;
pub mod roster;
