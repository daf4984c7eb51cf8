//! The calls with which a large request has its nodes do the work: reduce their ranks, drop traces, and hold its list.

use serde::{Deserialize, Serialize};

use crate::reference::RequestRef;
use crate::storage::TraceInfo;

/// Some of a request's traces or inspections on one node.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct FileSelection {
    pub request: RequestRef,
    /// Their names in the request's folder.
    pub files: Vec<String>,
}

/// A file that the operator has made for a request, to be kept in its folder.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct ManifestFile {
    pub request: RequestRef,
    /// It begins with [`MANIFEST`](crate::storage::MANIFEST).
    pub name: String,
    /// Says whose the folder is.
    pub info: TraceInfo,
    #[serde(with = "hex")]
    pub bytes: Vec<u8>,
}
