//! Stores and reads the files of a large request's manifest: in the bucket, and on a few of its nodes.

use std::time::Duration;

use anyhow::{Context, anyhow};
use futures::future::{join_all, try_join_all};
use gputrace_api::manifest::{Manifest, Packed, Page, unpack, verify};
use gputrace_protocol::calls::KeepManifestFile;
use gputrace_protocol::storage::{INFO, MANIFEST, Place, TraceInfo};
use gputrace_protocol::{Capability, ManifestFile, RequestRef};
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::files::Files;

/// How many nodes hold a copy.
const KEEPERS: usize = 3;
/// For all files, to one place or from one.
const PLACE_TIMEOUT: Duration = Duration::from_secs(5);

/// Why a manifest cannot be read.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("The list of the request's processes has expired, or went with the nodes that held it")]
    Gone,
    #[error("The list of the request's processes cannot be read: {0}")]
    Failed(String),
}

/// The manifest of one request.
pub struct ManifestStore<'a> {
    pub files: &'a Files,
    pub request: &'a RequestRef,
}

impl ManifestStore<'_> {
    /// Reads all pages, and joins them.
    pub async fn lists(&self, manifest: &Manifest) -> Result<Page, Unreadable> {
        if manifest.pages.is_empty() {
            return Err(Unreadable::Failed(manifest.message.clone()));
        }
        let mut lists = Page::default();
        for page in try_join_all(manifest.pages.iter().map(|page| self.read(manifest, &page.file))).await? {
            lists.append(page);
        }
        Ok(lists)
    }

    /// Reads what one file holds.
    pub async fn read<T: DeserializeOwned>(&self, manifest: &Manifest, name: &str) -> Result<T, Unreadable> {
        let file = self.file(manifest, name).await?;
        unpack(name, &file.bytes).map_err(|error| Unreadable::Failed(error.to_string()))
    }

    /// Fetches one file from the first place that has it whole.
    pub async fn file(&self, manifest: &Manifest, name: &str) -> Result<Packed, Unreadable> {
        let verified = |bytes: Vec<u8>| verify(name, &bytes).map(|()| Packed { name: name.into(), bytes });
        let mut cause = Unreadable::Gone;
        for place in manifest.places() {
            let read = timeout(PLACE_TIMEOUT, self.files.read(&place, self.request.file(name))).await;
            let found = read.context("it did not come in time").flatten();
            match found.and_then(|bytes| Ok(bytes.map(verified).transpose()?)) {
                Ok(Some(file)) => return Ok(file),
                Ok(None) => {}
                Err(error) => cause = Unreadable::Failed(format!("{error:#}")),
            }
        }
        Err(cause)
    }

    /// The bucket, and the nodes that should hold a copy: those that do, some of the request's `own`, or any.
    pub fn places(&self, manifest: &Manifest, own: &[&str]) -> Vec<Place> {
        let agents = &self.files.agents;
        let spread = own.iter().step_by(own.len() / KEEPERS + 1).chain(own).map(ToString::to_string);
        let (candidates, mut keepers) =
            (manifest.keepers.iter().cloned().chain(spread).chain(agents.nodes().names()), Vec::new());
        for node in candidates {
            let can_keep = agents.nodes().agent(&node).is_some_and(|agent| agent.can(Capability::Reducing));
            if keepers.len() < KEEPERS && can_keep && !keepers.contains(&node) && !agents.is_failing(&node) {
                keepers.push(node);
            }
            if keepers.len() == KEEPERS {
                break;
            }
        }
        let bucket = self.files.bucket.as_ref().map(|_| Place::Bucket);
        bucket.into_iter().chain(keepers.into_iter().map(Place::Node)).collect()
    }

    /// Stores the files in each place. Gives the places that took them all, and the first error.
    pub async fn store(
        &self,
        places: Vec<Place>,
        info: &TraceInfo,
        files: impl Fn(&Place) -> Vec<Packed>,
    ) -> (Vec<Place>, Option<String>) {
        let results = join_all(places.iter().map(|place| self.store_in(place, info, files(place)))).await;
        let error = results.iter().find_map(|result| Some(format!("{:#}", result.as_ref().err()?)));
        (
            places
                .into_iter()
                .zip(results)
                .filter(|(_, result)| result.is_ok())
                .map(|(place, _)| place)
                .collect(),
            error,
        )
    }

    async fn store_in(&self, place: &Place, info: &TraceInfo, files: Vec<Packed>) -> anyhow::Result<()> {
        let (Place::Node(node), _) = (place, &self.files.bucket) else {
            let stored = timeout(PLACE_TIMEOUT, self.store_in_bucket(info, files)).await;
            return stored
                .context("it did not answer in time")
                .flatten()
                .context("The bucket did not take it");
        };
        let send = |Packed { name, bytes }| {
            let file = ManifestFile { request: self.request.clone(), name, info: info.clone(), bytes };
            self.files.agents.call_each::<KeepManifestFile>(vec![(node.clone(), file)], PLACE_TIMEOUT)
        };
        let outage = join_all(files.into_iter().map(send))
            .await
            .into_iter()
            .flatten()
            .find_map(|(_, reply)| reply.err());
        outage.map_or(Ok(()), |outage| Err(anyhow!("The node {node} did not take it. {outage}")))
    }

    async fn store_in_bucket(&self, info: &TraceInfo, files: Vec<Packed>) -> anyhow::Result<()> {
        let bucket = self.files.bucket.as_ref().context("there is none")?;
        let put = |name: String, bytes| async move {
            bucket.put(&self.request.file(&name).to_string(), bytes).await
        };
        // The sidecar goes first: it is what marks the files as ours.
        put(format!("{MANIFEST}{INFO}"), serde_json::to_vec(info)?).await?;
        try_join_all(files.into_iter().map(|Packed { name, bytes }| put(name, bytes))).await?;
        Ok(())
    }
}
