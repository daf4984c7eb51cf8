//! Writes this node's entry into the status of each request on up to 8 nodes.

use std::collections::HashMap;
use std::time::Duration;

use gputrace_api::GpuTraceRequest;
use gputrace_protocol::{NodeEntry, RequestRef, TraceEntry, clip};
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, Resource};
use parking_lot::Mutex;
use serde_json::json;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::timeout;

/// Lets the ranks of a node, which move together, share one write.
const GATHER_TIME: Duration = Duration::from_millis(100);
const CALL_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_MANAGER_BYTES: usize = 128;

/// Has one task for each request, so that an old entry cannot overtake a new one.
pub struct StatusWriter {
    client: Client,
    runtime: Handle,
    /// By the request's uid.
    requests: Mutex<HashMap<String, Entries>>,
}

struct Entries {
    wanted: watch::Sender<NodeEntry>,
    /// What the task last wrote. It is closed once the request is gone.
    written: watch::Receiver<NodeEntry>,
}

impl Entries {
    fn is_written(&self) -> bool {
        self.written.has_changed().is_err() || *self.written.borrow() == *self.wanted.borrow()
    }
}

impl StatusWriter {
    pub fn new(client: Client) -> Self {
        Self { client, runtime: Handle::current(), requests: Mutex::default() }
    }

    /// Has this entry written soon. It returns at once, on any thread.
    pub fn submit(&self, request: RequestRef, entry: NodeEntry) {
        let mut requests = self.requests.lock();
        let entries = requests.entry(request.uid.clone()).or_insert_with(|| {
            let (wanted, to_write) = watch::channel(NodeEntry::default());
            let (was_written, written) = watch::channel(NodeEntry::default());
            let api = Api::namespaced(self.client.clone(), &request.namespace);
            let _runtime = self.runtime.enter();
            gputrace_service::spawn_or_exit(
                "a status writer",
                keep_written(api, request, to_write, was_written),
            );
            Entries { wanted, written }
        });
        entries.wanted.send_replace(entry);
    }

    pub fn forget(&self, uid: &str) {
        self.requests.lock().remove(uid);
    }

    /// Whether a request's status has its latest entry, or the request is gone.
    pub fn is_written(&self, uid: &str) -> bool {
        self.requests.lock().get(uid).is_none_or(Entries::is_written)
    }

    pub fn is_all_written(&self) -> bool {
        self.requests.lock().values().all(Entries::is_written)
    }
}

/// Writes each new entry, until the order is forgotten or the request is gone.
async fn keep_written(
    api: Api<GpuTraceRequest>,
    request: RequestRef,
    mut wanted: watch::Receiver<NodeEntry>,
    written: watch::Sender<NodeEntry>,
) {
    let complaint = format!("cannot write the status of {}; trying again", request.name);
    while wanted.changed().await.is_ok() {
        // After that time, it is written as it is.
        let _ =
            timeout(GATHER_TIME, wanted.wait_for(|entry| entry.traces.iter().all(TraceEntry::is_at_rest)))
                .await;
        let latest = || {
            let is_forgotten = wanted.has_changed().is_err();
            write(&api, &request, Some(wanted.borrow_and_update().clone()).filter(|_| !is_forgotten))
        };
        let Some(entry) = gputrace_service::retry(&complaint, latest).await else { return };
        written.send_replace(entry);
    }
}

/// Writes the entry, if there is one, and gives it back. It gives none if the request is gone.
async fn write(
    api: &Api<GpuTraceRequest>,
    request: &RequestRef,
    entry: Option<NodeEntry>,
) -> anyhow::Result<Option<NodeEntry>> {
    let Some(entry) = entry else { return Ok(None) };
    let params =
        PatchParams::apply(&clip(&format!("gputrace-agent/{}", entry.name), MAX_MANAGER_BYTES)).force();
    // With the uid, the write cannot land on a later request of the same name.
    let patch = Patch::Apply(json!({
        "apiVersion": GpuTraceRequest::api_version(&()),
        "kind": GpuTraceRequest::kind(&()),
        "metadata": {"name": request.name, "uid": request.uid},
        "status": {"nodes": [entry]},
    }));
    let error = match timeout(CALL_TIMEOUT, api.patch_status(&request.name, &params, &patch)).await {
        Ok(Ok(_)) => return Ok(Some(entry)),
        Ok(Err(error)) => anyhow::Error::from(error),
        Err(elapsed) => elapsed.into(),
    };
    if is_gone(api, request).await { Ok(None) } else { Err(error) }
}

async fn is_gone(api: &Api<GpuTraceRequest>, request: &RequestRef) -> bool {
    match timeout(CALL_TIMEOUT, api.get_status(&request.name)).await {
        Ok(Ok(current)) => current.metadata.uid.as_ref() != Some(&request.uid),
        Ok(Err(kube::Error::Api(status))) => status.is_not_found(),
        _ => false,
    }
}
