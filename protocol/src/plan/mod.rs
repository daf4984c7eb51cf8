//! Decides what to order next for a request: a sample, the trace, or its refusal.
//!
//! It is a pure function of what the agents say of the processes, samples included. So whoever
//! gives the orders, the operator or a standalone agent, has nothing to remember.

mod affording;
mod next_move;
mod steps;
mod terms;
#[cfg(test)]
mod tests;

pub use self::affording::advice_on_duration;
pub use self::next_move::plan;
pub use self::terms::{Extent, Goal, Length, Plan, Wish, default_duration, watched_step};
