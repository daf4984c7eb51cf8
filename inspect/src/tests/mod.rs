//! Verdicts on made-up jobs, above all the shapes that only GPUs and large jobs have. The suites in `tests/` have real ones.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod fixture;
mod hangs;
mod moving;
mod outlines;
mod output;
mod patience;
mod recorder;
mod steps;
