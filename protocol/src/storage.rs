//! Where traces are kept, and how their files are named.
//!
//! A file has the same key on its node and in a bucket: `NAMESPACE/NAME-UID/FILE`.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::entry::TraceEntry;
pub use crate::storage_state::{StorageState, StorageStatus};

/// The suffix of a trace's file.
pub const TRACE: &str = ".pt.trace.json.gz";
/// The suffix of an inspection's file.
pub const INSPECTION: &str = ".inspection.json.gz";
/// The suffixes of the files that lie beside a trace. None ends in `.json` or `.gz`, which
/// other tools would take for a trace.
pub const INFO: &str = ".info";
pub const DIGEST: &str = ".digest";
pub const GPU_SAMPLES: &str = ".gpus";
pub const SIDECARS: [&str; 3] = [INFO, DIGEST, GPU_SAMPLES];

/// The start of the names of a large request's pages and report. They share one sidecar, `manifest.info`.
pub const MANIFEST: &str = "manifest";
/// A copy of such a request's finished status, as JSON, for when the request is gone.
pub const MANIFEST_STATUS: &str = "manifest.status";

/// A name is cut to this, so that 2,048 paths fit in a status. Uid and pid keep them apart.
pub const MAX_NAME: usize = 63;
/// The start of the name of each request that a trigger makes. Such a one yields to people's requests, and its
/// files to theirs.
pub const AUTOMATIC_PREFIX: &str = "auto--";
/// The most requests that one list of stored files has.
pub const MAX_LISTED: usize = 1000;
const UID_LENGTH: usize = 36;

/// What a stored file holds. Each kind has its suffix, and the same sidecars.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, strum::EnumIter)]
#[serde(rename_all = "camelCase")]
pub enum ArtifactKind {
    #[default]
    Trace,
    /// Of a node's inspections, only the first stored one has a digest, which covers them all.
    Inspection,
}

impl ArtifactKind {
    pub fn suffix(self) -> &'static str {
        match self {
            Self::Trace => TRACE,
            Self::Inspection => INSPECTION,
        }
    }

    /// The kind of the file with this name. A sidecar has none.
    pub fn of_file(name: &str) -> Option<Self> {
        <Self as strum::IntoEnumIterator>::iter().find(|kind| name.ends_with(kind.suffix()))
    }
}

/// A stored file's name, whose parts are safe in a path and in a URL.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct FileKey {
    pub namespace: String,
    pub folder: String,
    pub file: String,
}

impl FileKey {
    pub fn is_valid(&self) -> bool {
        [&self.namespace, &self.folder, &self.file].into_iter().all(|part| is_name(part))
    }

    /// The key of this file's sidecar with that suffix.
    #[must_use]
    pub fn beside(&self, suffix: &str) -> Self {
        Self { file: format!("{}{suffix}", self.file), ..self.clone() }
    }
}

impl fmt::Display for FileKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.namespace, self.folder, self.file)
    }
}

/// Where a stored file is looked for first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Bucket,
    Node(String),
}

impl Place {
    /// The place of a trace that this node recorded, and that is in this state.
    pub fn of(node: &str, state: StorageState) -> Self {
        if state == StorageState::Uploaded { Self::Bucket } else { Self::Node(node.to_owned()) }
    }

    /// Reads a place as routes and messages have it: a node's name, or nothing for the bucket.
    pub fn parse(node: &str) -> Self {
        if node.is_empty() { Self::Bucket } else { Self::Node(node.to_owned()) }
    }

    pub fn node(&self) -> Option<&str> {
        match self {
            Self::Bucket => None,
            Self::Node(node) => Some(node),
        }
    }
}

/// The contents of an [`INFO`] file: what the status says of a trace, for when the request is gone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct TraceInfo {
    pub node: String,
    pub trace: TraceEntry,
    pub kind: ArtifactKind,
    /// The request's whole name, which its folder's name may cut short. Release 1 noted none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
    /// The uid that the request's namespace had. Release 1 noted none.
    #[serde(rename = "namespaceUid", skip_serializing_if = "Option::is_none")]
    pub namespace_uid: Option<String>,
    /// It was ordered under a policy by which it goes with its request.
    #[serde(rename = "eraseWithRequest", skip_serializing_if = "std::ops::Not::not")]
    pub erase_with_request: bool,
    #[serde(flatten)]
    pub description: Description,
}

