//! Where a stored trace is now.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Where a request's traces are now.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub struct StorageStatus {
    /// One of `OnNode`, Uploading, `UploadFailing`, Uploaded, Expired and `NodeGone`. If the traces differ, this is
    /// the worst of their states.
    pub state: StorageState,
    /// How many traces are in that state, and what to do about it.
    pub message: String,
}

/// From best to worst.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Deserialize,
    Serialize,
    JsonSchema,
    strum::Display,
)]
pub enum StorageState {
    Uploaded,
    #[default]
    OnNode,
    Uploading,
    UploadFailing,
    Expired,
    NodeGone,
}

impl StorageState {
    pub fn awaits_upload(self) -> bool {
        matches!(self, Self::Uploading | Self::UploadFailing)
    }

    pub fn is_lost(self) -> bool {
        self >= Self::Expired
    }

    #[expect(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
    pub(crate) fn is_default(&self) -> bool {
        *self == Self::OnNode
    }
}
