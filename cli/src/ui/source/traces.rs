//! A request's page: its report and its files.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use gputrace_analysis::{Diff, Report};
use gputrace_api::GpuTraceRequest;
use gputrace_protocol::clip;
use kube::ResourceExt;
use tempfile::TempDir;

use super::cluster::{ClusterSource, split};
use crate::client::cluster::call;
use crate::client::download::{self, Progress};
use crate::client::inspection;
use crate::client::large_request::Wanted;
use crate::client::manifest::{Manifest, StoredTrace};
use crate::client::refusal::Refusal;
use crate::client::report::{self, Fetched};
use crate::output::{age, explain};
use crate::ui::files::FileChoice;
use crate::ui::models::{Choice, FilePages, FileRow, TraceModel};
use crate::ui::query::Query;

const REPORTS_KEPT: usize = 4;
const MAX_VERDICT_IN_LIST: usize = 70;

impl ClusterSource {
    /// Gives the request, unless it is deleted, and what it has stored. The pages of a large one are not read yet.
    async fn find(&self, namespace: &str, name: &str) -> anyhow::Result<(Option<GpuTraceRequest>, Manifest)> {
        if let Some(mut request) = call(self.api::<GpuTraceRequest>(namespace).get_opt(name)).await? {
            request.metadata.managed_fields = None;
            let manifest = Manifest::of_request(&request);
            return Ok((Some(request), manifest));
        }
        let doubt = match Manifest::of_deleted(&*self.gateway(namespace).await, namespace, name).await {
            Ok(manifest) if !manifest.is_empty() => return Ok((None, manifest)),
            Ok(Manifest { gaps, .. }) => gaps.into_iter().next(),
            Err(error) => Some(explain(&error)),
        };
        let rest = doubt.map_or_else(
            || ", and no traces of one.".to_owned(),
            |doubt| format!(". Whether one left traces is not known: {doubt}"),
        );
        bail!(Refusal::new(404, format!("The namespace {namespace} has no request {name}{rest}")))
    }

    pub async fn trace(&self, namespace: &str, name: &str, query: &Query) -> anyhow::Result<TraceModel> {
        let ((request, mut manifest), compare) = (self.find(namespace, name).await?, query.compare.as_str());
        let mut model = TraceModel {
            path: format!("traces/{namespace}/{name}"),
            title: name.into(),
            compare: compare.into(),
            rights: self.rights(namespace).await,
            ..TraceModel::default()
        };
        let is_finished = request
            .as_ref()
            .is_none_or(|request| request.status.as_ref().is_some_and(|s| s.phase.is_finished()));
        if let Some(large) = manifest.large.as_ref().filter(|_| is_finished) {
            let pages = large.manifest.pages.iter().filter(|page| page.first_rank.is_some()).count();
            let page = query.page.min(pages);
            model.file_pages = Some(FilePages { page, pages });
            let wanted = page.checked_sub(1).map_or(Wanted::Usual, Wanted::Page);
            model.files_error = split(manifest.read_pages(&*self.gateway(namespace).await, &wanted).await).1;
        }
        let is_inspection = manifest.traces.iter().any(StoredTrace::is_inspection)
            || request.as_ref().is_some_and(|request| !request.spec.mode.is_trace());
        let has_report = is_finished && !manifest.is_empty();
        if has_report && is_inspection {
            let report = self.inspection(namespace, &manifest).await;
            let summary = request.as_ref().and_then(|request| request.status.as_ref()?.summary.as_ref());
            if inspection::is_as_good_as(&report, summary) {
                model.inspection = Some(report);
            } else {
                model.report_error = report.errors.first().cloned();
            }
        } else if has_report {
            (model.report, model.report_error) =
                split(self.report(namespace, request.as_ref(), &manifest).await);
            keep_the_full_verdict(&mut model, request.as_ref());
            model.earlier = self.earlier_traces(namespace, name, request.as_ref()).await?;
        }
        if let Some(after) = model.report.as_ref().filter(|_| !compare.is_empty()) {
            (model.diff, model.diff_error) = split(self.compare(namespace, compare, after).await);
        }
        if let Some(request) = &request {
            model.run = self.run_of(request).await;
        }
        let row = |StoredTrace { key, node, entry }: StoredTrace| FileRow {
            name: key.file,
            label: format!("{} pid {}", entry.pod, entry.pid),
            rank: entry.rank,
            node,
            size_bytes: entry.size_bytes.unwrap_or_default().unsigned_abs(),
        };
        Ok(TraceModel { request, files: manifest.traces.into_iter().map(row).collect(), ..model })
    }

    /// The requests up to this one whose traces are still there, newest first.
    async fn earlier_traces(
        &self,
        namespace: &str,
        name: &str,
        own: Option<&GpuTraceRequest>,
    ) -> anyhow::Result<Vec<Choice>> {
        let others =
            self.requests(&Query { namespace: Some(namespace.into()), ..Query::default() }).await?.items;
        let choice = |other: &GpuTraceRequest| {
            let (status, made) = (other.status.as_ref()?, other.creation_timestamp());
            let fits = other.name_any() != name
                && other.spec.mode.is_trace()
                && !status.storage.as_ref()?.state.is_lost()
                && own.is_none_or(|own| made <= own.creation_timestamp());
            let verdict =
                status.summary.as_ref().map_or(status.phase.into(), |summary| summary.verdict.as_str());
            let age = age(made.map(|time| time.0));
            let label = format!(
                "{} ({}), {age} ago: {}",
                other.name_any(),
                status.target,
                clip(verdict, MAX_VERDICT_IN_LIST)
            );
            fits.then(|| Choice { value: other.name_any(), label })
        };
        Ok(others.iter().filter_map(choice).collect())
    }

