//! Stored traces: reading them, telling whose they are, summarizing them, and deleting them.

mod bucket_folders;
mod deleted_requests;
mod digests;
mod erasure;
mod files;
mod gpu_log;
mod guarded;
mod inspection_summary;
mod live_requests;
mod manifests;
mod namespace_files;
mod ownership;
mod retention;
mod storage_status;
mod summary;

pub use self::bucket_folders::erase;
pub use self::erasure::Erasure;
pub use self::files::Files;
pub use self::inspection_summary::summarize_inspection;
pub use self::manifests::{ManifestStore, Unreadable};
pub use self::namespace_files::NamespaceFiles;
pub use self::ownership::{FolderMatch, NamespaceIdentity};
pub use self::retention::{ExpiredRequests, enforce_retention};
pub use self::storage_status::StorageStatuses;
pub use self::summary::{Summarized, compare_traces, summarize};
