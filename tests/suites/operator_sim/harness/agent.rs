//! A simulated agent, as a test steers it. It has the chart's rights, and the real mutual TLS.

use std::sync::Arc;

use gputrace_api::{AgentInfo, GpuNode, GpuNodeSpec};
use gputrace_protocol::calls::Call;
use gputrace_protocol::{Member, PodRef, ProcessRef, RosterPod, TraceState, Worker};
use gputrace_service::tls::Identity;
use gputrace_tests::cluster::NAMESPACE;
use gputrace_tests::{api, until};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use parking_lot::{Mutex, MutexGuard};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

use super::client::{self, OPERATORS, client_of};
use super::delays::{Hold, Point};
use super::node::{Mishap, Node, Process, Release};
use super::server::{self, Shared};

/// When dropped, it asserts that it was sent only what it lists, and that no process was traced
/// twice for one request.
pub struct Agent {
    /// Its node's name.
    pub name: String,
    shared: Arc<Shared>,
    /// Runs all of its tasks. Absent while it is dead.
    runtime: Mutex<Option<Runtime>>,
}

impl Agent {
    /// Makes a Node and its `GpuNode`. The agent is not running yet.
    pub fn new(name: &str, release: Release) -> Self {
        api::create("/api/v1/nodes", &json!({"metadata": {"name": name}}));
        api::create(&format!("{}/gpunodes", api::GROUP), &json!(GpuNode::new(name, GpuNodeSpec {})));
        let mut node = Node::default();
        (node.name, node.release) = (name.to_owned(), release);
        Self { name: name.to_owned(), shared: Arc::new(Shared::new(node)), runtime: Mutex::default() }
    }

    fn gpu_node_path(&self) -> String {
        format!("{}/gpunodes/{}", api::GROUP, self.name)
    }

    /// Starts it with a new key and port, and publishes those.
    pub fn start(&self) {
        self.node().recover();
        let (runtime, identity, operators) =
            (client::runtime(), Identity::generate().unwrap(), OPERATORS.clone());
        let is_trusted =
            move |seen: &str| operators.find(|operator| operator.spec.fingerprint == seen).is_some();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let info = AgentInfo {
            address: listener.local_addr().unwrap().to_string(),
            fingerprint: identity.fingerprint(),
            version: gputrace_service::VERSION.into(),
            namespace: NAMESPACE.into(),
            capabilities: self.node().release.capabilities(),
        };
        let routes = server::routes(Arc::clone(&self.shared));
        runtime.spawn(gputrace_service::serve_tls(listener, identity.server(is_trusted).unwrap(), routes));
        runtime.spawn(server::run_traces(Arc::clone(&self.shared), runtime.block_on(client_of(&self.name))));
        *self.runtime.lock() = Some(runtime);
        api::merge_patch(&format!("{}/status", self.gpu_node_path()), &json!({"status": {"agent": info}}));
    }

    /// Ends its tasks and closes its connections. Its processes, orders and files stay.
    pub fn kill(&self) {
        drop(self.runtime.lock().take());
    }

    /// Waits until an operator listens to its events.
    #[track_caller]
    pub fn until_connected(&self) {
        until("the operator's connection", || (self.shared.events.receiver_count() > 0).then_some(()));
    }

    /// Its processes, orders and files, to read or to change.
    pub fn node(&self) -> MutexGuard<'_, Node> {
        self.shared.node_changed.notify_one();
        self.shared.node.lock()
    }

    /// Adds a worker that polls.
    pub fn add_process(&self, namespace: &str, pod: &PodRef, rank: i32) {
        let (mut node, id) = (self.node(), ProcessRef { host_pid: 100 + rank, start_time: 1 });
        let worker = Worker {
            id: format!("{}-{}", id.host_pid, id.start_time),
            rank: Some(rank),
            container: "main".into(),
            pid: id.host_pid,
            start_time: Some(Time(Timestamp::now())),
            alive: true,
            ..Worker::default()
        };
        let empty = RosterPod { namespace: namespace.into(), name: pod.name.clone(), ..RosterPod::default() };
        let listed = node.roster.pods.entry(pod.uid.clone()).or_insert(empty);
        listed.members.push(Member { process: id, is_worker: true, worker });
        let (namespace, pod) = (namespace.to_owned(), pod.clone());
        node.processes.push(Process { namespace, pod, id, rank, mishaps: [].into(), traced_for: Vec::new() });
    }

    /// Has the next orders go wrong for each of its processes, one mishap an order.
    pub fn expect(&self, mishaps: &[Mishap]) {
        self.node().processes.iter_mut().for_each(|process| process.mishaps.extend(mishaps));
    }

    /// Keeps traces from going past this state, until [`Self::resume`].
    pub fn pause_at(&self, state: TraceState) {
        self.node().pause_at = Some(state);
    }

    pub fn resume(&self) {
        self.node().pause_at = None;
    }

    /// Holds every call of this name.
    pub fn hold(&self, call: &'static str, point: Point) -> Hold {
        self.shared.delays.hold(call, point, usize::MAX)
    }

    /// Holds only the next call of this name. Held at its answer for long enough, the answer is lost.
    pub fn hold_next(&self, call: &'static str, point: Point) -> Hold {
        self.shared.delays.hold(call, point, 1)
    }

    /// The bodies of the calls of one kind that it was sent.
    pub fn calls<C: Call>(&self) -> Vec<C::Body> {
        let calls = self.shared.calls.lock();
        let these = calls.iter().filter(|(name, _)| name == C::NAME);
        these.map(|(_, body)| serde_json::from_value(body.clone()).unwrap()).collect()
    }

    /// How often its processes began to record, in all.
    pub fn times_traced(&self) -> usize {
        self.node().processes.iter().map(|process| process.traced_for.len()).sum()
    }

    /// Waits until it has taken an order.
    #[track_caller]
    pub fn until_ordered(&self) {
        self.until("an order", |node| !node.captures.is_empty());
    }

    /// Waits until a process has begun to record.
    #[track_caller]
    pub fn until_recording(&self) {
        self.until("a recording", |node| node.processes.iter().any(|process| !process.traced_for.is_empty()));
    }

    /// Waits until it has stored a trace.
    #[track_caller]
    pub fn until_stored(&self) {
        self.until("a trace", |node| !node.disk.folders.is_empty());
    }

    /// Waits until the node is as `holds` wants it.
    #[track_caller]
    pub fn until(&self, what: &str, holds: impl Fn(&Node) -> bool) {
        until(&format!("{}: {what}", self.name), || holds(&self.shared.node.lock()).then_some(()));
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.kill();
        // A test may have deleted them.
        let _ = api::delete(&self.gpu_node_path());
        let _ = api::delete(&format!("/api/v1/nodes/{}", self.name));
        if std::thread::panicking() {
            let calls: Vec<_> = self.shared.calls.lock().iter().map(|(name, _)| name.clone()).collect();
            return println!("{} was sent: {}", self.name, calls.join(" "));
        }
        assert_eq!(*self.shared.complaints.lock(), [""; 0], "{} complains", self.name);
        for Process { rank, traced_for, .. } in &self.node().processes {
            let is_repeat = |(index, uid): (usize, &String)| traced_for[..index].contains(uid);
            assert!(
                !traced_for.iter().enumerate().any(is_repeat),
                "rank {rank} was traced twice for a request"
            );
        }
    }
}
