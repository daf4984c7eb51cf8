//! The S3 server that `scripts/test.sh` starts on loopback, with its bucket `traces`.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::TryStreamExt;
use gputrace_protocol::storage::StorageState;
use gputrace_service::Storage;
use tokio::runtime::Runtime;

use super::agent::Agent;
use super::client;
use super::request::Request;

pub struct Bucket {
    bucket: gputrace_service::Bucket,
    runtime: Runtime,
}

impl Bucket {
    /// Opens a prefix of the bucket. Do that before an operator is given its flag.
    pub fn at(prefix: &str) -> Self {
        let is_local = std::env::var("AWS_ENDPOINT").is_ok_and(|url| url.starts_with("http://127.0.0.1:"));
        assert!(
            is_local && std::env::var_os("AWS_ACCESS_KEY_ID").is_some(),
            "run these tests with `make test`"
        );
        let runtime = client::runtime();
        let storage = Storage {
            storage_url: Some(format!("s3://traces/{prefix}")),
            keep_for: Duration::ZERO.into(),
            keep_mib: 0,
        };
        Self { bucket: storage.bucket().unwrap(), runtime }
    }

    /// The flag that gives it to an operator.
    pub fn flag(&self) -> String {
        format!("--storage-url={}", self.bucket.url())
    }

    pub fn put(&self, folder: &str, files: &BTreeMap<String, Vec<u8>>) {
        for (name, bytes) in files {
            self.runtime.block_on(self.bucket.put(&format!("{folder}/{name}"), bytes.clone())).unwrap();
        }
    }

    /// The names of the files in a folder.
    pub fn files(&self, folder: &str) -> Vec<String> {
        let names = self.bucket.list(folder).map_ok(|object| object.key[folder.len() + 1..].to_owned());
        self.runtime.block_on(names.try_collect()).unwrap()
    }

    /// Moves a finished request's files here from a node, as its agent would, and gives their folder.
    pub fn upload(&self, agent: &Agent, request: &Request) -> String {
        let reference = agent.node().captures[&request.uid].order.request.clone();
        let folder = format!("{}/{}", reference.namespace, reference.folder());
        let stored = agent.node().disk.folders.remove(&reference.folder()).unwrap();
        self.put(&folder, &stored.files);
        for trace in &mut agent.node().captures.get_mut(&request.uid).unwrap().entry.traces {
            trace.path = format!("{}/{folder}/{}", self.bucket.url(), trace.file_name());
            trace.storage = StorageState::Uploaded;
        }
        request.when("its upload", |status| {
            status.storage.as_ref().is_some_and(|storage| storage.state == StorageState::Uploaded)
        });
        folder
    }
}
