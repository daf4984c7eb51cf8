//! Reads and writes the status of a request whose lists are in a manifest, for one step.

use std::time::Duration;

use gputrace_api::manifest::{Packed, Page};
use gputrace_api::{GpuTraceRequest, GpuTraceRequestStatus as Status, Mode};
use gputrace_protocol::RequestRef;
use gputrace_protocol::storage::{ArtifactKind, TraceInfo};

use super::context::Dependencies;
use super::session::Unlisted;
use super::status::{fit, is_worth_writing, put_lists, recount, take_lists};
use super::status_writer::StatusWriter;
use super::{life, manifest_writer};
use crate::policy::OnDelete;
use crate::results::{ManifestStore, Unreadable};

const STORE_AGAIN_INTERVAL: Duration = Duration::from_secs(30);
/// How often a large request looks for traces that have expired or gone. It must read its manifest for that.
const STORAGE_REVIEW_INTERVAL: Duration = Duration::from_mins(10);

/// How the manifest stands to the lists of this step.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Storing {
    Done,
    /// They are ahead of it, by too little for a write.
    Behind,
    /// No place took them.
    Failed,
    /// It could not be read, so the step has none.
    NoLists,
}

pub struct LargeStatus<'a> {
    uses: &'a Dependencies,
    request: &'a RequestRef,
    object: &'a GpuTraceRequest,
    storing: Storing,
    /// The report, until it is stored.
    pub report: Option<Packed>,
}

impl<'a> LargeStatus<'a> {
    pub fn new(uses: &'a Dependencies, request: &'a RequestRef, object: &'a GpuTraceRequest) -> Self {
        Self { uses, request, object, storing: Storing::Done, report: None }
    }

    fn manifests(&self) -> ManifestStore<'_> {
        ManifestStore { files: &self.uses.files, request: self.request }
    }

    /// The lists that the last step left, or else those of the manifest. A request without a manifest has none.
    pub async fn read_lists(&mut self, left: Option<Unlisted>) -> Result<Option<Page>, Unreadable> {
        let Some(manifest) = self.object.status.as_ref().and_then(|status| status.manifest.as_ref()) else {
            return Ok(None);
        };
        if let Some(Unlisted { lists, report }) = left {
            self.report = report;
            return Ok(Some(lists));
        }
        let read = self.manifests().lists(manifest).await;
        read.map(Some).inspect_err(|cause| {
            tracing::warn!(request = self.request.name, %cause, "cannot read the manifest");
            self.storing = Storing::NoLists;
        })
    }

    pub fn is_unreadable(&self) -> bool {
        self.storing == Storing::NoLists
    }

    /// Stores the lists, and then writes the status without them.
    pub async fn write(&mut self, writer: &mut StatusWriter<'_>, status: &mut Status) -> kube::Result<()> {
        if self.is_unreadable() && writer.written().phase.is_finished() {
            return writer.write(status).await;
        }
        recount(status);
        let lists = take_lists(status);
        fit(status);
        if let Some(manifest) =
            status.manifest.as_mut().filter(|_| status.attempt != writer.written().attempt)
        {
            // An earlier attempt's lists would hide from the next leader which nodes have an order.
            manifest.pages.clear();
        }
        let is_stored = |status: &Status| {
            status.manifest.as_ref().is_some_and(|manifest| !manifest.pages.is_empty() && !manifest.outdated)
        };
        if is_stored(status) && !is_worth_writing(status, writer.written()) {
            self.storing = if status == writer.written() { Storing::Done } else { Storing::Behind };
        } else {
            let (store, info) = (self.manifests(), self.info(status));
            let stored = manifest_writer::store(&store, &info, status, &lists, self.report.as_ref()).await;
            stored.map_err(|error| kube::Error::Service(error.into()))?;
            writer.write(status).await?;
            self.storing = if is_stored(status) { Storing::Done } else { Storing::Failed };
            self.report.take_if(|_| is_stored(status));
        }
        put_lists(status, lists);
        Ok(())
    }

    /// Says whose the manifest's files are.
    fn info(&self, status: &Status) -> TraceInfo {
        TraceInfo {
            kind: match self.object.spec.mode {
                Mode::Trace => ArtifactKind::Trace,
                Mode::Inspect => ArtifactKind::Inspection,
            },
            request: Some(self.request.name.clone()),
            namespace_uid: self.uses.namespaces.uid(&self.request.namespace),
            erase_with_request: self.uses.on_delete == OnDelete::EraseTraces,
            description: life::description(self.object, status),
            ..TraceInfo::default()
        }
    }

    /// The time after which the manifest needs another step, if it does.
    pub fn next_review(&self, status: &Status) -> Option<Duration> {
        if self.storing == Storing::Failed {
            return Some(STORE_AGAIN_INTERVAL);
        }
        status.storage.as_ref().filter(|storage| !storage.state.is_lost()).map(|_| STORAGE_REVIEW_INTERVAL)
    }

    /// Gives what the next step needs. Once the request has finished and all is stored, memory holds none of it.
    pub fn leave(self, mut status: Status) -> Option<Unlisted> {
        if self.storing == Storing::Done && status.phase.is_finished() {
            self.uses.agents.forget_entries(&self.request.uid);
            return None;
        }
        (!self.is_unreadable()).then(|| Unlisted { lists: take_lists(&mut status), report: self.report })
    }
}
