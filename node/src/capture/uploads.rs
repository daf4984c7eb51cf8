//! A stored artifact on its way to a bucket, for the program that has one.

use std::sync::Arc;

use gputrace_protocol::clip;
use gputrace_protocol::storage::{FileKey, StorageState, TraceInfo};
use jiff::Timestamp;

use crate::capture::state::Capture;

const MAX_ERROR_BYTES: usize = 400;

/// An artifact that an order on this node has stored.
pub struct StoredArtifact {
    pub key: FileKey,
    /// What belongs in its `.info` file.
    pub info: TraceInfo,
    capture: Arc<Capture>,
    index: usize,
}

/// Where an artifact is now.
pub enum Location<'a> {
    /// On the node, and it stays there.
    OnNode,
    /// In the bucket, at this URL.
    Uploaded(String),
    /// On the node, because of this error of the bucket's.
    UploadFailing(&'a str),
    /// Removed or damaged.
    Lost,
}

impl StoredArtifact {
    /// Those of an order's artifacts whose storage state passes the test.
    pub(super) fn of(
        capture: &Arc<Capture>,
        node: &str,
        is_wanted: impl Fn(StorageState) -> bool,
    ) -> Vec<Self> {
        capture.read(|progress| {
            let entries = progress.processes.iter().map(|process| &process.entry).enumerate();
            let describe = |(index, entry): (usize, &gputrace_protocol::TraceEntry)| Self {
                key: progress.order.request.file(entry.file_name()),
                info: progress.info(node, index),
                capture: Arc::clone(capture),
                index,
            };
            entries
                .filter(|(_, entry)| !entry.sha256.is_empty() && is_wanted(entry.storage))
                .map(describe)
                .collect()
        })
    }

    /// Notes where it is, in its entry.
    pub fn mark(&self, location: Location<'_>) {
        self.capture.update(|progress| {
            let Some(process) = progress.processes.get_mut(self.index) else { return };
            progress.upload_error.clear();
            progress.changed = Timestamp::now();
            process.entry.storage = match location {
                Location::OnNode => StorageState::OnNode,
                Location::Lost => StorageState::Expired,
                Location::Uploaded(url) => {
                    process.entry.path = url;
                    StorageState::Uploaded
                }
                Location::UploadFailing(error) => {
                    progress.upload_error = clip(error, MAX_ERROR_BYTES);
                    StorageState::UploadFailing
                }
            };
        });
    }
}
