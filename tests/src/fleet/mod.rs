//! A large job on thousands of simulated nodes, for the real operator and a real API server.
//!
//! Each agent has its own port and the real mutual TLS, and makes its outlines with the product's own code. Its
//! ranks, their traces and their stacks are made up. It needs a network namespace of its own, and root.

mod agent;
mod inspections;
mod job;
mod operator;
mod server;
#[path = "../../../analysis/tests/analysis/synthetic.rs"]
mod synthetic;

use std::sync::Arc;

use gputrace_api::{AgentInfo, GpuNode, GpuNodeSpec};
use gputrace_protocol::{Capability, PodRef};
use gputrace_service::tls::Identity;
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

pub use self::agent::{Agent, Fault};
pub use self::inspections::HUNG_LINE;
pub use self::job::{Job, TRACE_OWN_SECONDS};
pub use self::operator::Operator;
pub use self::synthetic::LATE_LINE;
use crate::cluster::NAMESPACE;
use crate::{Sandbox, api, merged, until};

const THREADS_THAT_CREATE: usize = 8;

/// Its nodes and pods are deleted when it is dropped.
pub struct Fleet {
    pub sandbox: Sandbox,
    pub agents: Vec<Arc<Agent>>,
    runtime: Runtime,
}

impl Fleet {
    /// Starts an agent for each of the job's nodes, with one pod of the Job `large` on it.
    pub fn start(job: Job) -> Self {
        // An error only says that one is installed already.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        gputrace_service::allow_many_connections();
        let runtime = Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
        let (job, identity) = (Arc::new(job), Identity::generate().unwrap());
        let mut fleet = Self { sandbox: Sandbox::create(), agents: Vec::new(), runtime };
        let owner = fleet.add_workload();
        let indexes: Vec<_> = (0..job.nodes).collect();
        fleet.agents = std::thread::scope(|scope| {
            let add = |part: &[usize]| {
                part.iter().map(|&index| fleet.add(&job, index, &owner, &identity)).collect::<Vec<_>>()
            };
            let parts = indexes.chunks(job.nodes.div_ceil(THREADS_THAT_CREATE));
            let threads: Vec<_> = parts.map(|part| scope.spawn(move || add(part))).collect();
            threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
        });
        fleet
    }

    /// Gives the reference to it that its pods carry.
    fn add_workload(&self) -> Value {
        let pod = json!({"restartPolicy": "Never", "containers": [{"name": "pytorch", "image": "none"}]});
        let job = api::create(
            &format!("/apis/batch/v1/namespaces/{}/jobs", self.sandbox.name),
            &json!({"metadata": {"name": "large"}, "spec": {"template": {"spec": pod}}}),
        );
        json!({"apiVersion": "batch/v1", "kind": "Job", "name": "large", "uid": job["metadata"]["uid"]})
    }

    fn add(&self, job: &Arc<Job>, index: usize, owner: &Value, identity: &Identity) -> Arc<Agent> {
        let node = Job::node_name(index);
        let agent = Arc::new(Agent::new(
            job,
            index,
            &self.sandbox.name,
            self.add_pod(&Job::pod_name(index), &node, owner),
        ));
        let listener = self.runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let info = AgentInfo {
            address: listener.local_addr().unwrap().to_string(),
            fingerprint: identity.fingerprint(),
            version: gputrace_service::VERSION.into(),
            namespace: NAMESPACE.into(),
            capabilities: Capability::CURRENT.into(),
        };
        let (tls, routes) = (identity.server(|_| true).unwrap(), server::routes(Arc::clone(&agent)));
        self.runtime.spawn(gputrace_service::serve_tls(listener, tls, routes));
        self.runtime.spawn(Arc::clone(&agent).report_paces());
        api::create(&format!("{}/gpunodes", api::GROUP), &json!(GpuNode::new(&node, GpuNodeSpec {})));
        api::merge_patch(
            &format!("{}/gpunodes/{node}/status", api::GROUP),
            &json!({"status": {"agent": info}}),
        );
        agent
    }

    fn add_pod(&self, name: &str, node: &str, owner: &Value) -> PodRef {
        let container = json!({"name": "pytorch", "image": "none"});
        let running = json!({"imageID": "", "restartCount": 0, "ready": true, "state": {"running": {}}});
        let (pods, spec) =
            (self.sandbox.core_path("pods"), json!({"nodeName": node, "containers": [container]}));
        let pod = api::create(
            &pods,
            &json!({"metadata": {"name": name, "ownerReferences": [owner]}, "spec": spec}),
        );
        let status = json!({"phase": "Running", "startTime": "2020-01-01T00:00:00Z", "containerStatuses": [merged(container, running)]});
        api::merge_patch(&format!("{pods}/{name}/status"), &json!({"status": status}));
        PodRef { name: name.to_owned(), uid: pod["metadata"]["uid"].as_str().unwrap().to_owned() }
    }

    /// Waits until the operator's run has every worker, and shows that they move.
    pub fn until_watched(&self) {
        let workers: i64 =
            self.agents.iter().map(|agent| agent.ranks().len()).sum::<usize>().try_into().unwrap();
        self.sandbox.run_when("large", |run| {
            run.worker_count == workers
                && run.progress.as_ref().is_some_and(|progress| progress.step_us.is_some())
        });
        until("the names of the GPU logs", || {
            self.agents.iter().all(|agent| agent.knows_its_log()).then_some(())
        });
    }

    /// Applies a request, and gives its name. Without a target in `spec`, it is for the whole job.
    pub fn request(&self, mut spec: Value) -> String {
        if spec["target"].is_null() {
            spec["target"] = json!({"workload": {"kind": "Job", "name": "large"}});
        }
        self.sandbox.request(spec)
    }

    /// The size of a request as the API server has it, in bytes.
    pub fn size_of(&self, request: &str) -> usize {
        api::get_text(&format!("{}/namespaces/{}/gputracerequests/{request}", api::GROUP, self.sandbox.name))
            .unwrap()
            .len()
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        let namespaced =
            |resource: &str| format!("{}/namespaces/{}/{resource}", api::GROUP, self.sandbox.name);
        for collection in
            [format!("{}/gpunodes", api::GROUP), namespaced("gputracerequests"), namespaced("trainingruns")]
        {
            let _ = api::delete(&collection);
        }
    }
}
