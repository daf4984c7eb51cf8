//! Makes the request of each capture that a run's status lists, and brings its verdict back.

use std::sync::Arc;

use gputrace_api::progress::{Capture, Cause};
use gputrace_api::run::TrainingRunStatus;
use gputrace_api::trigger::{CAUSE_LABEL, Firing, RUN_LABEL, TRIGGER_LABEL};
use gputrace_api::{GpuTraceRequest, GpuTraceRequestStatus, Phase};
use gputrace_protocol::clip;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::PostParams;
use kube::runtime::reflector::{ObjectRef, Store};
use kube::{Api, Client};

use super::board::Board;
use super::comparison::compare;
use super::reviewer::Reviewer;
use crate::cached_request::CachedRequest;
use crate::events::{Events, Severity};
use crate::results::{Files, compare_traces};

const MAX_VERDICT_BYTES: usize = 500;

pub struct FollowUp {
    pub client: Client,
    pub reviewer: Arc<Reviewer>,
    pub board: Arc<Board>,
    pub requests: Store<CachedRequest>,
    pub files: Files,
    pub events: Events,
}

impl FollowUp {
    /// Takes each capture a step further. Call it only with captures that the API server has in the run's status.
    pub async fn advance(&self, run: &ObjectReference, status: &mut TrainingRunStatus) -> kube::Result<()> {
        let api = Api::namespaced(self.client.clone(), run.namespace.as_deref().unwrap_or_default());
        for index in 0..status.captures.len() {
            let (earlier, rest) = status.captures.split_at_mut(index);
            let Some(capture) = rest.first_mut().filter(|capture| !capture.is_settled()) else { continue };
            if capture.phase.is_some() {
                self.collect(&api, run, capture, earlier).await?;
            } else if self.reviewer.is_ready() {
                self.create(&api, run, capture).await?;
            }
            if capture.is_settled() {
                status.verdict = self.announce(run, capture);
            }
        }
        Ok(())
    }

    async fn create(
        &self,
        api: &Api<GpuTraceRequest>,
        run: &ObjectReference,
        capture: &mut Capture,
    ) -> kube::Result<()> {
        let [namespace, name] = [&run.namespace, &run.name].map(|text| text.as_deref().unwrap_or_default());
        let Some(rule) = self.reviewer.rule(namespace, &capture.trigger) else {
            fail(capture, "The trigger was deleted before it made its request.");
            return Ok(());
        };
        let mut request = GpuTraceRequest::new(&capture.request, rule.request_for(name));
        // None of the trigger's own labels: a GitOps tool would take the request for one of its own.
        let labels = [
            (TRIGGER_LABEL, rule.name.clone()),
            (RUN_LABEL, name.into()),
            (CAUSE_LABEL, capture.cause.to_string()),
        ];
        request.metadata.labels =
            Some(labels.into_iter().map(|(key, value)| (key.to_owned(), value)).collect());
        request.metadata.owner_references = rule.owner.clone().map(|owner| vec![owner]);
        match api.create(&PostParams::default(), &request).await {
            Err(kube::Error::Api(refusal)) if refusal.is_already_exists() => {}
            // A quota or an admission policy would refuse it again.
            Err(kube::Error::Api(refusal)) if matches!(refusal.code, 400 | 403 | 404 | 422) => {
                fail(capture, &format!("The API server refused the request: {}", refusal.message));
                return Ok(());
            }
            created => drop(created?),
        }
        capture.phase = Some(Phase::Pending);
        if let Some(owner) = rule.owner {
            let Capture { time, cause, request, .. } = capture.clone();
            self.board.note_firing(&owner.uid, Firing { time, run: name.into(), cause, request });
        }
        Ok(())
    }

    async fn collect(
        &self,
        api: &Api<GpuTraceRequest>,
        run: &ObjectReference,
        capture: &mut Capture,
        earlier: &[Capture],
    ) -> kube::Result<()> {
        let reference = ObjectRef::new(&capture.request).within(run.namespace.as_deref().unwrap_or_default());
        if self.requests.get(&reference).is_some_and(|cached| !cached.status.phase.is_finished()) {
            return Ok(());
        }
        let Some(request) = api.get_opt(&capture.request).await? else {
            fail(capture, "The request was deleted before it finished.");
            return Ok(());
        };
        let Some(status) = request.status.as_ref().filter(|status| status.phase.is_finished()) else {
            return Ok(());
        };
        let is_comparable = |other: &&Capture| {
            (other.cause, &other.trigger) == (Cause::Schedule, &capture.trigger)
                && other.phase != Some(Phase::Failed)
        };
        let before = earlier.iter().rfind(is_comparable);
        if let Some(before) =
            before.filter(|_| capture.cause == Cause::Schedule && status.phase != Phase::Failed)
        {
            let traces = match api.get_opt(&before.request).await? {
                Some(before) => compare_traces(&self.files, &before, &request).await,
                None => None,
            };
            capture.comparison = Some(compare(before, capture, traces.as_ref()));
        }
        take_verdict(capture, status);
        Ok(())
    }

    /// Records a settled capture's Event on its run, and gives its answer in one line.
    fn announce(&self, run: &ObjectReference, capture: &Capture) -> String {
        let regression = capture.comparison.as_ref().filter(|comparison| comparison.regression);
        let (severity, reason) = match capture.cause {
            Cause::Stall => (Severity::Warning, "Stalled"),
            Cause::Slowdown => (Severity::Warning, "Slow"),
            Cause::Schedule if regression.is_some() => (Severity::Warning, "Regressed"),
            Cause::Schedule if capture.phase == Some(Phase::Failed) => (Severity::Warning, "CaptureFailed"),
            Cause::Schedule => (Severity::Normal, "Captured"),
        };
        let verdict = regression.map_or(&capture.verdict, |comparison| &comparison.message);
        self.events.record(
            run.clone(),
            severity,
            reason,
            &format!("{verdict} See `kubectl gputrace get {}`.", capture.request),
        );
        verdict.clone()
    }
}

fn fail(capture: &mut Capture, why: &str) {
    (capture.phase, capture.verdict) = (Some(Phase::Failed), clip(why, MAX_VERDICT_BYTES));
}

fn take_verdict(capture: &mut Capture, status: &GpuTraceRequestStatus) {
    capture.phase = Some(status.phase);
    let Some(summary) = &status.summary else {
        capture.verdict = clip(&status.message, MAX_VERDICT_BYTES);
        return;
    };
    capture.verdict.clone_from(&summary.verdict);
    let culprits =
        summary.hang.iter().flat_map(|hang| &hang.culprits).map(|one| (one.rank, &one.pod, &one.location));
    let stragglers = summary.stragglers.iter().map(|one| (one.rank, &one.pod, &one.location));
    if let Some((rank, pod, location)) = culprits.chain(stragglers).next() {
        (capture.rank, capture.pod, capture.location) = (rank, pod.clone(), location.clone());
    }
}
