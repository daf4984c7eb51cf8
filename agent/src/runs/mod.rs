//! This node's part of each training run: its workers, their steps, and their live figures.

mod history;
pub mod live;
mod members;
pub mod paces;
pub mod roster;
mod scout;
pub mod watcher;
