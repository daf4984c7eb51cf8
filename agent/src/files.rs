//! Serves stored files and GPU logs to the operator.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::sync::Arc;

use gputrace_api::run::GPU_LOG;
use gputrace_node::artifacts::store::Store;
use gputrace_node::telemetry::logs::Logs;
use gputrace_protocol::storage::{Fetch, FileKey};
use tokio_util::io::ReaderStream;
use warp::Reply;
use warp::http::StatusCode;
use warp::reply::{self, Response};

const CHUNK_BYTES: usize = 64 << 10;

pub struct Files {
    pub store: Arc<Store>,
    pub logs: Arc<Logs>,
}

impl Files {
    /// Gives a file from an offset on. It calls `on_lost` for one that the catalog lists, and the disk lacks.
    ///
    /// Only a file that is not there gets 404, which the user reads as "it has expired".
    pub fn fetch(&self, Fetch { key, offset }: &Fetch, on_lost: impl FnOnce(&FileKey)) -> Response {
        let opened = if key.file == GPU_LOG {
            let skipped = usize::try_from(*offset).unwrap_or(usize::MAX);
            self.logs
                .read(key)
                .map(|log| Response::new(log.get(skipped..).unwrap_or_default().to_vec().into()))
        } else if self.store.catalog.has(key) {
            self.stream(key, *offset).inspect_err(|error| {
                if error.kind() == io::ErrorKind::NotFound {
                    on_lost(key);
                }
            })
        } else {
            Err(io::ErrorKind::NotFound.into())
        };
        opened.unwrap_or_else(|error| {
            if error.kind() == io::ErrorKind::NotFound {
                return StatusCode::NOT_FOUND.into_response();
            }
            tracing::warn!(%error, file = %key, "cannot read a stored file");
            let text = format!("the agent has the file, but cannot read it: {error}");
            reply::with_status(text, StatusCode::INTERNAL_SERVER_ERROR).into_response()
        })
    }

    fn stream(&self, key: &FileKey, offset: u64) -> io::Result<Response> {
        let mut file = File::open(self.store.path(key))?;
        let length = file.metadata()?.len().saturating_sub(offset);
        file.seek(SeekFrom::Start(offset))?;
        let bytes = reply::stream(ReaderStream::with_capacity(tokio::fs::File::from_std(file), CHUNK_BYTES));
        Ok(reply::with_header(bytes, "content-length", length).into_response())
    }
}

#[cfg(test)]
mod tests {
    use gputrace_node::artifacts::catalog::Origin;
    use gputrace_node::artifacts::data_folder::{DataFolder, Place};

    use super::*;

    #[test]
    fn only_a_file_that_is_not_there_is_not_found() {
        let root = tempfile::tempdir().unwrap();
        let store = Arc::new(Store::open(DataFolder::new(root.path(), Place::Trusted).unwrap(), 0));
        let files = Files { logs: Arc::new(Logs::new(Arc::clone(&store))), store: Arc::clone(&store) };
        let key = FileKey { namespace: "team".into(), folder: "slow".into(), file: "trace".into() };
        let fetch = || {
            let mut is_lost = false;
            (
                files.fetch(&Fetch { key: key.clone(), offset: 0 }, |_| is_lost = true).status().as_u16(),
                is_lost,
            )
        };
        assert_eq!(fetch(), (404, false));
        store.catalog.add(&key, &Origin::default(), store.folder.draft_of(b"{}").unwrap().path()).unwrap();
        assert_eq!(fetch(), (200, false));
        std::fs::remove_file(store.path(&key)).unwrap();
        assert_eq!(fetch(), (404, true));
        // Not even root can open a link to itself.
        std::os::unix::fs::symlink(store.path(&key), store.path(&key)).unwrap();
        assert_eq!(fetch(), (500, false));
    }
}
