//! The daemon's side of libkineto's on-demand tracing.
//!
//! [`wire`] reads and writes datagrams, [`Config`] is the text that starts a trace, and
//! [`ConfigManager`] decides which process gets which config. Nothing here opens a socket or
//! reads a clock.

mod config;
mod manager;
mod other_keys;
mod process;
pub mod rpc;
mod settings;
pub mod wire;

pub use config::{ActivityConfig, BadTracePath, Config, Options, TICK, TraceId, TracePath, Window};
pub use manager::{Caps, ConfigManager, Handover, KEEP_ALIVE, Offer, Refusal, Triggered};
pub use other_keys::OtherKeys;
pub use process::{ContainerPid, HostPid, JobId, Lineage, Pids, Process, ProcessId, Relative, Selection};
pub use settings::{BadSettings, MAX_DURATION, MAX_ITERATIONS, MAX_TEXT, MAX_WARMUP, Settings};
