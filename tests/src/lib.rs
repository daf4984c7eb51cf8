//! The harness for tests across components. It drives gputrace as a user does, with kubectl and Helm.

pub mod api;
pub mod browser;
pub mod cluster;
mod command;
pub mod fleet;
pub mod gpus;
mod history;
pub mod host;
mod json;
pub mod plugin;
pub mod s3;
mod sandbox;
mod status;
pub mod stuck;

pub use command::{Background, OnDrop, Program, helm, helm3, kubectl, program, repository, skip, until};
pub use json::merged;
pub use sandbox::Sandbox;
pub use status::{Status, assert_failed, traces, warnings};
