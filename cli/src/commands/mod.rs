//! The subcommands, and what runs them.

pub mod command;
mod completion;
mod delivery;
mod diff;
mod doctor;
mod get;
mod nodes;
mod ps;
mod requests;
mod run;
mod runs;
mod top;
mod why;
