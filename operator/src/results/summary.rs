//! `status.summary` of a trace: the job's analysis, from the digests that the agents made.

use gputrace_analysis::{Diff, Report, Role};
use gputrace_api::manifest::{Highlight, StoredReport};
use gputrace_api::summary::Summary;
use gputrace_api::{GpuTraceRequest, GpuTraceRequestStatus as Status};
use gputrace_protocol::RequestRef;

use super::digests::{Gathering, Part};
use super::files::Files;
use super::guarded::guarded;
use super::manifests::ManifestStore;

#[derive(Clone, Debug, Default)]
pub struct Summarized {
    pub summary: Option<Summary>,
    pub highlights: Vec<Highlight>,
    /// Says how many traces the summary leaves out, and why.
    pub warning: Option<String>,
    /// The node and the file of each trace that must not be deleted: those that the summary leaves out, and every
    /// job's highlights, also where `highlights` has no room for them.
    pub to_keep: Vec<(String, String)>,
}

/// Analyzes a request's stored traces. Whatever goes wrong here costs only a warning.
pub async fn summarize(files: &Files, request: &RequestRef, status: &Status) -> (Summarized, StoredReport) {
    let Gathering { parts, mut error, .. } = Gathering::of(files, request, status).await;
    let members: Vec<_> = parts.iter().filter_map(Part::member).collect();
    let analyzed = (!members.is_empty()).then(|| guarded(|| gputrace_analysis::analyze(&members)));
    let report = analyzed.and_then(|result| result.map_err(|cause| error = Some(cause)).ok());
    let left_out = parts.iter().filter(|part| report.is_none() || part.digested.is_none());
    let unanalyzed: Vec<_> =
        left_out.map(|part| (part.node.to_owned(), part.trace.file_name().to_owned())).collect();
    let warning = unanalyzed.first().map(|(node, _)| {
        format!(
            "The summary leaves out {} of {} traces: try `kubectl gputrace analyze` on them. {}",
            unanalyzed.len(),
            parts.len(),
            error.unwrap_or_else(|| format!("The digests of {node} did not come in time."))
        )
    });
    let summarized = Summarized { warning, ..Summarized::of(report.as_ref(), unanalyzed) };
    (summarized, StoredReport { traces: report, ..StoredReport::default() })
}

impl Summarized {
    /// `unanalyzed` has the node and the file of each trace that the report leaves out.
    fn of(report: Option<&Report>, unanalyzed: Vec<(String, String)>) -> Self {
        let mut highlights = report.map(highlights).unwrap_or_default();
        let highlighted = highlights.iter().map(|one| (one.node.clone(), one.file.clone()));
        let to_keep = highlighted.chain(unanalyzed).collect();
        highlights.truncate(Highlight::MOST);
        Self { summary: report.map(Summary::of_traces), highlights, warning: None, to_keep }
    }
}

fn highlights(report: &Report) -> Vec<Highlight> {
    // Of separate jobs, those with a suspect come first.
    let mut all: Vec<_> = report.highlights.iter().collect();
    let has_suspect: std::collections::HashSet<_> =
        all.iter().filter(|one| one.role == Role::Suspect).map(|one| report.traces[one.trace].job).collect();
    all.sort_by_key(|one| !has_suspect.contains(&report.traces[one.trace].job));
    let highlight = |one: &gputrace_analysis::Highlight| {
        let trace = &report.traces[one.trace];
        Highlight {
            suspect: one.role == Role::Suspect,
            rank: trace.rank,
            pod: trace.pod.clone().unwrap_or_default(),
            node: trace.node.clone().unwrap_or_default(),
            file: trace.file.clone(),
        }
    };
    all.into_iter().map(highlight).collect()
}

/// Compares the traces of two finished requests, if both are traces and all their digests can be read.
pub async fn compare_traces(
    files: &Files,
    before: &GpuTraceRequest,
    after: &GpuTraceRequest,
) -> Option<Diff> {
    let whole = async |request: &GpuTraceRequest| {
        let status = request.status.as_ref().filter(|_| request.spec.mode.is_trace())?;
        let request = &RequestRef::of(&request.metadata);
        if let Some(manifest) = &status.manifest {
            return ManifestStore { files, request }
                .read::<StoredReport>(manifest, &manifest.report)
                .await
                .ok()?
                .traces;
        }
        let (summarized, report) = summarize(files, request, status).await;
        report.traces.filter(|_| summarized.warning.is_none())
    };
    let (before, after) = tokio::join!(Box::pin(whole(before)), Box::pin(whole(after)));
    Some(gputrace_analysis::diff(&before?, &after?))
}

#[cfg(test)]
mod tests {
    use gputrace_analysis::TraceReport;

    use super::*;

    #[test]
    fn every_job_keeps_its_highlights_and_a_job_with_a_suspect_is_listed_first() {
        let jobs = Highlight::MOST + 1;
        let trace = |job| TraceReport { job, file: format!("job{job}"), ..TraceReport::default() };
        let highlight = |trace| gputrace_analysis::Highlight {
            trace,
            role: if trace == jobs - 1 { Role::Suspect } else { Role::Peer },
        };
        let report = Report {
            traces: (0..jobs).map(trace).collect(),
            highlights: (0..jobs).map(highlight).collect(),
            ..Report::default()
        };
        let Summarized { highlights, to_keep, .. } =
            Summarized::of(Some(&report), vec![("node".into(), "unread".into())]);
        assert_eq!((highlights.len(), highlights[0].suspect), (Highlight::MOST, true));
        assert_eq!(to_keep.len(), jobs + 1);
    }
}
