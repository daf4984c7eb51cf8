//! Moves stored traces to the bucket, one at a time. The journal says which are still to go.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use backon::BackoffBuilder;
use gputrace_node::artifacts::store::{Condition, Store};
use gputrace_node::capture::service::Captures;
use gputrace_node::capture::uploads::{Location, StoredArtifact};
use gputrace_protocol::storage::{INFO, SIDECARS, StorageState};
use gputrace_service::{Bucket, BucketError, backoff};
use prometheus_client::metrics::counter::Counter;
use tokio::sync::{Mutex, Notify};
use tokio::task::block_in_place;
use tokio::time::{sleep, timeout};

/// Jitter makes each pause up to twice as long, so a trace is tried again at least each minute.
const FIRST_RETRY_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(30);
/// For a sidecar, which shows whether the store answers at all.
const SIDECAR_TIMEOUT: Duration = Duration::from_secs(20);
/// How often a stopping agent looks for traces that were still being stored.
const FINISH_INTERVAL: Duration = Duration::from_millis(100);

pub struct Uploader {
    pub bucket: Bucket,
    pub captures: Arc<Captures>,
    pub store: Arc<Store>,
    /// Notified when a trace has been stored.
    pub due: Arc<Notify>,
    pub errors: Counter,
    /// Held while traces are moved.
    pub moving: Mutex<()>,
}

impl Uploader {
    /// Uploads each trace as it comes, for good.
    pub async fn run(&self) {
        loop {
            let mut pauses = backoff(FIRST_RETRY_PAUSE, LONGEST_RETRY_PAUSE).build();
            while self.move_all().await.is_err() {
                // A new trace is tried at once.
                let _ = timeout(pauses.next().unwrap_or(LONGEST_RETRY_PAUSE), self.due.notified()).await;
            }
            self.due.notified().await;
        }
    }

    /// Returns when all that has left its pod is in the bucket, or the bucket has failed once more.
    pub async fn finish(&self) {
        tracing::info!("finishing uploads");
        // Twice in a row, since a trace is neither read nor due for a moment between the two.
        let mut quiet_looks = 0;
        while quiet_looks < 2 && self.move_all().await.is_ok() {
            sleep(FINISH_INTERVAL).await;
            let is_quiet = !self.store.turns.is_busy() && self.captures.due_uploads().is_empty();
            quiet_looks = if is_quiet { quiet_looks + 1 } else { 0 };
        }
    }

    /// Moves every trace that is due. After an error, the entries of the rest say why they wait.
    async fn move_all(&self) -> Result<(), BucketError> {
        let _one_at_a_time = self.moving.lock().await;
        while let Some(artifact) = self.captures.due_uploads().first() {
            let Err(error) = self.move_one(artifact).await else { continue };
            tracing::warn!(%error, "cannot upload; the traces stay on the node");
            self.errors.inc();
            let cause = format!("{} fails: {error}", self.bucket.url());
            for untold in self
                .captures
                .due_uploads()
                .iter()
                .filter(|due| due.info.trace.storage == StorageState::Uploading)
            {
                block_in_place(|| untold.mark(Location::UploadFailing(&cause)));
            }
            return Err(error);
        }
        Ok(())
    }

    async fn move_one(&self, artifact: &StoredArtifact) -> Result<(), BucketError> {
        let (Self { bucket, store, .. }, key) = (self, &artifact.key);
        let location = match block_in_place(|| store.check(key, &artifact.info.trace))? {
            Condition::Whole => {
                self.upload(artifact).await?;
                tracing::info!(file = %key, "uploaded");
                Location::Uploaded(format!("{}/{key}", bucket.url()))
            }
            condition => {
                tracing::warn!(file = %key, ?condition, "the trace is lost, and is not uploaded");
                Location::Lost
            }
        };
        block_in_place(|| {
            let remove = if artifact.may_be_outlined { Store::remove_but_digest } else { Store::remove };
            // Otherwise the file of that name is, or is about to be, a later attempt's trace.
            if artifact.mark(location)
                && let Err(error) = remove(store, key)
            {
                tracing::warn!(%error, file = %key, "the node's copy stays until it expires");
            }
        });
        Ok(())
    }

    async fn upload(&self, StoredArtifact { key, info, .. }: &StoredArtifact) -> Result<(), BucketError> {
        let Self { bucket, store, .. } = self;
        // The sidecars go first: they are what marks an object as ours.
        for sidecar in SIDECARS.map(|suffix| key.beside(suffix)) {
            let bytes = match tokio::fs::read(store.path(&sidecar)).await {
                Ok(bytes) if serde_json::from_slice::<serde_json::Value>(&bytes).is_ok() => bytes,
                _ if sidecar == key.beside(INFO) => serde_json::to_vec(info).map_err(io::Error::from)?,
                _ => continue,
            };
            timeout(SIDECAR_TIMEOUT, bucket.put(&sidecar.to_string(), bytes))
                .await
                .map_err(io::Error::from)??;
        }
        bucket.upload(&key.to_string(), &store.path(key)).await
    }
}
