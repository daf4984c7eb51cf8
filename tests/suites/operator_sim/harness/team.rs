//! A test's own namespace, with its pods and its nodes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use gputrace_protocol::PodRef;
use gputrace_tests::{Sandbox, api, merged};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::agent::Agent;
use super::node::Release;
use super::request::Request;

/// The most nodes on which the agents write their own entries.
pub const MAX_DIRECT_NODES: usize = 8;

/// Makes two tests of a function that takes a number of nodes: one with few, whose agents write
/// their own entries, and one with so many that the operator writes for them.
macro_rules! on_both_paths {
    ($test:ident) => {
        mod $test {
            #[test]
            fn direct() {
                super::$test(3);
            }

            #[test]
            fn batched() {
                super::$test($crate::harness::team::MAX_DIRECT_NODES + 1);
            }
        }
    };
}
pub(crate) use on_both_paths;

static NAMES: AtomicUsize = AtomicUsize::new(0);

/// Make it after its operator, so that its nodes are gone before the next operator starts.
pub struct Team {
    pub sandbox: Arc<Sandbox>,
    /// The agent at index N has the pod `trainer-N`, with rank N of the Job `train`.
    pub agents: Vec<Agent>,
}

fn unique(prefix: &str) -> String {
    format!("{prefix}-{:03}", NAMES.fetch_add(1, Ordering::Relaxed))
}

impl Team {
    /// A job with one process on each of so many nodes.
    pub fn on_nodes(count: usize) -> Self {
        Self::on_releases(&vec![Release::Current; count])
    }

    /// The same, with the release of each node's agent. It waits until the operator knows them all.
    pub fn on_releases(releases: &[Release]) -> Self {
        // One at a time, so that on a busy machine the tests start further apart and do not all slow each other.
        static SETUP: Mutex<()> = Mutex::new(());
        let turn = SETUP.lock();
        let team = Self::start(releases);
        drop(turn);
        team.agents.iter().for_each(Agent::until_connected);
        team
    }

    /// As [`Self::on_nodes`], but it does not wait for its turn. It is for a test that waits out a timeout.
    pub fn ahead_of_others(count: usize) -> Self {
        let team = Self::start(&vec![Release::Current; count]);
        team.agents.iter().for_each(Agent::until_connected);
        team
    }

    fn start(releases: &[Release]) -> Self {
        let mut team = Self { sandbox: Arc::new(Sandbox::named(&unique("team"))), agents: Vec::new() };
        for (rank, &release) in (0..).zip(releases) {
            let agent = Agent::new(&format!("{}-node-{rank}", team.namespace()), release);
            team.add_pod(&agent, &format!("trainer-{rank}"), [rank]);
            team.agents.push(agent);
        }
        team.agents.iter().for_each(Agent::start);
        team
    }

    pub fn namespace(&self) -> &str {
        &self.sandbox.name
    }

    /// Adds a running pod to the Job, with a process for each rank.
    pub fn add_pod(&self, agent: &Agent, name: &str, ranks: impl IntoIterator<Item = i32>) {
        let container = json!({"name": "main", "image": "none"});
        let running = json!({"imageID": "", "restartCount": 0, "ready": true, "state": {"running": {}}});
        let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "train", "uid": "0b5c2f52-1111-4222-8333-444455556666"});
        let metadata = json!({"name": name, "labels": {"job": "train"}, "ownerReferences": [owner]});
        let pods = format!("/api/v1/namespaces/{}/pods", self.namespace());
        let pod = api::create(
            &pods,
            &json!({"metadata": metadata, "spec": {"nodeName": agent.name, "containers": [container]}}),
        );
        let status = json!({"phase": "Running", "startTime": "2020-01-01T00:00:00Z", "containerStatuses": [merged(container, running)]});
        api::merge_patch(&format!("{pods}/{name}/status"), &json!({"status": status}));
        let pod = PodRef { name: name.to_owned(), uid: pod["metadata"]["uid"].as_str().unwrap().to_owned() };
        ranks.into_iter().for_each(|rank| agent.add_process(self.namespace(), &pod, rank));
    }

    /// Applies a request. Without a target in `spec`, it is for the whole job.
    pub fn request(&self, spec: Value) -> Request {
        self.request_named(&unique("trace"), spec)
    }

    pub fn request_named(&self, name: &str, mut spec: Value) -> Request {
        if spec["target"].is_null() {
            spec["target"] = json!({"selector": {"matchLabels": {"job": "train"}}});
        }
        Request::create(&self.sandbox, name, spec)
    }

    /// How often each node's processes began to record.
    pub fn times_traced(&self) -> Vec<usize> {
        self.agents.iter().map(Agent::times_traced).collect()
    }
}
