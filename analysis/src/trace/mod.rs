//! Makes a trace's digest. The events are read once, by [`collector`], and each subject then has its pass.

mod account;
mod calls;
mod collectives;
pub(crate) mod collector;
mod compute;
mod device;
mod figures;
pub(crate) mod frames;
mod host;
pub(crate) mod kernel_names;
mod launches;
pub(crate) mod names;
pub(crate) mod optimizers;
mod places;
mod repetition;
pub(crate) mod roles;
mod sample;
mod shapes;
pub(crate) mod spans;
mod standstill;
mod steps;
