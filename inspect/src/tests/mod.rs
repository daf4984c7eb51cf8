//! Verdicts on made-up jobs, above all the shapes that only GPUs and large jobs have, and on stored inspections
//! from a GPU. The suites in `tests/` have running jobs.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod fixture;
mod hangs;
mod moving;
mod on_h100;
mod outlines;
mod output;
mod patience;
mod recorder;
mod steps;
