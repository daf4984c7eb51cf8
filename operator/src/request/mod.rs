//! The request controller.
//!
//! `life` decides what happens to a request, as a pure function. `shell` carries that out, and
//! `controller` says when. `deletion` and `orphans` tell the agents of requests that are gone.

mod claims;
mod context;
mod controller;
mod deletion;
mod expiry;
mod large_status;
mod life;
mod manifest_writer;
mod orphans;
mod plan;
mod queue;
mod session;
mod shell;
mod status;
mod status_writer;
mod wakeups;
mod watch;

pub use self::context::Dependencies;
pub use self::controller::start;
pub use self::watch::RequestWatch;
