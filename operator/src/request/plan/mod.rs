//! Decides which processes to trace, and when. Pure functions of what was observed and the time.

mod choice;
mod clocks;
mod findings;
mod pick;
mod step_alignment;

pub use self::findings::Findings;
pub use self::pick::Pick;
pub use self::step_alignment::{Alignment, align, is_one_job};
