//! The list of a request that is too large for its status. It is kept with the traces, in pages.

use std::io::{self, Read};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use gputrace_protocol::storage::{MANIFEST, Place};
use gputrace_protocol::{Missing, NodeEntry, Reason};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// Far more than the operator writes into one file.
const MAX_UNPACKED_BYTES: u64 = 64 << 20;

/// Where the full list is, and what it adds up to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Manifest {
    /// How many nodes the latest attempt has. While the request runs, the counts here are updated each time that
    /// another quarter of it is done.
    pub nodes: i64,
    /// How many processes those nodes have.
    pub processes: i64,
    /// How many processes gave a trace or an inspection.
    pub stored: i64,
    /// How many traces were analyzed and then deleted, as `keepTraces: Suspects` asks.
    pub discarded: i64,
    /// How many processes gave neither a trace nor an inspection.
    pub failed: i64,
    /// How many pods and nodes no agent traced.
    pub missing: i64,
    /// How many files are still on their way to the bucket.
    pub uploading: i64,
    /// The failed processes and the missing pods and nodes, grouped by reason, the commonest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<FailureGroup>,
    /// The files of the list, in the request's folder, lowest ranks first. Each is gzipped JSON, with a part of
    /// `nodes`, `targetNodes` and `missing`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pages: Vec<PageRef>,
    /// The file with the report on the request, once it has finished.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub report: String,
    /// The nodes that have a copy of these files.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub keepers: Vec<String>,
    /// True when the bucket has a copy too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub in_bucket: bool,
    /// True while the files are older than the counts, because no place took the new ones.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub outdated: bool,
    /// Why a copy could not be stored.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
}

/// All that was lost for one reason.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub struct FailureGroup {
    /// Why they gave no trace.
    pub reason: Reason,
    /// How many processes, pods or nodes.
    pub count: i64,
    /// The names of the first few processes, pods or nodes.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub concerns: String,
    /// What happened to the first of them, and what to do about it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PageRef {
    /// Its name, which has a checksum of its contents in it.
    pub file: String,
    /// The lowest rank in it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_rank: Option<i32>,
    /// The highest rank in it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_rank: Option<i32>,
}

/// A process whose file is worth opening.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Highlight {
    /// True if a finding singles it out. The others are healthy peers to compare with.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub suspect: bool,
    /// Its global rank, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<i32>,
    /// Its pod.
    pub pod: String,
    /// Its node.
    pub node: String,
    /// The name of its file in the request's folder. Empty if it recorded nothing.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub file: String,
}

/// The contents of one page. A later release must read it: a new field needs a default.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Page {
    pub nodes: Vec<NodeEntry>,
    pub target_nodes: Vec<String>,
    pub missing: Vec<Missing>,
}

/// The contents of the report's file. It has one of the two reports.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StoredReport {
    pub traces: Option<gputrace_analysis::Report>,
    pub inspection: Option<gputrace_inspect::Report>,
    /// The inspection's stacks, which its own JSON leaves out.
    pub profile: Vec<gputrace_inspect::ProfileStack>,
}

/// A page or a report, as it is stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packed {
    pub name: String,
    pub bytes: Vec<u8>,
}

impl Manifest {
    /// The places that have its files, in the order in which to try them.
    pub fn places(&self) -> Vec<Place> {
        let bucket = self.in_bucket.then_some(Place::Bucket);
        bucket.into_iter().chain(self.keepers.iter().cloned().map(Place::Node)).collect()
    }
}

impl Highlight {
    /// The most that a status has.
    pub const MOST: usize = 32;
}

impl Page {
    pub fn append(&mut self, Self { nodes, target_nodes, missing }: Self) {
        self.nodes.extend(nodes);
        self.target_nodes.extend(target_nodes);
        self.missing.extend(missing);
    }
}

impl PageRef {
    pub fn may_have(&self, rank: i32) -> bool {
        self.first_rank.zip(self.last_rank).is_some_and(|(first, last)| (first..=last).contains(&rank))
    }
}

/// Equal contents get the same name, so a file is never changed once a status names it.
pub fn pack(contents: &impl Serialize) -> io::Result<Packed> {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    io::Write::write_all(&mut gzip, &serde_json::to_vec(contents)?)?;
    let bytes = gzip.finish()?;
    Ok(Packed { name: name_of(&bytes), bytes })
}

/// Verifies a file against its name, and reads it.
pub fn unpack<T: DeserializeOwned>(name: &str, bytes: &[u8]) -> io::Result<T> {
    verify(name, bytes)?;
    let mut json = Vec::new();
    GzDecoder::new(bytes).take(MAX_UNPACKED_BYTES).read_to_end(&mut json)?;
    Ok(serde_json::from_slice(&json)?)
}

/// Checks that a file has the contents for which it was named.
pub fn verify(name: &str, bytes: &[u8]) -> io::Result<()> {
    if name_of(bytes) != name {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "it is damaged"));
    }
    Ok(())
}

fn name_of(bytes: &[u8]) -> String {
    format!("{MANIFEST}.{}", hex::encode(&Sha256::digest(bytes)[..12]))
}
