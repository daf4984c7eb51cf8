//! From a run's form to a request.

use std::time::Duration;

use anyhow::Context;
use gputrace_api::{GpuTraceRequest, GpuTraceRequestSpec, Mode, Target};
use gputrace_protocol::limits::{DEFAULT_TIMEOUT, MAX_DURATION, MAX_ITERATIONS};
use kube::api::PostParams;
use serde::Deserialize;

use super::cluster::ClusterSource;
use super::run_requests::target_of;
use crate::client::cluster::call;
use crate::client::new_request::{TTL_SECONDS, create, new_name};
use crate::client::refusal::Refusal;
use crate::target;

const MIN_DURATION: Duration = Duration::from_millis(1);

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct TraceForm {
    ranks: String,
    duration: String,
    iterations: Option<u32>,
}

/// What a button of the form does: create a request of one mode, or only check a trace and show it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Submission {
    Trace,
    Inspect,
    Preview,
}

impl TraceForm {
    /// Checks each field as the API server would, which a viewer may not ask.
    fn spec(&self, mut target: Target, mode: Mode) -> Result<GpuTraceRequestSpec, Refusal> {
        let bad = |field: &str, why: &str| Refusal::new(400, format!("{field}: {why}"));
        if !self.ranks.trim().is_empty() {
            target.ranks = target::ranks(&self.ranks).map_err(|why| bad("Ranks", &why))?.0;
        }
        let typed = Some(self.duration.trim()).filter(|text| !text.is_empty());
        let duration = typed.map(target::duration).transpose().map_err(|why| bad("Duration", why))?;
        let length = duration.map(Duration::from);
        if length.is_some_and(|length| !(MIN_DURATION..=MAX_DURATION).contains(&length)) {
            return Err(bad(
                "Duration",
                &format!("write a time from 1ms to {}m", MAX_DURATION.as_secs() / 60),
            ));
        }
        let iterations = self.iterations.filter(|_| mode.is_trace());
        match iterations {
            Some(_) if duration.is_some() => {
                return Err(bad("Duration", "give either that or iterations, not both"));
            }
            Some(steps) if !(1..=MAX_ITERATIONS).contains(&steps) => {
                return Err(bad("Steps", &format!("write a number from 1 to {MAX_ITERATIONS}")));
            }
            _ => {}
        }
        // The form has no field for it, and the default would not cover a long trace.
        let timeout = length
            .filter(|&length| length > DEFAULT_TIMEOUT / 2)
            .map(|length| (length + DEFAULT_TIMEOUT).into());
        Ok(GpuTraceRequestSpec {
            target,
            mode,
            duration,
            iterations,
            timeout,
            ..GpuTraceRequestSpec::default()
        })
    }
}

impl ClusterSource {
    /// Makes a request for a run from the form, and submits it.
    pub async fn request(
        &self,
        namespace: &str,
        run: &str,
        form: &TraceForm,
        submission: Submission,
    ) -> anyhow::Result<GpuTraceRequest> {
        let is_preview = submission == Submission::Preview;
        let mode = if submission == Submission::Inspect { Mode::Inspect } else { Mode::Trace };
        let mut spec = form.spec(target_of(&call(self.api(namespace).get(run)).await?), mode)?;
        spec.ttl_seconds_after_finished = (!is_preview).then_some(TTL_SECONDS);
        let name = new_name(spec.target.subject().context("the run has no workload")?);
        let mut request = GpuTraceRequest::new(&name, spec);
        request.metadata.namespace = Some(namespace.into());
        let (api, dry_run) = (self.api(namespace), PostParams { dry_run: true, ..PostParams::default() });
        let created = if is_preview {
            call(api.create(&dry_run, &request)).await
        } else {
            create(&api, &request).await
        };
        match created {
            // A viewer may still take a manifest to Git.
            Err(error) if !(is_preview && Refusal::code_of(&error) == Some(403)) => Err(error),
            _ => Ok(request),
        }
    }
}
