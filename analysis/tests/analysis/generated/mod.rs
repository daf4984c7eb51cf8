//! Made-up GPU jobs with a planted cause or none. The tests score a few, and `make bench` a thousand.

pub mod plan;
mod programs;
pub mod score;
mod simulation;
