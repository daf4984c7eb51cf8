//! Downloads one file. It is resumed, verified, and only then given its name.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use backon::{BackoffBuilder, ExponentialBuilder};
use http_body_util::BodyExt;
use indicatif::ProgressBar;
use sha2::{Digest, Sha256};
use tokio::time::{sleep, timeout};

use super::gateway::Gateway;
use super::manifest::StoredTrace;
use super::refusal::Refusal;

/// The pauses after tries that brought no byte. Together they outlast an operator's restart.
const RETRY_PAUSES: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(500)).with_max_times(6);
const STALL_TIMEOUT: Duration = Duration::from_mins(1);

/// The hidden `.part` file of a download. It outlives an interrupted run, so that the next resumes it.
struct PartialFile {
    file: File,
    length: u64,
    hash: Sha256,
}

/// Downloads a trace into a folder, unless it is there already, and gives its path.
pub async fn fetch(
    gateway: &Gateway,
    trace: &StoredTrace,
    folder: &Path,
    bar: &ProgressBar,
) -> anyhow::Result<PathBuf> {
    // The route is made only of plain names, and so then is the local name.
    let (route, name, sha256) = (trace.route()?, trace.local_name(), &trace.entry.sha256);
    let (path, draft) = (folder.join(&name), folder.join(format!(".{name}.part")));
    let taken = || format!("{} is another file; move it, or choose another --output-dir", path.display());
    if let Ok(found) = path.symlink_metadata() {
        ensure!(found.is_file() && PartialFile::read(File::open(&path)?)?.sha256() == *sha256, taken());
        bar.inc(trace.size_bytes());
        return Ok(path);
    }
    ensure!(
        !draft.symlink_metadata().is_ok_and(|found| !found.is_file()),
        "{} is not a plain file; remove it",
        draft.display()
    );
    let file = File::options().read(true).append(true).create(true).open(&draft)?;
    ensure!(
        !matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock)),
        "another download is writing {}; wait for it",
        draft.display()
    );
    let mut part = PartialFile::read(file)?;
    bar.inc(part.length);

    let completed = async {
        let resumed = part.length > 0;
        part.complete(gateway, &route, trace.size_bytes(), bar).await?;
        if resumed && part.sha256() != *sha256 {
            part.clear(bar)?;
            part.complete(gateway, &route, trace.size_bytes(), bar).await?;
        }
        if part.sha256() != *sha256 {
            part.clear(bar)?;
            bail!(
                "its checksum is not the one in the status, so the stored file is damaged; apply a new request"
            );
        }
        Ok(part.file.sync_all()?)
    };
    if let Err(error) = completed.await {
        if part.length == 0 {
            fs::remove_file(&draft)?;
        }
        return Err(error);
    }
    tempfile::TempPath::try_from_path(draft)?.persist_noclobber(&path).with_context(taken)?;
    Ok(path)
}

impl PartialFile {
    fn read(mut file: File) -> io::Result<Self> {
        let mut hash = Sha256::new();
        Ok(Self { length: io::copy(&mut file, &mut hash)?, file, hash })
    }

    fn sha256(&self) -> String {
        hex::encode(self.hash.clone().finalize())
    }

    fn clear(&mut self, bar: &ProgressBar) -> io::Result<()> {
        bar.dec(self.length);
        (self.length, self.hash) = (0, Sha256::new());
        self.file.set_len(0)
    }

    /// Downloads the rest of the file. Each try that brings a byte starts the pauses anew.
    async fn complete(
        &mut self,
        gateway: &Gateway,
        route: &str,
        size: u64,
        bar: &ProgressBar,
    ) -> anyhow::Result<()> {
        let mut pauses = RETRY_PAUSES.build();
        while self.length < size {
            let before = self.length;
            let Err(error) = self.append(gateway, route, size, bar).await else { break };
            let is_final = error.downcast_ref::<io::Error>().is_some()
                || Refusal::code_of(&error).is_some_and(|code| code < 500 && code != 429);
            if self.length > before {
                pauses = RETRY_PAUSES.build();
            }
            match pauses.next() {
                Some(pause) if !is_final => sleep(pause).await,
                _ => return Err(error),
            }
        }
        Ok(())
    }

    /// Makes one try, and appends what comes.
    async fn append(
        &mut self,
        gateway: &Gateway,
        route: &str,
        size: u64,
        bar: &ProgressBar,
    ) -> anyhow::Result<()> {
        let answer = gateway.get(route, self.length).await?;
        if answer.status() != http::StatusCode::PARTIAL_CONTENT {
            self.clear(bar)?;
        }
        let mut body = answer.into_body();
        // A server that sends more than it promised fails the checksum, and cannot fill the disk.
        while self.length <= size
            && let Some(frame) = timeout(STALL_TIMEOUT, body.frame()).await.context("the download stalled")?
        {
            let chunk = frame.context("the download broke off")?.into_data().unwrap_or_default();
            self.file.write_all(&chunk).context("cannot write; free some space, and run `get` to resume")?;
            self.hash.update(&chunk);
            self.length += chunk.len() as u64;
            bar.inc(chunk.len() as u64);
        }
        Ok(())
    }
}
