//! The one place where the operator writes a request's status, and announces what changed in it.

use gputrace_api::{GpuTraceRequest, GpuTraceRequestStatus as Status, Phase};
use gputrace_protocol::since;
use jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Api, Resource, ResourceExt};
use serde_json::json;

use super::status::operators_part;
use crate::events::{Events, Severity};
use crate::identity;
use crate::metrics::RequestMetrics;

/// Writes the status during one step.
pub struct StatusWriter<'a> {
    api: &'a Api<GpuTraceRequest>,
    request: &'a GpuTraceRequest,
    events: &'a Events,
    metrics: &'a RequestMetrics,
    /// The operator's part of the status that the API server has.
    written: Status,
    resource_version: Option<String>,
}

impl<'a> StatusWriter<'a> {
    pub fn new(
        api: &'a Api<GpuTraceRequest>,
        request: &'a GpuTraceRequest,
        events: &'a Events,
        metrics: &'a RequestMetrics,
    ) -> Self {
        let mut written = request.status.clone().unwrap_or_default();
        if !written.batched {
            written.nodes.clear();
        }
        Self { api, request, events, metrics, written, resource_version: request.resource_version() }
    }

    /// What the API server has of the operator's part.
    pub fn written(&self) -> &Status {
        &self.written
    }

    /// Writes the operator's part of `status`, if that has changed.
    ///
    /// It fails with a conflict if anyone else has changed the request since this step read it. So a
    /// phase always rests on the entries that are listed beside it, and a leader that was frozen
    /// cannot undo what its successor wrote.
    pub async fn write(&mut self, status: &Status) -> kube::Result<()> {
        let status = operators_part(status);
        if status == self.written {
            return Ok(());
        }
        let name = self.request.name_any();
        let patch = Patch::Apply(json!({
            "apiVersion": GpuTraceRequest::api_version(&()),
            "kind": GpuTraceRequest::kind(&()),
            "metadata": {"name": name, "uid": self.request.uid(), "resourceVersion": self.resource_version},
            "status": status,
        }));
        self.metrics.status_writes.inc();
        let stored =
            self.api.patch_status(&name, &PatchParams::apply(identity::NAME).force(), &patch).await?;
        self.resource_version = stored.resource_version();
        let old = std::mem::replace(&mut self.written, status);
        self.announce(&old);
        Ok(())
    }

    /// Logs, records and counts what is new since `old`.
    fn announce(&self, old: &Status) {
        let (request, status) = (self.request, &self.written);
        if status.phase != old.phase || old.observed_generation < 0 {
            let phase: &str = status.phase.into();
            tracing::info!(
                namespace = request.namespace(),
                request = request.name_any(),
                phase,
                status.message
            );
            let severity = match status.phase {
                Phase::Failed | Phase::PartiallySucceeded => Severity::Warning,
                Phase::Pending | Phase::Tracing | Phase::Succeeded => Severity::Normal,
            };
            let reason = status.reason.map(|reason| format!("{reason}: ")).unwrap_or_default();
            self.events.record(
                request.object_ref(&()),
                severity,
                phase,
                &format!("{reason}{}", status.message),
            );
        }
        for warning in status.warnings.iter().filter(|warning| !old.warnings.contains(warning)) {
            self.events.record(request.object_ref(&()), Severity::Warning, "Caution", warning);
        }
        if status.phase.is_finished() && !old.phase.is_finished() {
            let now = Timestamp::now();
            let created = request.creation_timestamp().map_or(now, |time| time.0);
            self.metrics.count_finished(status.phase, status.reason, since(created, now));
        }
    }
}
