//! What is left of a request that is deleted.

use futures::{StreamExt, stream};
use gputrace_api::storage::{FileKey, INFO, Kept, StorageState, TraceInfo};

use super::{AT_ONCE, Item};
use crate::gateway::{Gateway, file_route};
use crate::output::explain;

#[derive(Default)]
pub struct Remains {
    pub items: Vec<Item>,
    /// Why there may be more.
    pub gaps: Vec<String>,
}

impl Remains {
    /// Of the last request that had this name.
    pub async fn find(gateway: &Gateway, namespace: &str, name: &str) -> anyhow::Result<Self> {
        let kept: Vec<Kept> = gateway.json(&format!("kept/{name}")).await?;
        let folder =
            &kept.iter().max_by_key(|kept| kept.stored).map(|kept| kept.folder.clone()).unwrap_or_default();
        let mut files: Vec<_> = (kept.iter().filter(|kept| kept.folder == *folder))
            .flat_map(|kept| kept.traces.iter().map(move |file| (file.clone(), kept.node.clone())))
            .collect();
        // During an upload, a trace is in both places.
        files.sort();
        files.dedup_by(|a, b| a.0 == b.0);

        let mut remains = Self::default();
        // A request that reached the bucket does not depend on its nodes.
        if files.iter().all(|(_, node)| !node.is_empty()) {
            let silent =
                |kept: &Kept| Some(format!("{} may have traces of it. {}", kept.node, kept.error.as_ref()?));
            remains.gaps.extend(kept.iter().filter_map(silent));
        }
        let describe = |(file, place): (String, String)| async move {
            let key = FileKey { namespace: namespace.into(), folder: folder.clone(), file };
            let read = async { gateway.json(&file_route(&key.beside(INFO), &place)?).await };
            let TraceInfo { node, mut trace, .. } = read
                .await
                .map_err(|error| format!("{} cannot be verified: {}", key.file, explain(&error)))?;
            trace.storage = if place.is_empty() { StorageState::Uploaded } else { StorageState::OnNode };
            Ok(Item { key, node, trace })
        };
        for described in stream::iter(files).map(describe).buffered(AT_ONCE).collect::<Vec<_>>().await {
            match described {
                Ok(item) => remains.items.push(item),
                Err(gap) => remains.gaps.push(gap),
            }
        }
        Ok(remains)
    }
}
