//! Finds what holds a job back, from its ranks' digests alone. It makes no sentences.

mod activity;
mod alignment;
mod blame;
mod cause;
pub(crate) mod clocks;
mod comparison;
mod costs;
mod estimates;
mod hang;
mod highlights;
mod levels;
mod matching;
pub(crate) mod node_clocks;
mod patterns;
pub(crate) mod rank;
pub(crate) mod review;
pub(crate) mod split;
mod stalls;
mod steady;
mod transfers;
