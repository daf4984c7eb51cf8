//! `status.storage`: where a finished request's traces are now.

use std::collections::BTreeMap;

use gputrace_protocol::RequestRef;
use gputrace_protocol::storage::{StorageState, StorageStatus};
use jiff::Timestamp;

use super::retention::ExpiredRequests;
use crate::agents::GpuNodes;
use crate::cached_request::{NodeArtifacts, bucket_url_of};

/// Tells what a finished request's `status.storage` should say.
pub struct StorageStatuses {
    nodes: GpuNodes,
    /// Where traces go now.
    bucket_url: Option<String>,
    expired: ExpiredRequests,
}

/// What is known of the bucket, for one request.
struct BucketView<'a> {
    /// Where traces go now.
    url: Option<&'a str>,
    /// Where the request's traces went, for an entry that is too compact to say.
    uploaded_to: Option<&'a str>,
    has_expired: bool,
}

impl StorageStatuses {
    pub fn new(nodes: GpuNodes, bucket_url: Option<String>, expired: ExpiredRequests) -> Self {
        Self { nodes, bucket_url, expired }
    }

    /// Gives the status of a request with this `tracePath` and these artifacts. `shown` is what it says now.
    pub fn of(
        &self,
        request: &RequestRef,
        trace_path: &str,
        artifacts: &[NodeArtifacts],
        shown: Option<&StorageStatus>,
    ) -> Option<StorageStatus> {
        let (url, uploaded_to) = (self.bucket_url.as_deref(), bucket_url_of(trace_path));
        // Sweeps see nothing of an earlier bucket, so there the last word stands.
        let swept =
            self.expired.contains(&request.uid).filter(|_| uploaded_to.is_none() || uploaded_to == url);
        let has_expired = swept.unwrap_or(shown.is_some_and(|shown| shown.state == StorageState::Expired));
        storage_status(
            artifacts,
            |node| self.nodes.keeps_since(node, &request.name),
            &BucketView { url, uploaded_to, has_expired },
        )
    }
}

/// Gives the worst state of any trace, and says how many are in it. `keeps_since` gives the time from
/// which a node still has every trace, or `None` for a node that is gone.
fn storage_status(
    artifacts: &[NodeArtifacts],
    keeps_since: impl Fn(&str) -> Option<Timestamp>,
    bucket: &BucketView<'_>,
) -> Option<StorageStatus> {
    // For each state, the node's artifacts once for each of its traces that is in it.
    let mut by_state = BTreeMap::<_, Vec<_>>::new();
    for of_node in artifacts {
        let loss_on_node = match keeps_since(&of_node.node) {
            None => Some(StorageState::NodeGone),
            Some(since) => {
                of_node.stored.is_some_and(|stored| stored < since).then_some(StorageState::Expired)
            }
        };
        for &reported in &of_node.traces {
            let state = match reported {
                StorageState::Uploaded if bucket.has_expired => StorageState::Expired,
                StorageState::Uploaded | StorageState::Expired => reported,
                _ => loss_on_node.unwrap_or(reported),
            };
            by_state.entry(state).or_default().push(of_node);
        }
    }
    let all: usize = by_state.values().map(Vec::len).sum();
    let (state, worst) = by_state.pop_last()?;
    let mut count = worst.len();
    let words = match state {
        StorageState::Uploaded => {
            let urls =
                worst.iter().filter_map(|of_node| of_node.uploaded_to.as_deref().or(bucket.uploaded_to));
            let earlier: Vec<_> = urls.filter(|url| Some(*url) != bucket.url).collect();
            if let Some(url) = earlier.first() {
                count = earlier.len();
                format!(
                    "uploaded to {url}, which is no longer the chart value storage.url. Downloads and retention do \
                     not reach there: set the value back, or copy the request's folder to the new place."
                )
            } else {
                "in the bucket.".to_owned()
            }
        }
        StorageState::OnNode => "on the node that recorded it.".to_owned(),
        StorageState::Uploading => "on the way to the bucket.".to_owned(),
        StorageState::UploadFailing => {
            let cause = artifacts.iter().map(|of_node| &of_node.upload_error).find(|cause| !cause.is_empty());
            format!(
                "still on the node, and can be downloaded from there. The upload is tried again each minute: {}",
                cause.map_or("it failed", String::as_str)
            )
        }
        StorageState::Expired => {
            "deleted by retention, or lost or damaged on the node's disk. See the chart values \
                                  under storage.retention, and apply a new request."
                .to_owned()
        }
        StorageState::NodeGone => format!(
            "lost with a node that is gone, such as {}. The chart value storage.url keeps traces in a bucket.",
            worst.first()?.node
        ),
    };
    Some(StorageStatus { state, message: format!("{count} of {all} {words}") })
}

#[cfg(test)]
mod tests {
    use StorageState::{Expired, NodeGone, OnNode, UploadFailing, Uploaded};

    use super::*;

    #[test]
    fn the_worst_fate_of_any_trace_shows() {
        let at = |second| Timestamp::from_second(second).ok();
        let state = |traces: &[StorageState], since: Option<Timestamp>, has_expired| {
            let artifacts =
                NodeArtifacts { stored: at(10), traces: traces.to_vec(), ..NodeArtifacts::default() };
            storage_status(&[artifacts], |_| since, &BucketView { url: None, uploaded_to: None, has_expired })
                .map(|status| (status.state, status.message[..6].to_owned()))
        };
        let is = |state, count: &str| Some((state, count.to_owned()));
        assert_eq!(state(&[], None, true), None);
        assert_eq!(state(&[OnNode], at(10), false), is(OnNode, "1 of 1"));
        assert_eq!(state(&[OnNode], at(11), false), is(Expired, "1 of 1"));
        assert_eq!(state(&[OnNode, Expired], at(10), false), is(Expired, "1 of 2"));
        assert_eq!(state(&[Uploaded, UploadFailing], at(0), false), is(UploadFailing, "1 of 2"));
        assert_eq!(state(&[Uploaded, UploadFailing], None, false), is(NodeGone, "1 of 2"));
        assert_eq!(state(&[Uploaded; 2], None, false), is(Uploaded, "2 of 2"));
        assert_eq!(state(&[Uploaded], at(0), true), is(Expired, "1 of 1"));
    }

    #[test]
    fn a_trace_below_an_earlier_storage_url_is_said_to_be_there() {
        let folder = "team/slow-0b5c2f52-1111-4222-8333-444455556666";
        let message = |url, paths: [&str; 2]| {
            let artifacts = paths.map(|path| NodeArtifacts {
                traces: vec![Uploaded],
                uploaded_to: bucket_url_of(&format!("{path}{folder}/p.pt.trace.json.gz")).map(Into::into),
                ..NodeArtifacts::default()
            });
            let trace_path = format!("s3://traces/{folder}");
            let bucket = BucketView { url, uploaded_to: bucket_url_of(&trace_path), has_expired: false };
            storage_status(&artifacts, |_| None, &bucket).unwrap().message
        };
        let (old, new) = ("s3://traces/", "s3://traces/new/");
        assert_eq!(message(Some("s3://traces"), [old, ""]), "2 of 2 in the bucket.");
        assert!(
            message(Some("s3://traces/new"), [old, ""]).starts_with("2 of 2 uploaded to s3://traces, which")
        );
        assert!(
            message(Some("s3://traces"), [old, new]).starts_with("1 of 2 uploaded to s3://traces/new, which")
        );
        assert!(message(None, [old, old]).starts_with("2 of 2 uploaded to s3://traces, which"));
    }
}
