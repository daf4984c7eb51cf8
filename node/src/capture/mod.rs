//! An order on this node, from its admission until each file has left its pod.
//!
//! [`service::Captures`] takes orders of every kind. What belongs to one kind has a folder, so far only [`kineto`].

pub mod destination;
mod journal;
pub mod kineto;
mod progress;
pub mod service;
mod state;
mod tombstones;
pub mod uploads;
