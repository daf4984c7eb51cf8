//! For `doctor`: tries each kind of call that a program makes to the bucket, and names the first that fails.

use std::time::Duration;

use futures::TryStreamExt;
use jiff::Timestamp;
use tokio::time::{Instant, timeout_at};

use crate::bucket::{Bucket, BucketError};

/// No namespace's name begins with a dot.
const FOLDER: &str = ".probes";
const CONTENT: &[u8] = b"kubectl gputrace doctor wrote this. You may delete it.\n";
/// For all of a trial's steps.
const TIMEOUT: Duration = Duration::from_secs(5);
/// An agent may not delete, so the operator removes its object once no trial can be using it.
const LEFTOVER_AGE: Duration = Duration::from_mins(10);

impl Bucket {
    /// Takes the steps of an upload. Each node has its own object, since stores limit the writes to one.
    pub async fn try_as_agent(&self, node: &str) -> Result<(), String> {
        let (deadline, key) = (Instant::now() + TIMEOUT, format!("{FOLDER}/nodes/{node}"));
        let (mut source, size) = (CONTENT, CONTENT.len() as u64);
        step("write an object", deadline, self.put(&key, CONTENT.into())).await?;
        step("read an object's size", deadline, self.check_size(&key, size)).await?;
        step(
            "replace an object with an upload in parts",
            deadline,
            self.put_in_parts(&key, &mut source, size),
        )
        .await
    }

    /// Takes the steps of a listing, a large request's manifest, a download and retention.
    pub async fn try_as_operator(&self) -> Result<(), String> {
        let (deadline, now) = (Instant::now() + TIMEOUT, Timestamp::now());
        let key = format!("{FOLDER}/operator/{}", now.as_nanosecond());
        let listed: Vec<_> = step("list objects", deadline, self.list(FOLDER).try_collect()).await?;
        step("write an object", deadline, self.put(&key, CONTENT.into())).await?;
        step("read an object", deadline, self.download(&key, 0)).await?;
        let leftovers = listed.into_iter().filter(|object| object.modified + LEFTOVER_AGE < now);
        // Some stores take a call for each object, and a trial has little time.
        let keys: Vec<_> = [key].into_iter().chain(leftovers.map(|object| object.key)).take(100).collect();
        step("delete objects", deadline, self.delete_all(&keys)).await
    }
}

async fn step<T>(
    what: &str,
    deadline: Instant,
    call: impl Future<Output = Result<T, BucketError>>,
) -> Result<T, String> {
    match timeout_at(deadline, call).await {
        Ok(result) => result.map_err(|error| format!("it failed to {what}: {error}")),
        Err(_) => Err(format!("it failed to {what}: the store did not answer in time")),
    }
}
