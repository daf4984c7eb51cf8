//! A node's part in a large request: it reduces its own ranks, and may hold a copy of the manifest.

use std::io::Write;

use anyhow::{Context, anyhow, ensure};
use gputrace_analysis::Digested;
use gputrace_node::artifacts::catalog::Origin;
use gputrace_node::artifacts::store::{Address, Store};
use gputrace_protocol::storage::{DIGEST, FileKey, INFO, MANIFEST, TraceInfo, is_of_manifest};
use gputrace_protocol::{FileSelection, ManifestFile};
use serde::de::DeserializeOwned;

pub fn outline_traces(
    store: &Store,
    FileSelection { request, files }: &FileSelection,
) -> anyhow::Result<Vec<Digested>> {
    let read = |file: &String| read_digest(store, &request.file(file).beside(DIGEST));
    let mut digests = files.iter().map(read).collect::<anyhow::Result<Vec<_>>>()?;
    gputrace_analysis::outline_node(&mut digests);
    Ok(digests)
}

pub fn outline_inspections(
    store: &Store,
    FileSelection { request, files }: &FileSelection,
) -> anyhow::Result<gputrace_inspect::Digest> {
    let key = files.iter().map(|file| request.file(file).beside(DIGEST)).find(|key| store.catalog.has(key));
    Ok(read_digest::<gputrace_inspect::Digest>(store, &key.context("the node has no digest of them")?)?
        .outline())
}

fn read_digest<T: DeserializeOwned>(store: &Store, key: &FileKey) -> anyhow::Result<T> {
    ensure!(store.catalog.has(key), "the node has no {}", key.file);
    serde_json::from_slice(&std::fs::read(store.path(key))?)
        .with_context(|| format!("{} is damaged", key.file))
}

pub fn keep_manifest_file(
    store: &Store,
    ManifestFile { request, name, info, bytes }: ManifestFile,
) -> anyhow::Result<()> {
    let key = request.file(&name);
    ensure!(key.is_valid() && is_of_manifest(&name), "a name is not valid");
    let TraceInfo { request: whole_name, namespace_uid, erase_with_request, description, .. } = info.clone();
    let origin = Origin { request: whole_name, namespace_uid, erase_with_request, description };
    let shared = Address { key: request.file(MANIFEST), origin: origin.clone() };
    store
        .put(&Address { key, origin }, |mut file| file.write_all(&bytes))
        .map_err(|failure| anyhow!(failure.message))?;
    if !store.catalog.has(&shared.key.beside(INFO)) {
        store.annotate(&shared, INFO, &info);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use gputrace_inspect::{Inspection, Process, Reading, Surroundings};
    use gputrace_node::artifacts::data_folder::{DataFolder, Place};
    use gputrace_protocol::RequestRef;
    use serde_json::json;

    use super::*;

    fn request() -> RequestRef {
        RequestRef { namespace: "team".into(), name: "large".into(), uid: "1234".into() }
    }

    fn open(folder: &tempfile::TempDir) -> Store {
        Store::open(DataFolder::new(folder.path(), Place::Trusted).unwrap(), 0)
    }

    #[test]
    fn a_manifests_file_outlives_its_agent_and_can_replace_no_other_file() {
        let (folder, page) = (tempfile::tempdir().unwrap(), "manifest.0123456789abcdef");
        let file = |name: &str| ManifestFile {
            request: request(),
            name: name.into(),
            info: TraceInfo::default(),
            bytes: vec![0, 255],
        };
        keep_manifest_file(&open(&folder), file(page)).unwrap();
        let store = open(&folder);
        assert!([page, "manifest.info"].iter().all(|name| store.catalog.has(&request().file(name))));
        assert_eq!(std::fs::read(store.path(&request().file(page))).unwrap(), [0, 255]);
        for name in ["a_pid1.pt.trace.json.gz", "manifest./../other", ""] {
            assert_eq!(
                keep_manifest_file(&store, file(name)).unwrap_err().to_string(),
                "a name is not valid"
            );
        }
    }

    #[test]
    fn inspections_are_outlined_from_the_one_digest_of_their_node() {
        let folder = tempfile::tempdir().unwrap();
        let (store, names) = (open(&folder), ["a.inspection.json.gz", "b.inspection.json.gz"]);
        let selection = FileSelection { request: request(), files: names.map(Into::into).into() };
        assert_eq!(
            outline_inspections(&store, &selection).unwrap_err().to_string(),
            "the node has no digest of them"
        );
        let of_rank = |rank| {
            Inspection::new(
                Process::default(),
                Surroundings::default(),
                Reading { rank: Some(rank), ..Reading::default() },
            )
        };
        let address = Address { key: request().file(names[1]), origin: Origin::default() };
        store.annotate(&address, DIGEST, &gputrace_inspect::Digest::of(&[0, 1].map(of_rank)));
        let outline = json!(outline_inspections(&store, &selection).unwrap());
        let ranks: Vec<_> =
            outline["ranks"].as_array().unwrap().iter().map(|one| &one["process"]["rank"]).collect();
        assert_eq!(ranks, [0, 1]);
    }
}