/// What a list shows of a request, for when the request is gone. Release 1 noted none of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct Description {
    /// As the request's status has it, and so are the next two.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub target: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub job: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub length: String,
    /// The trigger that made it, if one did.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub trigger: String,
}

/// A request that has stored files.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StoredRequest {
    /// Of a request of release 1, only the first [`MAX_NAME`] characters.
    pub name: String,
    pub folder: String,
    pub namespace_uid: Option<String>,
    /// When its first file came.
    pub stored: Timestamp,
    pub kind: ArtifactKind,
    /// Its traces or inspections.
    pub files: usize,
    pub is_in_bucket: bool,
    #[serde(flatten)]
    pub description: Description,
}

/// The traces of one request in one place.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct StoredFolder {
    /// Empty for the bucket.
    pub node: String,
    pub folder: String,
    pub stored: Timestamp,
    pub traces: Vec<String>,
    /// This place has the file [`MANIFEST_STATUS`].
    #[serde(rename = "hasManifest", skip_serializing_if = "std::ops::Not::not")]
    pub has_manifest: bool,
    /// The request's whole name, which its folder's name may cut short. Release 1 noted none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
    /// The uid that the request's namespace had. Release 1 noted none.
    #[serde(rename = "namespaceUid", skip_serializing_if = "Option::is_none")]
    pub namespace_uid: Option<String>,
    /// Why the node could not say what it has. The other fields are then empty.
    pub error: Option<String>,
}

impl StoredFolder {
    pub fn place(&self) -> Place {
        Place::parse(&self.node)
    }
}

/// The name that release 1 gave to [`StoredFolder`].
pub use self::StoredFolder as Kept;

/// A request's folder on a node, without its files.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FolderSummary {
    pub namespace: String,
    pub folder: String,
    /// When its first file came.
    pub stored: Timestamp,
    /// It was ordered under a policy by which it goes with its request.
    pub erase_with_request: bool,
}

/// Asks for a stored file's bytes, from an offset on.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Fetch {
    pub key: FileKey,
    pub offset: u64,
}

/// Whether a trigger made the request that has this name, or this folder.
pub fn is_automatic(name: &str) -> bool {
    name.starts_with(AUTOMATIC_PREFIX)
}

/// Whether a file is a page, the report or the status of a manifest, or their sidecar.
pub fn is_of_manifest(file: &str) -> bool {
    let rest = file.strip_prefix(MANIFEST).unwrap_or_default();
    file == MANIFEST_STATUS
        || rest == INFO
        || rest
            .strip_prefix('.')
            .is_some_and(|sum| sum.len() > 8 && sum.chars().all(|c| c.is_ascii_hexdigit()))
}

/// Whether a name from elsewhere is a plain one, which cannot leave its folder or be hidden in it.
pub fn is_name(name: &str) -> bool {
    name.len() <= 253
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
}

/// The name, cut to [`MAX_NAME`] bytes.
pub fn short(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_NAME)]
}

/// The name of a request's folder.
pub fn folder(name: &str, uid: &str) -> String {
    format!("{}-{uid}", short(name))
}

/// The shortened name and the uid of a request's folder.
pub fn split_folder(folder: &str) -> Option<(&str, &str)> {
    let (name, uid) = folder.split_at_checked(folder.len().checked_sub(UID_LENGTH)?)?;
    uid.chars().all(|c| c == '-' || c.is_ascii_hexdigit()).then_some((name.strip_suffix('-')?, uid))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_folder() {
        for name in ["", ".", "..", "../a", "a/b", "a\\b", ".journal", "-rf", "a%2fb", "a\0", "C:a", "é"] {
            assert!(!is_name(name), "{name:?}");
        }
        assert!(is_name("pod_main_pid1.pt.trace.json.gz"));
    }

    #[test]
    fn a_folder_gives_its_request_back() {
        let uid = "0b5c2f52-1111-4222-8333-444455556666";
        assert_eq!(split_folder(&folder("slow-step", uid)), Some(("slow-step", uid)));
        assert_eq!([uid, "notes", &"é".repeat(40), &"z".repeat(50)].map(split_folder), [None; 4]);
    }
}
