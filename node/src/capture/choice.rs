//! Deletes the traces that the operator has analyzed and found to be of no further use.

use gputrace_protocol::TraceEntry;
use gputrace_protocol::storage::StorageState;

use crate::capture::progress::Progress;
use crate::capture::state::Capture;
use crate::capture::tools::Tools;
use crate::change::Change;

/// Only the first choice counts, and only for an order that awaited one. A trace that comes later is kept. Each
/// digest stays, so that an operator which takes over can analyze them all again.
pub(super) fn discard(tools: &Tools, capture: &Capture, unwanted: &[String]) {
    let (mut discarded, folder) = (Vec::new(), capture.read(|progress| progress.order.request.folder()));
    capture.update(|progress| {
        if !std::mem::take(&mut progress.order.awaits_choice) {
            return;
        }
        for entry in
            progress.processes.iter_mut().map(|process| &mut process.entry).filter(|entry| entry.is_kept())
        {
            let file = entry.file_name().to_owned();
            if unwanted.contains(&file) {
                let (path, sha256) = (file.clone(), String::new());
                *entry = TraceEntry { discarded: true, path, sha256, size_bytes: None, ..entry.clone() };
                discarded.push(file);
            } else if entry.storage == StorageState::OnNode {
                entry.storage = tools.first_storage_state;
            }
        }
    });
    if let Err(error) = tools.store.catalog.remove(&folder, |file| discarded.iter().any(|name| name == file))
    {
        tracing::warn!(%error, folder, "the discarded traces stay until they expire");
    }
    if capture.read(Progress::awaits_upload) {
        (tools.listener)(Change::UploadDue);
    }
}
