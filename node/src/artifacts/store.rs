//! Takes traces into the data folder, and says whether a stored one is still whole.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use gputrace_analysis::{Contents, VerifyError, copy_verified};
use gputrace_protocol::storage::{ArtifactKind, DIGEST, FileKey, MAX_NAME, short};
use gputrace_protocol::{Candidate, Failure, Reason, RequestRef, TraceEntry};
use sha2::{Digest, Sha256};
use tempfile::TempPath;

use crate::artifacts::catalog::{Catalog, Origin};
use crate::artifacts::data_folder::{CATALOG, DataFolder, INCOMING, JOURNAL, LOGS, Place};
use crate::artifacts::disk::{Guarded, room};
use crate::artifacts::turns::{STALL_TIME, Turns};
use crate::host::space::{MIB, is_full};

pub struct Store {
    pub folder: DataFolder,
    pub catalog: Catalog,
    pub turns: Turns,
    min_free_bytes: u64,
}

/// Where an artifact goes, and whose it is.
pub struct Address {
    pub key: FileKey,
    pub origin: Origin,
}

/// A verified copy that has no place yet. It is deleted unless [`Store::keep`] takes it.
pub struct Incoming {
    path: TempPath,
    pub contents: Contents,
}

/// A trace in its place.
pub struct Stored {
    pub path: String,
    pub size: u64,
    pub sha256: String,
}

/// What a stored file is like now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Whole,
    /// It is not what was stored.
    Damaged,
    Missing,
}

impl Store {
    /// Reads what an earlier agent stored. It needs no right to write: [`Self::check_writable`] tests that.
    pub fn open(folder: DataFolder, min_free_bytes: u64) -> Self {
        if let Err(error) = folder.clear_drafts() {
            tracing::debug!(%error, "cannot delete the drafts of an earlier agent");
        }
        Self { catalog: Catalog::open(folder.clone()), folder, turns: Turns::new(STALL_TIME), min_free_bytes }
    }

    pub fn path(&self, key: &FileKey) -> PathBuf {
        self.folder.join(key.to_string())
    }

    /// Writes a small file, and deletes it again.
    pub fn check_writable(&self) -> io::Result<()> {
        self.folder.draft_of(b"test").map(drop)
    }

    /// Fails when a trace of this size would take the node's disk too low.
    pub fn check_room(&self, trace_bytes: u64) -> Result<(), Failure> {
        let room =
            self.folder.make().and_then(|()| room(&File::open(self.folder.root())?, self.min_free_bytes));
        // Traces shrink by a factor of 10 to 20.
        if room.map_err(|error| self.failure(&error))? <= trace_bytes / 8 {
            let (root, reserve) = (self.folder.root().display(), self.min_free_bytes / MIB);
            return Err(Reason::DiskFull.because(format!(
                "The node's disk under {root} has no room above its reserve of {reserve} MiB and the kubelet's \
                 eviction thresholds"
            )));
        }
        Ok(())
    }

    /// Compresses a trace into the store, and verifies it on the way.
    pub fn receive(&self, trace: impl Read, rank: Option<i32>) -> Result<Incoming, VerifyError> {
        let turn = self.turns.take();
        let (file, path) = self.folder.draft().map_err(VerifyError::Write)?.into_parts();
        let mut gzip =
            GzEncoder::new(BufWriter::new(Guarded::new(&file, self.min_free_bytes)), Compression::new(4));
        let contents = copy_verified(turn.reading(trace), &mut gzip, rank)?;
        let finish =
            || gzip.finish()?.into_inner().map_err(io::IntoInnerError::into_error).and(file.sync_all());
        finish().map_err(VerifyError::Write)?;
        Ok(Incoming { path, contents })
    }

    /// Moves a copy to its place, where it then survives a power cut.
    pub fn keep(&self, incoming: &Incoming, Address { key, origin }: &Address) -> Result<Stored, Failure> {
        let kept = self.catalog.add(key, origin, &incoming.path).and_then(|()| self.describe(key));
        kept.map_err(|error| self.failure(&error))
    }

