//! What changed between two reports.

pub(crate) mod changes;
pub(crate) mod result;
