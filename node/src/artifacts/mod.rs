//! The files that captures leave on the node.

pub mod catalog;
pub mod data_folder;
mod disk;
pub mod store;
pub mod turns;
