//! What the parts of a node tell the program that runs them.

use std::sync::Arc;

use gputrace_gpu::Inventory;
use gputrace_protocol::{Purpose, RequestRef, TraceEntry};
use jiff::Timestamp;

/// Gets each change on the thread that made it, often under a lock. It must neither block nor call the node.
pub type Listener = Arc<dyn Fn(Change) + Send + Sync>;

/// Something that happened on the node.
#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "it is passed on, and never kept")]
pub enum Change {
    /// A process began to poll, or is free again.
    Processes,
    /// An order has a new report.
    Report { request: RequestRef, purpose: Purpose, report: Report },
    /// The node no longer remembers this request's order.
    Forgotten { uid: String, purpose: Purpose },
    /// A trace waits for its upload.
    UploadDue,
    /// The GPUs were listed for the first time, or have changed.
    Inventory(Arc<Inventory>),
}

/// What has become of an order so far. In a cluster it becomes the node's entry in the status.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub attempt: i32,
    /// One for each process.
    pub traces: Vec<TraceEntry>,
    pub warnings: Vec<String>,
    /// When the first trace was stored.
    pub stored: Option<Timestamp>,
    /// Why the traces are not in the bucket yet.
    pub upload_error: String,
    /// When the first process began to record.
    pub first_start: Option<Timestamp>,
    /// When the last process began to record.
    pub last_start: Option<Timestamp>,
    /// When the first process stopped recording.
    pub first_end: Option<Timestamp>,
}
