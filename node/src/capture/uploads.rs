//! A stored artifact on its way to a bucket, for the program that has one.

use std::sync::Arc;

use gputrace_protocol::storage::{FileKey, StorageState, TraceInfo};
use gputrace_protocol::{Purpose, TraceEntry, clip};
use jiff::Timestamp;

use crate::capture::state::Capture;

const MAX_ERROR_BYTES: usize = 400;

/// An artifact that an order on this node has stored.
pub struct StoredArtifact {
    pub key: FileKey,
    /// What belongs in its `.info` file.
    pub info: TraceInfo,
    /// The operator may ask for its outline, so its digest stays on the node after an upload.
    pub may_be_outlined: bool,
    capture: Arc<Capture>,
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
            let describe = |(index, entry): (usize, &TraceEntry)| Self {
                key: progress.order.request.file(entry.file_name()),
                info: progress.info(node, index),
                may_be_outlined: progress.order.purpose == Purpose::BatchedTrace,
                capture: Arc::clone(capture),
            };
            entries
                .filter(|(_, entry)| !entry.sha256.is_empty() && is_wanted(entry.storage))
                .map(describe)
                .collect()
        })
    }

    /// Notes where it is, in its entry. Gives false if a later attempt has taken that entry.
    pub fn mark(&self, location: Location<'_>) -> bool {
        let mut is_listed = false;
        self.capture.update(|progress| {
            let is_its = |entry: &TraceEntry| {
                entry.sha256 == self.info.trace.sha256 && entry.file_name() == self.key.file
            };
            let Some(process) = progress.processes.iter_mut().find(|process| is_its(&process.entry)) else {
                return;
            };
            is_listed = true;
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
        is_listed
    }
}
