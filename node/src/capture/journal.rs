//! The files in which the agent notes each order's progress, so that its successor can finish it.
//!
//! A later release must read these files: a new field needs a default.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use gputrace_protocol::Purpose;
use rustix::fs::FallocateFlags;
use serde::{Deserialize, Serialize};

use crate::artifacts::data_folder::{DataFolder, JOURNAL, list, remove_if_there};
use crate::capture::destination::{Caller, Destination};
use crate::capture::progress::Progress;
use crate::host::space::is_full;

/// The extension of a file's durable copy. The journal is also the queue of uploads, which must outlast a power cut.
const COPY: &str = "copy";
/// The space that is set aside for the outcome of each process that has none yet.
const OUTCOME_BYTES: u64 = 2048;

#[derive(Clone)]
pub struct Journal(pub DataFolder);

#[derive(Deserialize, Serialize)]
struct Contents<P, C> {
    #[serde(flatten)]
    progress: P,
    #[serde(rename = "local")]
    caller: Option<C>,
}

impl Journal {
    /// Notes an order's progress, in place of its earlier one.
    pub fn save(&self, progress: &Progress) -> io::Result<()> {
        let file = self.file(progress);
        let bytes = serde_json::to_vec(&Contents { progress, caller: progress.destination.caller() })?;
        let open = progress.processes.iter().filter(|process| !process.released).count() as u64;
        match self.replace(&file, &bytes, open * OUTCOME_BYTES) {
            Err(error) if is_full(&error) => overwrite(&file, bytes).map_err(|_| error)?,
            replaced => replaced?,
        }
        if progress.awaits_upload() {
            self.0.replace_durably(&file.with_extension(COPY), &fs::read(&file)?)?;
            // The copy counts only beside its file, so both names must be on the disk.
            File::open(self.0.join(JOURNAL))?.sync_all()
        } else {
            remove_if_there(&file.with_extension(COPY))
        }
    }

    /// Forgets an order. If its file stays, the next agent forgets it.
    pub fn remove(&self, progress: &Progress) {
        let _ = fs::remove_file(self.file(progress));
    }

    /// Reads every order. For a damaged file, it reads the copy.
    ///
    /// A copy with no file is deleted. An agent of release 1 leaves one when it finishes the upload and forgets the order.
    pub fn read_all(&self) -> Vec<Progress> {
        let with_extension = |extension: &'static str| {
            list(&self.0.join(JOURNAL))
                .filter(move |file| file.extension().is_some_and(|found| found == extension))
        };
        for copy in with_extension(COPY).filter(|copy| !copy.with_extension("json").exists()) {
            let _ = fs::remove_file(copy);
        }
        let mut files: Vec<_> = with_extension("json").collect();
        files.sort();
        let read_either = |file: &PathBuf| {
            read(file).or_else(|error| {
                tracing::warn!(%error, file = %file.display(), "a journal file is damaged; trying its copy");
                read(&file.with_extension(COPY))
            })
        };
        files.iter().flat_map(read_either).collect()
    }

    fn file(&self, progress: &Progress) -> PathBuf {
        let measurement = if progress.order.purpose == Purpose::Pacing { ".pacing" } else { "" };
        self.0.join(JOURNAL).join(format!("{}{measurement}.json", progress.order.request.uid))
    }

    /// Replaces a file, and sets space aside behind its end, so that a full disk cannot keep an outcome out of it.
    fn replace(&self, file: &Path, bytes: &[u8], spare: u64) -> io::Result<()> {
        let draft = self.0.draft_of(bytes)?;
        if spare > 0 {
            match rustix::fs::fallocate(&draft, FallocateFlags::KEEP_SIZE, bytes.len() as u64, spare) {
                Err(error) if is_full(&error.into()) => return Err(error.into()),
                // Not every file system can.
                _ => {}
            }
        }
        draft.persist(file)?;
        Ok(())
    }
}

/// Writes into the space that a file already has.
fn overwrite(file: &Path, mut bytes: Vec<u8>) -> io::Result<()> {
    let mut file = File::options().write(true).open(file)?;
    // Cutting the file short would give its spare space back, so spaces cover the rest.
    bytes.resize(bytes.len().max(file.metadata()?.len().try_into().unwrap_or(0)), b' ');
    file.write_all(&bytes)
}

fn read(file: &Path) -> io::Result<Progress> {
    let Contents::<Progress, Caller> { progress, caller } = serde_json::from_slice(&fs::read(file)?)?;
    let destination =
        caller.map_or(progress.order.purpose.into(), |caller| Destination::Caller(caller.into()));
    Ok(Progress { destination, ..progress })
}

#[cfg(test)]
mod tests {
    use gputrace_protocol::storage::StorageState;

    use super::*;
    use crate::artifacts::data_folder::Place;
    use crate::capture::progress::FIRST_RELEASE;

    fn journal() -> (tempfile::TempDir, Journal) {
        let root = tempfile::tempdir().unwrap();
        let journal = Journal(DataFolder::new(root.path(), Place::Trusted).unwrap());
        journal.0.make().unwrap();
        (root, journal)
    }

    #[test]
    fn a_journal_of_the_first_release_opens_beside_a_damaged_one() {
        let (root, journal) = journal();
        let standalone =
            FIRST_RELEASE.replace("\"abandoned\"", r#""local": {"file": "/t.json"}, "abandoned""#);
        for (name, text) in [("u1", FIRST_RELEASE), ("u2", &FIRST_RELEASE[..99]), ("u3", &standalone)] {
            fs::write(root.path().join(format!(".journal/{name}.json")), text).unwrap();
        }
        let [progress, for_caller] = &journal.read_all()[..] else { panic!("two orders") };
        assert_eq!((progress.report().attempt, progress.report().traces[0].path.as_str()), (2, "/a"));
        assert_eq!(
            progress.learned_ranks().map(|(id, rank)| (id.pid.0, rank)).collect::<Vec<_>>(),
            [(70, 4)]
        );
        assert!(matches!(progress.destination, Destination::Status));
        assert_eq!(for_caller.destination.caller().unwrap().file, "/t.json");
    }

    #[test]
    fn an_upload_is_still_due_after_its_journal_file_was_cut() {
        let (_root, journal) = journal();
        let mut progress: Progress = serde_json::from_str(FIRST_RELEASE).unwrap();
        progress.processes[0].entry.storage = StorageState::UploadFailing;
        journal.save(&progress).unwrap();
        fs::write(journal.file(&progress), "{\"ord").unwrap();
        assert_eq!(journal.read_all()[0].report(), progress.report());

        progress.processes[0].entry.storage = StorageState::Uploaded;
        journal.save(&progress).unwrap();
        journal.remove(&progress);
        assert!(journal.read_all().is_empty());
    }

    #[test]
    fn an_upload_that_the_first_release_finished_after_a_rollback_is_not_due_again() {
        let (_root, journal) = journal();
        let mut progress: Progress = serde_json::from_str(FIRST_RELEASE).unwrap();
        progress.processes[0].entry.storage = StorageState::Uploading;
        journal.save(&progress).unwrap();
        fs::remove_file(journal.file(&progress)).unwrap();
        assert!(journal.read_all().is_empty() && !journal.file(&progress).with_extension(COPY).exists());
    }
}
