//! The commands that work on trace files, and need no cluster.

mod analyze;
pub mod command;
mod draft;
mod merge;
pub mod output;
