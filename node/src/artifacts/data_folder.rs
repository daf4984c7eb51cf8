//! The agent's folder on the node. Someone may empty or remove it at any time, so each write makes what it needs.
//!
//! ```text
//! NAMESPACE/NAME-UID/POD_CONTAINER_pidN.pt.trace.json.gz    and its sidecars
//! .catalog/    what the agent wrote, and so may serve and delete
//! .journal/    one file for each recent request
//! .logs/       the GPU log of each run
//! .incoming/   files that are being written
//! ```

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

pub const CATALOG: &str = ".catalog";
pub const JOURNAL: &str = ".journal";
pub const LOGS: &str = ".logs";
pub const INCOMING: &str = ".incoming";

#[derive(Clone, Debug)]
pub struct DataFolder {
    root: PathBuf,
    place: Place,
}

/// Who else can make a folder at its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// Only the administrator.
    Trusted,
    /// Any user, as in `/var/tmp`. The folder is used only while it is our own.
    Shared,
}

impl DataFolder {
    pub fn new(root: &Path, place: Place) -> io::Result<Self> {
        Ok(Self { root: std::path::absolute(root)?, place })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root.join(name)
    }

    /// Makes the folder and its fixed subfolders, where they are missing.
    pub fn make(&self) -> io::Result<()> {
        if self.place == Place::Shared {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.root)?;
            let found = self.root.symlink_metadata()?;
            if !found.is_dir() || found.uid() != rustix::process::geteuid().as_raw() {
                return Err(io::Error::new(io::ErrorKind::AlreadyExists, "it is a link or another user's"));
            }
        }
        [CATALOG, JOURNAL, LOGS, INCOMING].iter().try_for_each(|name| make_folder(&self.join(name)))
    }

    /// Whether the folder was removed on the node while it is mounted here. Only a new mount can mend that.
    pub fn is_orphaned(&self) -> bool {
        self.root.is_dir() && self.make().is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    }

    /// Deletes the drafts that an earlier agent left.
    pub fn clear_drafts(&self) -> io::Result<()> {
        self.make()?;
        fs::read_dir(self.join(INCOMING))?.try_for_each(|entry| fs::remove_file(entry?.path()))
    }

    /// Makes a file that is deleted unless it is moved to a place. Traces reveal a model, so other users may not read it.
    pub fn draft(&self) -> io::Result<NamedTempFile> {
        self.make()?;
        tempfile::Builder::new().permissions(Permissions::from_mode(0o640)).tempfile_in(self.join(INCOMING))
    }

    /// Makes a draft with these contents.
    pub fn draft_of(&self, bytes: &[u8]) -> io::Result<NamedTempFile> {
        let mut draft = self.draft()?;
        draft.as_file_mut().write_all(bytes)?;
        Ok(draft)
    }

    /// Replaces a file in one step. A power cut may still damage it.
    pub fn replace(&self, file: &Path, bytes: &[u8]) -> io::Result<()> {
        self.draft_of(bytes)?.persist(file)?;
        Ok(())
    }

    /// Replaces a file so that even a power cut leaves either the old contents or the new.
    pub fn replace_durably(&self, file: &Path, bytes: &[u8]) -> io::Result<()> {
        let draft = self.draft_of(bytes)?;
        draft.as_file().sync_all()?;
        draft.persist(file)?;
        Ok(())
    }
}

pub fn make_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o750).create(path)
}

pub fn remove_if_there(path: &Path) -> io::Result<()> {
    fs::remove_file(path)
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// The paths in a folder. One that cannot be read has none.
pub fn list(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
