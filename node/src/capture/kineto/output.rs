//! The files that libkineto writes in a pod for one trace.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use gputrace_kineto::ProcessId;
use gputrace_protocol::{Order, Purpose};
use jiff::Timestamp;

use crate::capture::kineto::verdict::FileState;
use crate::host::folder::Folder;
use crate::host::process;

/// The names of one trace's files. Dropping this removes them from the pod.
pub struct TraceFiles {
    pub folder: Folder,
    name: String,
}

impl TraceFiles {
    /// The pod cannot guess the name, and so cannot put a FIFO in its place. It has no `.json`, to
    /// which libkineto would add a pid.
    pub fn new(folder: Folder, trace_id: &str, order: &Order) -> Self {
        let kind = if order.purpose == Purpose::Pacing && order.is_planned { ".sample" } else { "" };
        Self { folder, name: format!("gputrace-{trace_id}{kind}") }
    }

    /// Whether the process has one of the files open under its first name, and so has yet to finish it.
    pub fn are_open_in(&self, id: ProcessId) -> bool {
        let is_unfinished = |path: PathBuf| {
            let name = path.file_name().unwrap_or_default().as_encoded_bytes();
            name.starts_with(self.name.as_bytes()) && name.ends_with(b".tmp")
        };
        process::is_alive(id) && process::open_files(id.pid).any(is_unfinished)
    }

    pub fn trace(&self) -> Output {
        Output { name: self.name.clone(), file: None }
    }

    /// The file of the empty trace that tells whether the process dropped the real one.
    pub fn probe(&self) -> Output {
        Output { name: format!("{}.probe", self.name), file: None }
    }
}

impl Drop for TraceFiles {
    fn drop(&mut self) {
        for name in ["", ".tmp", ".probe", ".probe.tmp"].map(|suffix| format!("{}{suffix}", self.name)) {
            if let Err(error) = self.folder.remove(&name) {
                tracing::debug!(%error, name, "cannot remove a file from the pod");
            }
        }
    }
}

/// A file that libkineto writes as `NAME.tmp`, and renames to `NAME` when it is whole.
pub struct Output {
    pub name: String,
    /// Opened at first sight: a descriptor survives the container's end, and a path does not.
    file: Option<(File, Timestamp)>,
}

impl Output {
    pub fn file(&self) -> Option<&File> {
        self.file.as_ref().map(|(file, _)| file)
    }

    pub fn look(&mut self, folder: &Folder) -> io::Result<FileState> {
        if self.file.is_none() {
            self.file = folder.open_file(&format!("{}.tmp", self.name))?.map(|file| (file, Timestamp::now()));
        }
        if let Some(file) = folder.open_file(&self.name)? {
            self.file = Some((file, Timestamp::now()));
            return Ok(FileState::Complete);
        }
        let Some((file, since)) = &self.file else { return Ok(FileState::Absent) };
        Ok(FileState::Open { since: *since, empty: file.metadata()?.len() == 0 })
    }
}
