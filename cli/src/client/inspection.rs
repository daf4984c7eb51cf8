//! An inspection's report, from its nodes' digests, so that no file has to be downloaded.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use gputrace_api::summary::Summary;
use gputrace_inspect::{Digest, Report};

use super::gateway::Gateway;
use super::manifest::{Manifest, StoredTrace};
use super::refusal::Refusal;
use crate::output::explain;

const DIGESTS_AT_ONCE: usize = 16;

/// Its errors name the nodes whose digests did not come.
pub async fn fetch(gateway: &Gateway, manifest: &Manifest) -> Report {
    if let Some(large) = &manifest.large {
        let failed = |error| Report { errors: vec![explain(&error)], ..Report::default() };
        return large
            .report(gateway)
            .await
            .map_or_else(failed, |stored| stored.inspection.unwrap_or_default());
    }
    let mut by_node = BTreeMap::<_, Vec<_>>::new();
    for file in &manifest.traces {
        by_node.entry(file.node.clone()).or_default().push(file.clone());
    }
    let fetch = |(node, files): (String, Vec<StoredTrace>)| async move {
        of_node(gateway, &files)
            .await
            .map_err(|error| format!("The digest of {node} did not come: {}", explain(&error)))
    };
    let (mut digests, mut errors) = (Vec::new(), Vec::new());
    for fetched in stream::iter(by_node).map(fetch).buffered(DIGESTS_AT_ONCE).collect::<Vec<_>>().await {
        match fetched {
            Ok(digest) => digests.push(digest),
            Err(error) => errors.push(error),
        }
    }
    Report { errors, ..gputrace_inspect::analyze(&digests) }
}

/// The digest lies beside the file that the node stored first. That is nearly always its lowest rank's.
async fn of_node(gateway: &Gateway, files: &[StoredTrace]) -> anyhow::Result<Digest> {
    let mut found = Err(anyhow::anyhow!("it has no file"));
    for file in files {
        found = file.digest(gateway).await;
        if !found.as_ref().is_err_and(|error| matches!(Refusal::code_of(error), Some(404 | 410))) {
            break;
        }
    }
    found
}

/// Whether a report rests on as many processes as the request's own summary. One that does not could contradict it.
pub fn is_as_good_as(report: &Report, summary: Option<&Summary>) -> bool {
    report.ranks > 0
        && summary.is_none_or(|summary| usize::try_from(summary.traces).is_ok_and(|all| report.ranks >= all))
}
