//! Moves stored traces to the bucket, one at a time. The journal says which are still to go.

use std::sync::Arc;
use std::time::Duration;

use gputrace_api::TraceEntry;
use gputrace_api::storage::{FileKey, INFO, SIDECARS, StorageState, TraceInfo};
use gputrace_service::{Bucket, BucketError};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::Capture;
use crate::agent::Agent;

const FIRST_RETRY: Duration = Duration::from_secs(2);
const LAST_RETRY: Duration = Duration::from_mins(1);
/// For a sidecar, which shows whether the store answers at all.
const SMALL_UPLOAD: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Uploads {
    pub(super) due: Notify,
}

struct Due {
    capture: Arc<Capture>,
    index: usize,
    key: FileKey,
    trace: TraceEntry,
}

fn due(agent: &Agent) -> Vec<Due> {
    let mut all = Vec::new();
    for capture in agent.captures.list() {
        let record = capture.record.lock();
        let waiting = record.jobs.iter().enumerate().filter(|(_, job)| job.entry.storage.awaits_upload());
        all.extend(waiting.map(|(index, job)| Due {
            capture: Arc::clone(&capture),
            index,
            key: record.order.request.file(job.entry.file_name()),
            trace: job.entry.clone(),
        }));
    }
    // Someone is waiting for a new trace, and has been told of the others.
    all.sort_by_key(|due| due.trace.storage);
    all
}

pub async fn run(agent: Arc<Agent>) {
    let Some(bucket) = &agent.bucket else {
        return due(&agent).iter().for_each(|due| due.set(&agent, StorageState::OnNode, None, ""));
    };
    let mut pause = FIRST_RETRY;
    loop {
        match move_all(&agent, bucket).await {
            Ok(()) => {
                pause = FIRST_RETRY;
                agent.uploads.due.notified().await;
            }
            Err(error) => {
                tracing::warn!(%error, "cannot upload; the traces stay on the node");
                agent.metrics.upload_errors.inc();
                let cause = format!("{} fails: {error}", bucket.url());
                for due in due(&agent).iter().filter(|due| due.trace.storage == StorageState::Uploading) {
                    due.set(&agent, StorageState::UploadFailing, None, &cause);
                }
                let _ = timeout(pause, agent.uploads.due.notified()).await;
                pause = (pause * 2).min(LAST_RETRY);
            }
        }
    }
}

async fn move_all(agent: &Agent, bucket: &Bucket) -> Result<(), BucketError> {
    while let Some(due) = due(agent).into_iter().next() {
        let (store, key) = (&agent.store, &due.key);
        if !store.path(key).exists() {
            // It has expired, as the status shows.
            due.set(agent, StorageState::OnNode, None, "");
            continue;
        }
        let info = key.beside(INFO);
        if !store.path(&info).exists() {
            let contents =
                TraceInfo { node: agent.node.clone(), trace: due.trace.clone(), ..TraceInfo::default() };
            bucket
                .put(&info.to_string(), serde_json::to_vec(&contents).map_err(std::io::Error::from)?)
                .await?;
        }
        // The sidecars go first: they are what marks an object as ours.
        for file in SIDECARS.map(|suffix| key.beside(suffix)).iter().filter(|file| store.path(file).exists())
        {
            let sent = timeout(SMALL_UPLOAD, bucket.upload(&file.to_string(), &store.path(file))).await;
            sent.map_err(std::io::Error::from)??;
        }
        bucket.upload(&key.to_string(), &store.path(key)).await?;
        due.set(agent, StorageState::Uploaded, Some(format!("{}/{key}", bucket.url())), "");
        tracing::info!(file = %key, "uploaded");
        if let Err(error) = store.catalog.remove(&key.folder, |file| file.starts_with(&key.file)) {
            tracing::warn!(%error, file = %key, "the node's copy stays until it expires");
        }
    }
    Ok(())
}

impl Due {
    fn set(&self, agent: &Agent, state: StorageState, path: Option<String>, error: &str) {
        self.capture.update(agent, |record| {
            let Some(job) = record.jobs.get_mut(self.index) else { return };
            job.entry.storage = state;
            job.entry.path = path.unwrap_or_else(|| job.entry.path.clone());
            (record.upload_error, record.changed) = (gputrace_api::clip(error, 400), jiff::Timestamp::now());
        });
    }
}

/// Returns when what has left its pod is in the bucket and in its status, or the bucket has failed
/// once more. The node may be about to go.
pub async fn finish(agent: &Agent) {
    if agent.bucket.is_none() {
        return;
    }
    tracing::info!("finishing uploads");
    let (errors, step) = (agent.metrics.upload_errors.get(), Duration::from_millis(100));
    agent.uploads.due.notify_one();
    // Twice in a row, since a trace is in neither state for a moment between the two.
    let mut quiet = 0;
    while quiet < 2 && agent.metrics.upload_errors.get() == errors {
        quiet = if agent.store.is_reading() || !due(agent).is_empty() { 0 } else { quiet + 1 };
        sleep(step).await;
    }
    for _ in 0..50 {
        if agent.captures.list().iter().all(|capture| capture.is_reported()) {
            return;
        }
        sleep(step).await;
    }
}
