//! Captures of the kind `Inspection`, which read a process from outside. They hold no process, and wait for no trace.

pub mod order;
pub(crate) mod reading;
mod surroundings;
pub mod survey;
