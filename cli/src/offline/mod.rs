//! The commands that work on trace files, and need no cluster.

mod analyze;
pub mod command;
mod diff;
mod draft;
mod merge;
mod output;
