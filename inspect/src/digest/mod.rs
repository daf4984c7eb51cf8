//! Reduces a node's inspections to what the comparison of ranks needs.

pub mod activity;
pub mod node;
pub mod places;
pub mod progress;
pub mod rank;
