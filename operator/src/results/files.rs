//! Reads a stored file from its node or from the bucket.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, bail};
use futures::{StreamExt, TryStreamExt, stream};
use gputrace_api::agent::{Fetch, MAX_BODY};
use gputrace_api::storage::{FileKey, Kept, TRACE, short, split_folder};
use gputrace_protocol::RequestName;
use gputrace_protocol::calls::FindFolders;
use gputrace_service::{Bucket, Download};
use serde::de::DeserializeOwned;

use crate::agents::{Agents, FileSize};

#[derive(Clone)]
pub struct Files {
    pub agents: Arc<Agents>,
    pub bucket: Option<Bucket>,
}

impl Files {
    /// The node first: a file leaves it only once the bucket has it. `None` means that neither has it.
    pub async fn open(&self, node: &str, fetch: &Fetch, size: FileSize) -> anyhow::Result<Option<Download>> {
        let on_node = if self.agents.nodes().agent(node).is_some() {
            let opened = self.agents.file(node, fetch, size).await;
            opened.with_context(|| format!("The agent of the node {node} cannot be reached"))
        } else {
            Ok(None)
        };
        let Some(bucket) = self.bucket.as_ref().filter(|_| !matches!(on_node, Ok(Some(_)))) else {
            return on_node;
        };
        match bucket.download(&fetch.key.to_string(), fetch.offset).await {
            Ok(None) => on_node,
            found => found.with_context(|| format!("The operator cannot read {}", bucket.url())),
        }
    }

    /// A sidecar's contents.
    pub async fn read<T: DeserializeOwned>(&self, node: &str, key: FileKey) -> anyhow::Result<T> {
        let found =
            self.open(node, &Fetch { key, offset: 0 }, FileSize::Small).await?.context("it is not there")?;
        if found.length > MAX_BODY as u64 {
            bail!("it is larger than {MAX_BODY} bytes");
        }
        Ok(serde_json::from_slice(&found.bytes.map_ok(Vec::from).try_concat().await?)?)
    }

    /// What is left of the requests that had this name. With no status to say where, every agent is asked.
    pub async fn kept(&self, namespace: &str, name: &str) -> anyhow::Result<Vec<Kept>> {
        let request = RequestName { namespace: namespace.into(), name: name.into() };
        let bodies = self.agents.nodes().names().into_iter().map(|node| (node, request.clone())).collect();
        let mut all = Vec::new();
        for (node, reply) in self.agents.call_each::<FindFolders>(bodies, Agents::FAN_OUT_TIMEOUT).await {
            let kept = reply.map_or_else(
                |outage| vec![Kept { error: Some(outage.failure.message), ..Kept::default() }],
                |reply| reply.answer,
            );
            all.extend(kept.into_iter().map(|kept| Kept { node: node.clone(), ..kept }));
        }

        let mut folders = BTreeMap::<_, Kept>::new();
        let mut objects = stream::iter(&self.bucket).flat_map(|bucket| bucket.list(namespace)).boxed();
        while let Some(object) = objects.try_next().await.context("The operator cannot list the bucket")? {
            if let [_, folder, file] = object.key.split('/').collect::<Vec<_>>()[..]
                && file.ends_with(TRACE)
                && split_folder(folder).is_some_and(|(found, _)| found == short(name))
            {
                let kept = folders.entry(folder.to_owned()).or_default();
                (kept.folder, kept.stored) = (folder.to_owned(), object.modified);
                kept.traces.push(file.to_owned());
            }
        }
        all.extend(folders.into_values());
        Ok(all)
    }
}
