//! `status.storage`: where a finished request's traces are now.

use std::collections::BTreeMap;

use gputrace_api::storage::{StorageState, StorageStatus};
use jiff::Timestamp;

use super::retention::ExpiredRequests;
use crate::agents::GpuNodes;
use crate::cached_request::NodeArtifacts;

/// Tells what a finished request's `status.storage` should say.
pub struct StorageStatuses {
    nodes: GpuNodes,
    expired: ExpiredRequests,
}

impl StorageStatuses {
    pub fn new(nodes: GpuNodes, expired: ExpiredRequests) -> Self {
        Self { nodes, expired }
    }

    /// Gives the status of a request with these artifacts. `shown` is what it says now.
    pub fn of(
        &self,
        uid: &str,
        artifacts: &[NodeArtifacts],
        shown: Option<&StorageStatus>,
    ) -> Option<StorageStatus> {
        let was_expired = shown.is_some_and(|shown| shown.state == StorageState::Expired);
        let is_expired = self.expired.lock().as_ref().map_or(was_expired, |expired| expired.contains(uid));
        describe(artifacts, |node| self.nodes.keeps_since(node), is_expired)
    }
}

/// `keeps_since` gives nothing for a node that is gone.
fn describe(
    holdings: &[NodeArtifacts],
    keeps_since: impl Fn(&str) -> Option<Timestamp>,
    gone_from_bucket: bool,
) -> Option<StorageStatus> {
    let mut states = BTreeMap::<_, Vec<_>>::new();
    for holding in holdings {
        let fate = match keeps_since(&holding.node) {
            None => Some(StorageState::NodeGone),
            Some(since) => {
                holding.stored.is_some_and(|stored| stored < since).then_some(StorageState::Expired)
            }
        };
        for &state in &holding.traces {
            let now = match state {
                StorageState::Uploaded if gone_from_bucket => StorageState::Expired,
                StorageState::Uploaded => state,
                _ => fate.unwrap_or(state),
            };
            states.entry(now).or_default().push(holding);
        }
    }
    let all: usize = states.values().map(Vec::len).sum();
    let (state, these) = states.pop_last()?;
    let node = &these[0].node;
    let words = match state {
        StorageState::Uploaded => "in the bucket.".to_owned(),
        StorageState::OnNode => "on the node that recorded it.".to_owned(),
        StorageState::Uploading => "on the way to the bucket.".to_owned(),
        StorageState::UploadFailing => {
            let cause = holdings.iter().map(|holding| &holding.upload_error).find(|cause| !cause.is_empty());
            format!(
                "still on the node, and can be downloaded from there. The upload is tried again each minute: {}",
                cause.map_or("it failed", String::as_str)
            )
        }
        StorageState::Expired => "deleted by retention, or with the node's disk. See the chart values under \
                                  storage.retention, and apply a new request."
            .to_owned(),
        StorageState::NodeGone => {
            format!(
                "lost with a node that is gone, such as {node}. The chart value storage.url keeps traces in a bucket."
            )
        }
    };
    Some(StorageStatus { state, message: format!("{} of {all} {words}", these.len()) })
}

#[cfg(test)]
mod tests {
    use StorageState::{Expired, NodeGone, OnNode, UploadFailing, Uploaded};

    use super::*;

    #[test]
    fn the_worst_fate_of_any_trace_shows() {
        let at = |second| Timestamp::from_second(second).ok();
        let state = |traces: &[StorageState], since: Option<Timestamp>, gone| {
            let holding =
                NodeArtifacts { stored: at(10), traces: traces.to_vec(), ..NodeArtifacts::default() };
            describe(&[holding], |_| since, gone).map(|status| (status.state, status.message[..6].to_owned()))
        };
        let is = |state, count: &str| Some((state, count.to_owned()));
        assert_eq!(state(&[], None, true), None);
        assert_eq!(state(&[OnNode], at(10), false), is(OnNode, "1 of 1"));
        assert_eq!(state(&[OnNode], at(11), false), is(Expired, "1 of 1"));
        assert_eq!(state(&[Uploaded, UploadFailing], at(0), false), is(UploadFailing, "1 of 2"));
        assert_eq!(state(&[Uploaded, UploadFailing], None, false), is(NodeGone, "1 of 2"));
        assert_eq!(state(&[Uploaded; 2], None, false), is(Uploaded, "2 of 2"));
        assert_eq!(state(&[Uploaded], at(0), true), is(Expired, "1 of 1"));
    }
}
