//! Stored traces: reading them wherever they are, summarizing them, expiring them, and saying where they are.

mod files;
mod retention;
mod storage_status;
mod summary;

pub use self::files::Files;
pub use self::retention::{ExpiredRequests, erase, keep_tidy};
pub use self::storage_status::StorageStatuses;
pub use self::summary::{Summarized, summarize};
