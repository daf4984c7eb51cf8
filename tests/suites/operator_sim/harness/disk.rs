//! A simulated node's stored files, in memory. Each trace is small but real, and so is its digest.

use std::collections::BTreeMap;
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use gputrace_analysis::{Context, Digested};
use gputrace_protocol::storage::{
    self, DIGEST, FileKey, FolderSummary, INFO, StoredFolder, TRACE, TraceInfo,
};
use gputrace_protocol::{FileSelection, Order, RequestName, TraceEntry};
use jiff::Timestamp;
use serde_json::json;
use sha2::{Digest, Sha256};

#[derive(Default)]
pub struct Disk {
    /// By name.
    pub folders: BTreeMap<String, Folder>,
    /// Its folders are listed, but no file can be opened.
    pub is_unreadable: bool,
}

/// One request's files.
pub struct Folder {
    pub namespace: String,
    pub stored: Timestamp,
    /// The request's whole name. An agent of the first release notes none.
    pub request: Option<String>,
    pub namespace_uid: Option<String>,
    pub erase_with_request: bool,
    pub files: BTreeMap<String, Vec<u8>>,
}

impl Disk {
    /// The folder of an order's request, which is made if need be.
    pub fn folder_for(&mut self, order: &Order) -> &mut Folder {
        self.folders.entry(order.request.folder()).or_insert_with(|| Folder {
            namespace: order.request.namespace.clone(),
            stored: Timestamp::from_microsecond(Timestamp::now().as_microsecond()).unwrap(),
            request: None,
            namespace_uid: order.namespace_uid.clone(),
            erase_with_request: order.erase_with_request,
            files: BTreeMap::new(),
        })
    }

    pub fn read(&self, key: &FileKey) -> Option<&[u8]> {
        let folder = self.folders.get(&key.folder).filter(|folder| folder.namespace == key.namespace)?;
        folder.files.get(&key.file).map(Vec::as_slice)
    }

    pub fn outline(&self, FileSelection { request, files }: &FileSelection) -> Vec<Digested> {
        let read = |file: &String| {
            serde_json::from_slice(self.read(&request.file(file).beside(DIGEST)).unwrap()).unwrap()
        };
        let mut digests: Vec<_> = files.iter().map(read).collect();
        gputrace_analysis::outline_node(&mut digests);
        digests
    }

    /// The folders of the requests that had this name, as far as their notes tell.
    pub fn find(&self, wanted: &RequestName) -> Vec<StoredFolder> {
        let is_wanted = |(name, folder): &(&String, &Folder)| {
            let is_of_request = storage::split_folder(name)
                .is_some_and(|(name, _)| name == storage::short(&wanted.name))
                && folder.request.as_ref().is_none_or(|request| *request == wanted.name);
            folder.namespace == wanted.namespace && (is_of_request || **name == wanted.name)
        };
        let describe = |(name, folder): (&String, &Folder)| StoredFolder {
            folder: name.clone(),
            stored: folder.stored,
            traces: folder.files.keys().filter(|file| file.ends_with(TRACE)).cloned().collect(),
            request: folder.request.clone(),
            namespace_uid: folder.namespace_uid.clone(),
            ..StoredFolder::default()
        };
        self.folders.iter().filter(is_wanted).map(describe).collect()
    }

    pub fn list(&self) -> Vec<FolderSummary> {
        let summary = |(name, folder): (&String, &Folder)| FolderSummary {
            namespace: folder.namespace.clone(),
            folder: name.clone(),
            stored: folder.stored,
            erase_with_request: folder.erase_with_request,
        };
        self.folders.iter().map(summary).collect()
    }
}

impl Folder {
    /// Stores a trace under the name that `entry` has, with its sidecars, and notes its size and checksum there.
    pub fn store(&mut self, node: &str, entry: &mut TraceEntry) {
        let trace = small_trace(&entry.trace_id);
        entry.size_bytes = trace.len().try_into().ok();
        entry.sha256 = hex::encode(Sha256::digest(&trace));

        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &trace).unwrap();
        let context = Context {
            rank: entry.rank,
            node: Some(node.into()),
            pod: Some(entry.pod.clone()),
            ..Context::default()
        };
        let digested = Digested { context, digest: Some(gputrace_analysis::digest(file.path()).unwrap()) };
        let info = TraceInfo {
            node: node.into(),
            trace: entry.clone(),
            request: self.request.clone(),
            namespace_uid: self.namespace_uid.clone(),
            erase_with_request: self.erase_with_request,
            ..TraceInfo::default()
        };
        let name = entry.file_name();
        self.files.insert(format!("{name}{INFO}"), serde_json::to_vec(&info).unwrap());
        self.files.insert(format!("{name}{DIGEST}"), serde_json::to_vec(&digested).unwrap());
        self.files.insert(name.to_owned(), trace);
    }
}

/// Four steps of 1 ms, gzipped.
fn small_trace(trace_id: &str) -> Vec<u8> {
    let event = |category: &str, name: &str, start: i64, length: i64| json!({"ph": "X", "cat": category, "name": name, "pid": 1, "tid": 1, "ts": start, "dur": length});
    let mut events = vec![event("Trace", "PyTorch Profiler (0)", 0, 4000)];
    for start in [0, 1000, 2000, 3000] {
        events.push(event("cpu_op", "aten::mm", start, 800));
        events.push(event("user_annotation", "Optimizer.step#SGD.step", start + 800, 150));
    }
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(json!({"trace_id": trace_id, "traceEvents": events}).to_string().as_bytes()).unwrap();
    gzip.finish().unwrap()
}