    /// Stores a small artifact that the agent has made itself.
    pub fn put(
        &self,
        Address { key, origin }: &Address,
        write: impl FnOnce(&File) -> io::Result<()>,
    ) -> Result<Stored, Failure> {
        self.check_room(0)?;
        let put = || {
            let draft = self.folder.draft()?;
            write(draft.as_file())?;
            draft.as_file().sync_all()?;
            self.catalog.add(key, origin, draft.path())?;
            self.describe(key)
        };
        put().map_err(|error| self.failure(&error))
    }

    /// Reads a stored file's size and checksum. Only a verified trace ever gets to its place.
    pub fn describe(&self, key: &FileKey) -> io::Result<Stored> {
        let (path, mut hasher) = (self.path(key), Sha256::new());
        let size = io::copy(&mut File::open(&path)?, &mut hasher)?;
        Ok(Stored { path: path.to_string_lossy().into_owned(), size, sha256: hex::encode(hasher.finalize()) })
    }

    /// Compares a stored file with the size and checksum in its entry.
    pub fn check(&self, key: &FileKey, entry: &TraceEntry) -> io::Result<Condition> {
        match self.describe(key) {
            Ok(found) if found.sha256 == entry.sha256 && found.size.try_into().ok() == entry.size_bytes => {
                Ok(Condition::Whole)
            }
            Ok(_) => Ok(Condition::Damaged),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Condition::Missing),
            Err(error) => Err(error),
        }
    }

    /// Deletes an artifact with its sidecars.
    pub fn remove(&self, key: &FileKey) -> io::Result<()> {
        self.catalog.remove(&key.folder, |file| file.starts_with(&key.file))
    }

    /// Does the same, but leaves its digest.
    pub fn remove_but_digest(&self, key: &FileKey) -> io::Result<()> {
        self.catalog.remove(&key.folder, |file| file.starts_with(&key.file) && !file.ends_with(DIGEST))
    }

    /// Writes a small file beside an artifact, which is of use without it. So a failure is only logged.
    pub fn annotate(&self, artifact: &Address, suffix: &str, contents: &impl serde::Serialize) {
        let key = artifact.key.beside(suffix);
        let write = || {
            let draft = self.folder.draft_of(&serde_json::to_vec(contents)?)?;
            draft.as_file().sync_all()?;
            self.catalog.add(&key, &artifact.origin, draft.path())
        };
        if let Err(error) = write() {
            tracing::warn!(%error, file = %key, "cannot write");
        }
    }

    /// What a failed write to this folder means for the user.
    pub fn failure(&self, error: &io::Error) -> Failure {
        let reason = if is_full(error) { Reason::DiskFull } else { Reason::StorageFailed };
        reason.because(format!(
            "The agent cannot write to {} on the node: {error}",
            self.folder.root().display()
        ))
    }
}

/// The name of a process's artifact.
pub fn key(request: &RequestRef, node: &str, process: &Candidate, kind: ArtifactKind) -> FileKey {
    let owner = if process.pod.is_empty() { node } else { &process.pod };
    let mut name: Vec<_> =
        [owner, &process.container].map(short).into_iter().filter(|s| !s.is_empty()).collect();
    // Two long names may be cut to the same text, but two host pids always differ.
    let pid = format!("pid{}", if owner.len() > MAX_NAME { process.process.host_pid } else { process.pid });
    name.push(&pid);
    request.file(&(name.join("_") + kind.suffix()))
}

