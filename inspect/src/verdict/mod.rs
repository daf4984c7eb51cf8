//! Compares the ranks of a job: first whether it moves, and then who holds it up or slows it.

mod absence;
pub mod analysis;
mod blame;
mod blame_wording;
mod caveats;
mod costs;
pub mod detail;
mod jobs;
mod lateness;
mod motion;
mod rank;
mod stall_wording;
mod straggler_wording;
mod stragglers;
mod wait_wording;
mod words;
