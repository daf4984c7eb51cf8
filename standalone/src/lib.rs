//! The agent in dynolog's place: no Kubernetes, one socket, and dynolog's RPC.
//!
//! It is `gputrace-standalone`, and also `gputrace-agent --standalone`. Linked as `dynolog` or
//! `dyno`, either takes those programs' command lines. Most of an idle daemon's memory is pages of
//! its program, so this crate uses plain threads, and no async runtime or HTTP library.

mod app;
mod command_line;
mod connections;
mod dyno;
mod gflags;
mod planning;
mod probes;
mod request;
mod rpc;
mod running;
mod settings;
mod why;

pub use command_line::{is_asked_for, main};
