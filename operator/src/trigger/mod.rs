//! Triggers: they make a request when a run stalls or slows, or on a schedule.
//!
//! `decision` is a pure function of a rule, a run's history and the time. The run controller has `reviewer` apply
//! it to each run, and `follow_up` make the request and bring its verdict back. `upkeep` writes each trigger's status,
//! and deletes its old requests.
//!
//! An incident makes one request because the run's status names that request first. The write names the version
//! that it read, so no two leaders can both make it, and the name makes a second creation fail.

mod board;
mod budget;
mod comparison;
mod decision;
mod follow_up;
mod reviewer;
mod rule;
mod status;
#[cfg(test)]
mod tests;
mod upkeep;

pub use self::board::Board;
pub use self::decision::findings;
pub use self::follow_up::FollowUp;
pub use self::reviewer::{Reviewer, RunView};
pub use self::upkeep::Upkeep;
