//! A request under test.

use std::sync::Arc;

use gputrace_api::Phase;
use gputrace_protocol::{TraceEntry, TraceState};
use gputrace_tests::{Sandbox, Status, api, traces};
use serde_json::{Value, json};

/// Deleted when dropped, so that it keeps no later operator busy.
pub struct Request {
    pub name: String,
    pub uid: String,
    /// On the API server.
    pub path: String,
    sandbox: Arc<Sandbox>,
}

impl Request {
    pub fn create(sandbox: &Arc<Sandbox>, name: &str, spec: Value) -> Self {
        let requests = format!("{}/namespaces/{}/gputracerequests", api::GROUP, sandbox.name);
        let created = api::create(&requests, &Sandbox::manifest(name, spec));
        let uid = created["metadata"]["uid"].as_str().unwrap().to_owned();
        Self { name: name.to_owned(), uid, path: format!("{requests}/{name}"), sandbox: Arc::clone(sandbox) }
    }

    pub fn cancel(&self) {
        self.sandbox.cancel(&self.name);
    }

    pub fn delete(&self) {
        api::delete(&self.path).unwrap();
    }

    /// Its status now.
    pub fn latest(&self) -> Status {
        self.sandbox.status(&self.name)
    }

    /// Gives the first status in its history that `holds`, from the one that the last wait gave on.
    #[track_caller]
    pub fn when(&self, what: &str, holds: impl Fn(&Status) -> bool) -> Status {
        self.sandbox.status_when(&self.name, what, holds)
    }

    /// Waits until it is tracing.
    #[track_caller]
    pub fn until_tracing(&self) -> Status {
        self.when("Tracing", |status| status.phase == Phase::Tracing)
    }

    /// Waits for the state in which it finished, and asserts that the phase agrees with the listed traces.
    #[track_caller]
    pub fn finished(&self) -> Status {
        let status = self.when("its end", |status| status.phase.is_finished());
        let (stored, listed) = (stored(&status).len(), traces(&status).len());
        let expected = match stored {
            0 => Phase::Failed,
            _ if stored == listed && status.missing.is_empty() => Phase::Succeeded,
            _ => Phase::PartiallySucceeded,
        };
        assert_eq!(status.phase, expected, "the phase disagrees with the listed traces: {}", json!(status));
        let has_trace = |node: &str| {
            let mut traces =
                status.nodes.iter().filter(|entry| entry.name == node).flat_map(|entry| &entry.traces);
            traces.any(|trace| trace.state == TraceState::Stored)
        };
        let mut whole_nodes = status.missing.iter().filter(|missing| missing.pod.is_empty());
        assert!(
            !whole_nodes.any(|missing| has_trace(&missing.node)),
            "a node is both traced and missing: {}",
            json!(status)
        );
        status
    }

    #[track_caller]
    pub fn succeeded(&self) -> Status {
        let status = self.finished();
        assert_eq!(status.phase, Phase::Succeeded, "{}", json!(status));
        status
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        // A test may have deleted it, and made another of its name.
        let Ok(current) = api::get(&self.path) else { return };
        if std::thread::panicking() {
            println!("{}: {}", self.name, current["status"]);
        }
        if current["metadata"]["uid"] == self.uid {
            let _ = api::delete(&self.path);
        }
    }
}

/// The traces that a status lists as stored.
pub fn stored(status: &Status) -> Vec<TraceEntry> {
    traces(status).into_iter().filter(|trace| trace.state == TraceState::Stored).collect()
}
