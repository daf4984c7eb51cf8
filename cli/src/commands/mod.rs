//! The subcommands, and what runs them.

mod cancel;
pub mod command;
mod completion;
mod delivery;
mod diff;
mod doctor;
mod get;
mod list;
mod listing;
mod nodes;
mod ps;
mod run;
mod runs;
mod top;
mod why;
