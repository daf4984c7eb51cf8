//! What the operator and the agent both need to run as a service.

mod bucket;
mod bucket_trial;
mod https;
mod lifecycle;
mod probes;
mod published;
mod retry;
mod tasks;
pub mod tls;

pub use bucket::{Bucket, BucketError, Download, Object, Storage};
pub use gputrace_protocol::retention::Retention;
pub use https::serve_tls;
pub use lifecycle::{Logging, allow_many_connections, run};
pub use probes::{Probes, Readiness, serve_probes};
pub use published::{cache, keep_published, watch};
pub use retry::{backoff, retry};
pub use tasks::{Tasks, spawn_or_exit};

/// The release of this program.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
