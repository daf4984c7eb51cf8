//! Reduces a node's inspections to what the comparison of ranks needs.

pub mod activity;
pub mod effort;
pub mod helper;
pub mod node;
pub mod outline;
pub mod places;
pub mod progress;
pub mod purpose;
pub mod rank;
