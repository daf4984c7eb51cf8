//! An order on this node, from its admission until each file has left its pod.
//!
//! [`service::Captures`] takes orders of every kind. What belongs to one kind has a folder:
//! [`kineto`] for traces, and [`inspection`].

mod choice;
pub mod destination;
pub mod inspection;
mod journal;
pub mod kineto;
mod progress;
pub mod service;
mod state;
mod tombstones;
pub mod tools;
pub mod uploads;