    async fn compare(&self, namespace: &str, earlier: &str, after: &Report) -> anyhow::Result<Diff> {
        let (request, stored) = self.find(namespace, earlier).await?;
        ensure!(!stored.is_empty(), "The request {earlier} gave no trace. Choose another.");
        ensure!(
            request.as_ref().is_none_or(|request| request.spec.mode.is_trace()),
            "{earlier} is an inspection. Choose a trace."
        );
        Ok(gputrace_analysis::diff(&*self.report(namespace, request.as_ref(), &stored).await?, after))
    }

    /// Gives the request's report, which is kept for the next few pages.
    async fn report(
        &self,
        namespace: &str,
        request: Option<&GpuTraceRequest>,
        manifest: &Manifest,
    ) -> anyhow::Result<Arc<Report>> {
        let key = cache_key(manifest).context("it has no traces")?;
        if let Some((_, report)) = self.reports.lock().await.iter().find(|(known, _)| *known == key) {
            return Ok(Arc::clone(report));
        }
        let Fetched { report, is_final } =
            report::fetch(&*self.gateway(namespace).await, request, manifest).await?;
        let report = Arc::new(report);
        if is_final {
            let mut reports = self.reports.lock().await;
            reports.push_front((key, Arc::clone(&report)));
            reports.truncate(REPORTS_KEPT);
        }
        Ok(report)
    }

    /// Gives an inspection's report. The latest whole one is kept, since its page is drawn again and again.
    async fn inspection(&self, namespace: &str, manifest: &Manifest) -> Arc<gputrace_inspect::Report> {
        let key = cache_key(manifest).unwrap_or_default();
        if let Some((_, report)) = self.inspection.lock().await.as_ref().filter(|(known, _)| *known == key) {
            return Arc::clone(report);
        }
        let report = Arc::new(inspection::fetch(&*self.gateway(namespace).await, manifest).await);
        if report.errors.is_empty() {
            *self.inspection.lock().await = Some((key, Arc::clone(&report)));
        }
        report
    }

    /// Downloads verified copies into a temporary folder, with which they go.
    pub async fn download(
        &self,
        namespace: &str,
        name: &str,
        wanted: &FileChoice,
    ) -> anyhow::Result<(TempDir, Vec<PathBuf>)> {
        let (folder, (_, mut manifest)) = (tempfile::tempdir()?, self.find(namespace, name).await?);
        // Of a large request, only a single file may be any but a suspect's or a peer's.
        let listed = if matches!(wanted, FileChoice::One(_)) { Wanted::All } else { Wanted::Usual };
        manifest.read_pages(&*self.gateway(namespace).await, &listed).await?;
        let mut traces = manifest.traces;
        traces.retain(|trace| wanted.includes(&trace.key.file));
        let results =
            download::fetch_all(&*self.gateway(namespace).await, &traces, folder.path(), Progress::Hidden)
                .await?;
        if let Some(error) = results.iter().find_map(|result| result.error.as_ref()) {
            bail!("{error}");
        }
        Ok((folder, results.into_iter().filter_map(|result| result.file).collect()))
    }
}

/// What tells a report from any other: its file, or the request's folder and its number of traces.
fn cache_key(manifest: &Manifest) -> Option<String> {
    match &manifest.large {
        Some(large) => Some(large.key(&large.manifest.report).to_string()),
        None => Some(format!("{}/{}", manifest.traces.first()?.key.folder, manifest.traces.len())),
    }
}

/// A report that lacks some digests must not contradict the status, which was made from more.
fn keep_the_full_verdict(model: &mut TraceModel, request: Option<&GpuTraceRequest>) {
    let summary = request.and_then(|request| request.status.as_ref()?.summary.as_ref());
    let (Some(report), Some(summary)) = (&mut model.report, summary) else { return };
    let analyzed: usize = report.jobs.iter().map(|job| job.traces).sum();
    if usize::try_from(summary.traces).is_ok_and(|all| all > analyzed) {
        Arc::make_mut(report).verdict.clone_from(&summary.verdict);
        model.report_error = Some(format!(
            "The verdict is the request's own, from all {} traces. The rest of this page rests on only {analyzed} of them.",
            summary.traces
        ));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_report_that_lacks_digests_keeps_the_verdict_of_the_status() {
        let status =
            json!({"phase": "Succeeded", "summary": {"verdict": "Rank 2 is the straggler", "traces": 4}});
        let request = json!({"metadata": {}, "spec": {"target": {"pod": "a"}}, "status": status});
        let request = serde_json::from_value(request).unwrap();
        for (traces, verdict) in [(2, "Rank 2 is the straggler"), (4, "Its own")] {
            let report =
                serde_json::from_value(json!({"verdict": "Its own", "jobs": [{"traces": traces}]})).unwrap();
            let mut model = TraceModel { report: Some(Arc::new(report)), ..TraceModel::default() };
            keep_the_full_verdict(&mut model, Some(&request));
            assert_eq!(
                (model.report.unwrap().verdict.as_str(), model.report_error.is_some()),
                (verdict, traces < 4)
            );
        }
    }
}
