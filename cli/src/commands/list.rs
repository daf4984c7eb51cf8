//! `list`: the requests, and what is still stored of deleted ones.

use std::cmp::Reverse;
use std::time::Duration;

use gputrace_api::gateway::StoredRequests;
use gputrace_api::trigger::TRIGGER_LABEL;
use gputrace_api::{GpuTraceRequest, Mode};
use gputrace_protocol::clip;
use gputrace_protocol::storage::{ArtifactKind, StorageState, StoredRequest};
use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;

use super::listing::Listing;
use crate::client::cluster::{Cluster, ClusterFlags};
use crate::client::gateway::Gateway;
use crate::client::manifest::Manifest;
use crate::client::refusal::Refusal;
use crate::output::{Format, age, explain, note, or_dash};
use crate::target;

const COLUMNS: &str = "TARGET,PHASE,REASON,TRACES,STORAGE,AGE,+PATH,JOB,MODE,LENGTH,ORIGIN,VERDICT";
const SHORT_VERDICT_BYTES: usize = 100;

#[derive(clap::Args)]
#[command(
    after_help = "A request whose phase is Deleted is gone, but `get` still gives its files and its verdict.\n\
                        You see those only with the role `edit`, and without -A and -l."
)]
pub struct List {
    /// List only the requests for this workload, such as `llama` or `job/llama`.
    #[arg(long, value_name = "[TYPE/]NAME")]
    job: Option<String>,

    /// List only the requests made since this time. Write a time ago such as `24h`, a day such as `2027-01-31`, or
    /// a time with its zone.
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<Timestamp>,

    /// List only the requests made before this time, which is written as for --since.
    #[arg(long, value_name = "TIME", value_parser = moment)]
    until: Option<Timestamp>,

    #[command(flatten)]
    listing: Listing,
}

fn moment(text: &str) -> Result<Timestamp, &'static str> {
    let ago = || Timestamp::now().checked_sub(Duration::from(target::duration(text).ok()?)).ok();
    let local = || text.parse::<jiff::civil::DateTime>().ok()?.to_zoned(jiff::tz::TimeZone::system()).ok();
    (ago().or_else(|| text.parse().ok()).or_else(|| local().map(|time| time.timestamp())))
        .ok_or("write a time ago such as 90m or 48h, a day such as 2027-01-31, or a time such as 2027-01-31T03:00:00Z")
}

impl List {
    pub async fn run(self, flags: &ClusterFlags) -> anyhow::Result<()> {
        let cluster = flags.connect().await?;
        let mut requests: Vec<GpuTraceRequest> = self.listing.fetch(&cluster).await?;
        let mut deleted = if self.listing.is_whole_namespace() { stored(&cluster).await } else { Vec::new() };
        let all = requests.len() + deleted.len();
        requests.retain(|request| self.keeps(&job_of(request), created(request)));
        deleted.retain(|left| self.keeps(&left.description.job, left.stored));
        if requests.is_empty() && deleted.is_empty() {
            self.listing
                .note_none(&cluster, if all == 0 { "gputracerequests" } else { "matching gputracerequests" });
        }
        let table = || {
            let live = requests
                .iter()
                .map(|request| (created(request), self.listing.row(request, self.cells(request))));
            let mut rows: Vec<_> =
                live.chain(deleted.iter().map(|left| (left.stored, deleted_row(left)))).collect();
            rows.sort_by_key(|(time, _)| Reverse(*time));
            self.listing.table(COLUMNS, rows.into_iter().map(|(_, row)| row))
        };
        self.listing
            .output
            .show(&json!({"apiVersion": "v1", "kind": "List", "items": requests, "deleted": deleted}), table)
    }

    fn keeps(&self, jobs: &str, time: Timestamp) -> bool {
        self.job.as_ref().is_none_or(|wanted| jobs.split(',').any(|job| is_called(job, wanted)))
            && self.since.is_none_or(|since| time >= since)
            && self.until.is_none_or(|until| time < until)
    }

