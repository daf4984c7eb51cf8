//! Captures of the kind `Trace`, which libkineto records inside the process.

mod collection;
mod config;
pub mod delivery;
mod digestion;
mod eligibility;
mod explanation;
pub mod listing;
mod meter;
mod output;
pub(super) mod part;
pub mod preflight;
pub mod survey;
mod verdict;
pub(super) mod waiter;
mod window;
pub(super) mod withdrawal;
