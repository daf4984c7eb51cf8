//! A request's life, as one pure function: [`next`]. `docs/architecture.md` has its diagram.
//!
//! Nothing here calls anything or reads a clock. The shell carries out each [`Effect`], and comes
//! back with an [`Observation`].

mod capturing;
mod effect;
mod ending;
mod inspecting;
mod keeping;
mod length;
mod machine;
mod moment;
mod ordering;
mod planning;
mod preparing;
mod removal;
mod stage;
#[cfg(test)]
mod tests;

pub use self::effect::{Effect, Observation, Reports};
pub use self::machine::next;
pub use self::moment::{Facts, Transition};
pub use self::ordering::description;
pub use self::removal::{withdrawal_of_deleted, withdrawal_of_orphan};
pub use self::stage::{Stage, State};