    fn cells(&self, request: &GpuTraceRequest) -> Vec<String> {
        let status = request.status.clone().unwrap_or_default();
        let verdict = status.summary.map(|summary| match self.listing.output.format {
            Some(Format::Wide) => summary.verdict,
            _ => clip(&summary.verdict, SHORT_VERDICT_BYTES),
        });
        let trigger = request.labels().get(TRIGGER_LABEL).map(|name| format!("trigger/{name}"));
        vec![
            status.target,
            <&str>::from(status.phase).to_owned(),
            or_dash(status.reason),
            kept_files(request).to_string(),
            or_dash(status.storage.map(|storage| storage.state)),
            age(Some(created(request))),
            or_dash(Some(status.trace_path)),
            or_dash(Some(job_of(request))),
            request.spec.mode.to_string(),
            or_dash(Some(status.length)),
            trigger.unwrap_or_else(|| request.managing_tool().unwrap_or("user").to_owned()),
            or_dash(verdict),
        ]
    }
}

fn deleted_row(left: &StoredRequest) -> Vec<String> {
    let (known, none) = (|text: &String| or_dash(Some(text)), || "-".to_owned());
    let description = &left.description;
    vec![
        left.name.clone(),
        known(&description.target),
        "Deleted".to_owned(),
        none(),
        left.files.to_string(),
        if left.is_in_bucket { StorageState::Uploaded } else { StorageState::OnNode }.to_string(),
        age(Some(left.stored)),
        left.folder.clone(),
        known(&description.job),
        if left.kind == ArtifactKind::Inspection { Mode::Inspect } else { Mode::Trace }.to_string(),
        known(&description.length),
        if description.trigger.is_empty() { none() } else { format!("trigger/{}", description.trigger) },
        none(),
    ]
}

/// Asks the operator what is left of deleted requests. The list of live ones must not fail with that.
async fn stored(cluster: &Cluster) -> Vec<StoredRequest> {
    let ask = async |gateway: &Gateway| {
        if gateway.ticket().await.is_err_and(|error| Refusal::code_of(&error) == Some(403)) {
            return Ok(StoredRequests::default());
        }
        gateway.json::<StoredRequests>("stored").await
    };
    let StoredRequests { requests, gaps } = Gateway::with(cluster, ask)
        .await
        .unwrap_or_else(|error| StoredRequests { gaps: vec![explain(&error)], ..StoredRequests::default() });
    for gap in gaps {
        note(format!("warning: deleted requests may be missing. {gap}"));
    }
    requests
}

fn created(request: &GpuTraceRequest) -> Timestamp {
    request.creation_timestamp().map(|time| time.0).unwrap_or_default()
}

/// A request of an earlier release, or one that found no pod, has only its target to say.
fn job_of(request: &GpuTraceRequest) -> String {
    let named = request
        .spec
        .target
        .workload
        .as_ref()
        .map(|workload| gputrace_api::Subject::Workload(workload).to_string());
    request
        .status
        .as_ref()
        .map(|status| status.job.clone())
        .filter(|job| !job.is_empty())
        .or(named)
        .unwrap_or_default()
}

/// Whether `job`, as in `job/llama`, is what a user wrote. A type may be a plural, a start such as `deploy`, or have its group.
fn is_called(job: &str, wanted: &str) -> bool {
    let (kind, name) = job.split_once('/').unwrap_or_default();
    let (wanted_kind, wanted_name) = wanted.split_once('/').unwrap_or(("", wanted));
    let wanted_kind = wanted_kind.split('.').next().unwrap_or_default().to_lowercase();
    name == wanted_name && kind.starts_with(wanted_kind.trim_end_matches('s'))
}

fn kept_files(request: &GpuTraceRequest) -> usize {
    let Manifest { traces, large, .. } = Manifest::of_request(request);
    large.map_or(traces.len(), |large| {
        (large.manifest.stored - large.manifest.discarded).try_into().unwrap_or(0)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_is_found_as_kubectl_users_write_it() {
        let finds = |wanted| is_called("job/llama", wanted);
        assert_eq!(["llama", "job/llama", "Jobs.batch/llama"].map(finds), [true; 3]);
        assert_eq!(["llam", "deploy/llama", "job/", "job"].map(finds), [false; 4]);
    }

    #[test]
    fn a_time_is_an_age_a_day_or_a_moment() {
        assert_eq!(moment("2027-01-31T04:00:00+01:00").unwrap().to_string(), "2027-01-31T03:00:00Z");
        assert!(moment("2020-01-31").unwrap() < moment("48h").unwrap() && moment("yesterday").is_err());
    }
}
