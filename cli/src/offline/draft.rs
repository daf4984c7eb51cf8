//! A hidden file that is written first, and then takes its real name.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use tempfile::NamedTempFile;

use crate::signals;

/// A file that is removed unless it is persisted, also when SIGINT or SIGTERM ends the program.
pub struct Draft(NamedTempFile);

impl Draft {
    /// Makes an empty draft. A command makes only one: the first signal that any of them sees ends the program.
    pub fn create_in(folder: &Path) -> io::Result<Self> {
        // Locked until the path is known, so that no signal falls between the file's creation and that.
        let doomed = Arc::new(Mutex::new(None));
        let mut path = doomed.lock().unwrap_or_else(PoisonError::into_inner);
        remove_at_signal(Arc::clone(&doomed))?;
        // Made as any other file is, and not for its owner alone.
        let file = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
        *path = Some(file.path().to_owned());
        Ok(Self(file))
    }

    pub fn file(&self) -> &File {
        self.0.as_file()
    }

    /// Gives the file its real name, in place of any file that has it.
    pub fn persist(self, path: &Path) -> io::Result<()> {
        Ok(self.0.persist(path).map(drop)?)
    }
}

/// Starts a thread that waits for SIGINT or SIGTERM, removes the file, and ends the program.
fn remove_at_signal(path: Arc<Mutex<Option<PathBuf>>>) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let stop = runtime.block_on(async { signals::catch_stop() })?;
    let wait = move || {
        let status = runtime.block_on(stop);
        if let Some(path) = &*path.lock().unwrap_or_else(PoisonError::into_inner) {
            // A draft that was persisted is no longer there.
            let _ = fs::remove_file(path);
        }
        std::process::exit(status.into())
    };
    std::thread::Builder::new().spawn(wait).map(drop)
}