/// Deletes what an agent wrote under `root`, and `root` too if nothing else is in it.
pub fn purge(root: &Path) -> anyhow::Result<()> {
    if !root.exists() || fs::remove_dir(root).is_ok() {
        return Ok(());
    }
    ensure!(
        root.join(JOURNAL).is_dir(),
        "{} is not an agent's folder, so nothing was deleted",
        root.display()
    );
    Catalog::open(DataFolder::new(root, Place::Trusted)?)
        .purge()
        .with_context(|| format!("cannot empty {}", root.display()))?;
    for folder in
        [CATALOG, INCOMING, LOGS, JOURNAL].map(|name| root.join(name)).iter().filter(|folder| folder.exists())
    {
        fs::remove_dir_all(folder)?;
    }
    if let Err(error) = fs::remove_dir(root) {
        tracing::warn!(%error, folder = %root.display(), "the traces are deleted, but their folder stays");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use gputrace_protocol::RequestName;
    use gputrace_protocol::retention::Retention;
    use gputrace_protocol::storage::{INFO, TraceInfo};

    use super::*;

    const TRACE: &[u8] = br#"{"traceEvents": [{"ph": "X"}]}"#;
    const UID: &str = "0b5c2f52-1111-4222-8333-444455556666";

    fn open(root: &Path, min_free_mib: u64) -> Store {
        Store::open(DataFolder::new(root, Place::Trusted).unwrap(), min_free_mib * MIB)
    }

    fn address(name: &str, process: &Candidate) -> Address {
        let request = RequestRef { namespace: "team".into(), name: name.into(), uid: UID.into() };
        let origin =
            Origin { request: Some(name.into()), namespace_uid: Some("n1".into()), ..Origin::default() };
        Address { key: key(&request, "node", process, ArtifactKind::Trace), origin }
    }

    fn keep(store: &Store, request: &str, process: &Candidate) -> Stored {
        store.keep(&store.receive(TRACE, None).unwrap(), &address(request, process)).unwrap()
    }

    /// Stores a trace with its `.info` file.
    fn keep_with_info(store: &Store, request: &str) -> (FileKey, TraceEntry) {
        let Stored { path, size, sha256 } = keep(store, request, &Candidate::default());
        let trace = TraceEntry { path, sha256, size_bytes: size.try_into().ok(), ..TraceEntry::default() };
        let address = address(request, &Candidate::default());
        let info = TraceInfo { trace: trace.clone(), request: Some(request.into()), ..TraceInfo::default() };
        store.annotate(&address, INFO, &info);
        (address.key, trace)
    }

    #[test]
    fn a_long_name_finds_only_its_own_folder_also_after_a_restart() {
        let (root, long) = (tempfile::tempdir().unwrap(), |day| format!("{}-{day}", "n".repeat(63)));
        keep(&open(root.path(), 0), &long("monday"), &Candidate::default());
        let catalog = open(root.path(), 0).catalog;
        let find = |day| catalog.find(&RequestName { namespace: "team".into(), name: long(day) });
        assert_eq!(find("tuesday"), []);
        assert_eq!(find("monday")[0].namespace_uid.as_deref(), Some("n1"));
        assert_eq!(catalog.folders()[0].folder, find("monday")[0].folder);
    }

    #[test]
    fn a_trace_that_is_cut_changed_or_removed_is_not_whole() {
        let root = tempfile::tempdir().unwrap();
        let store = open(root.path(), 0);
        let (key, entry) = keep_with_info(&store, "slow");
        let (whole, condition) = (fs::read(&entry.path).unwrap(), || store.check(&key, &entry).unwrap());
        assert_eq!(condition(), Condition::Whole);
        for damaged in [whole[..9].to_vec(), vec![0; whole.len()]] {
            fs::write(&entry.path, damaged).unwrap();
            assert_eq!(condition(), Condition::Damaged);
        }
        fs::remove_file(&entry.path).unwrap();
        assert_eq!(condition(), Condition::Missing);
    }

    #[test]
    fn retention_still_knows_a_trace_whose_catalog_file_was_cut() {
        let root = tempfile::tempdir().unwrap();
        let (key, entry) = keep_with_info(&open(root.path(), 0), "slow");
        let foreign = Path::new(&entry.path).with_file_name("mine.pt.trace.json.gz");
        fs::write(&foreign, "mine").unwrap();
        fs::write(root.path().join(CATALOG).join(format!("{}.json", key.folder)), "{\"name").unwrap();

        let (catalog, day) = (open(root.path(), 0).catalog, Duration::from_hours(24));
        assert!(catalog.has(&key) && catalog.has(&key.beside(INFO)));
        catalog.expire(Retention { age: day, bytes: MIB }, jiff::Timestamp::now() + day * 2).unwrap();
        assert!(!Path::new(&entry.path).exists() && foreign.exists());
    }

    #[test]
    fn a_wiped_folder_is_made_again_and_its_traces_count_as_expired() {
        let parent = tempfile::tempdir().unwrap();
        let store = open(&parent.path().join("data"), 0);
        store.catalog.restore().unwrap();
        let (old, _) = keep_with_info(&store, "old");
        let stored = store.catalog.stored(&old.folder).unwrap();
        fs::remove_dir_all(store.folder.root()).unwrap();

        assert_eq!(store.check_room(0), Ok(()));
        let (new, _) = keep_with_info(&store, "new");
        store.catalog.restore().unwrap();
        assert!(!store.catalog.has(&old) && store.catalog.keeps_since() > stored);
        assert!(store.catalog.stored(&new.folder) >= Some(store.catalog.keeps_since()));
    }

    #[test]
    fn only_a_kept_trace_stays() {
        let root = tempfile::tempdir().unwrap();
        let store = open(root.path(), 0);
        assert!(matches!(store.receive(&TRACE[..9], None), Err(VerifyError::CutOff)));
        drop(store.receive(TRACE, None).unwrap());
        let process = Candidate { pod: "p".into(), container: "c".into(), pid: 1, ..Candidate::default() };
        let Stored { path, sha256, .. } = keep(&store, "slow", &process);

        assert_eq!(path, root.path().join(format!("team/slow-{UID}/p_c_pid1.pt.trace.json.gz")));
        let gzip = fs::read(path).unwrap();
        assert_eq!(sha256, hex::encode(Sha256::digest(&gzip)));
        assert_eq!(io::read_to_string(flate2::read::GzDecoder::new(&gzip[..])).unwrap().as_bytes(), TRACE);
        assert_eq!(fs::read_dir(root.path().join(INCOMING)).unwrap().count(), 0);
    }

    #[test]
    fn the_longest_names_give_distinct_files() {
        let root = tempfile::tempdir().unwrap();
        let store = open(root.path(), 0);
        let paths = [7, 8].map(|host_pid| {
            let mut process =
                Candidate { pod: format!("{}{host_pid}", "p".repeat(252)), pid: 1, ..Candidate::default() };
            process.process.host_pid = host_pid;
            keep(&store, &"r".repeat(253), &process).path
        });
        assert_ne!(paths[0], paths[1]);
    }

    #[test]
    fn the_reserve_is_kept_before_and_during_a_copy() {
        let root = tempfile::tempdir().unwrap();
        assert_eq!(open(root.path(), 0).check_room(0), Ok(()));
        let full = open(root.path(), 4_000_000_000);
        assert_eq!(full.check_room(0).unwrap_err().reason, Reason::DiskFull);
        let Err(VerifyError::Write(error)) = full.receive(TRACE, None) else { panic!("it was written") };
        assert_eq!(full.failure(&error).reason, Reason::DiskFull);
    }

    #[test]
    fn a_purge_deletes_only_what_an_agent_wrote() {
        let parent = tempfile::tempdir().unwrap();
        let root = parent.path().join("data");
        let fill = || PathBuf::from(keep(&open(&root, 0), "a", &Candidate::default()).path);
        fill();
        assert!(purge(parent.path()).is_err());
        purge(&root).unwrap();
        assert!(!root.exists());

        let place = fill();
        let mine = place.with_file_name("mine.pt.trace.json.gz");
        fs::write(&mine, "mine").unwrap();
        purge(&root).unwrap();
        assert!(!place.exists() && mine.exists());
    }
}
