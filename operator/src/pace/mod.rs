//! A run's step time, its baseline, and whether it is moving, slow or stalled. All of it is pure.

mod baseline;
mod history;
mod progress;
mod reading;
#[cfg(test)]
pub mod simulation;
#[cfg(test)]
mod tests;

pub use self::history::{History, micros, whole_seconds};
pub use self::progress::{Findings, end, update};
