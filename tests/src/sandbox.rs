//! A test's own namespace, and the requests in it.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use gputrace_api::run::{TrainingRun, TrainingRunStatus};
use gputrace_api::{Phase, Reason, TraceState};
use serde_json::{Value, json};

use crate::api;
use crate::command::{Program, kubectl, until};
use crate::history::History;
use crate::status::{Status, assert_failed, traces};

static NAMES: AtomicUsize = AtomicUsize::new(0);

/// Deleted when dropped.
pub struct Sandbox {
    pub name: String,
    owned: bool,
    history: OnceLock<Arc<History>>,
}

fn unique(prefix: &str) -> String {
    format!("{prefix}-{:03}", NAMES.fetch_add(1, Ordering::Relaxed))
}

impl Sandbox {
    pub fn create() -> Self {
        Self::named(&unique(&format!("gputrace-test-{}", std::process::id())))
    }

    pub fn named(name: &str) -> Self {
        let created = api::create("/api/v1/namespaces", &json!({"metadata": {"name": name}}));
        let sandbox = Self { name: name.to_owned(), owned: true, history: OnceLock::new() };
        sandbox.history.get_or_init(|| History::record(sandbox.path("gputracerequests"), Some(&created)));
        sandbox
    }

    /// A namespace that is there already, and stays. Its history begins with the first wait.
    pub fn borrow(name: &str) -> Self {
        Self { name: name.to_owned(), owned: false, history: OnceLock::new() }
    }

    /// The path of one of gputrace's collections or objects in this namespace.
    fn path(&self, resource: &str) -> String {
        format!("{}/namespaces/{}/{resource}", api::GROUP, self.name)
    }

    /// The same for Kubernetes' core group, such as `pods/a`.
    pub(crate) fn core_path(&self, resource: &str) -> String {
        format!("/api/v1/namespaces/{}/{resource}", self.name)
    }

    pub fn kubectl(&self, words: &str) -> Program {
        kubectl(&format!("--namespace={} {words}", self.name))
    }

    pub fn apply(&self, object: &Value) -> Program {
        self.kubectl("apply --filename=-").input(object)
    }

    /// Creates many objects with one kubectl.
    pub fn create_all(&self, items: impl IntoIterator<Item = Value>) {
        let list =
            json!({"apiVersion": "v1", "kind": "List", "items": items.into_iter().collect::<Vec<_>>()});
        self.kubectl("create --validate=false --filename=-").input(list).run();
    }

    pub fn manifest(name: &str, spec: Value) -> Value {
        json!({"apiVersion": "gputrace.dev/v1alpha1", "kind": "GpuTraceRequest", "metadata": {"name": name}, "spec": spec})
    }

    pub fn trigger(name: &str, spec: Value) -> Value {
        json!({"apiVersion": "gputrace.dev/v1alpha1", "kind": "GpuTraceTrigger", "metadata": {"name": name}, "spec": spec})
    }

    /// Creates a request, and gives its name.
    #[track_caller]
    pub fn request(&self, spec: Value) -> String {
        let name = unique(&format!("trace-{}", std::process::id()));
        api::create(&self.path("gputracerequests"), &Self::manifest(&name, spec));
        name
    }

    pub fn cancel(&self, name: &str) {
        api::merge_patch(&self.path(&format!("gputracerequests/{name}")), &json!({"spec": {"cancel": true}}));
    }

    fn stored_request(&self, name: &str) -> Result<Value, String> {
        api::get(&self.path(&format!("gputracerequests/{name}")))
    }

    /// The request's status now.
    #[track_caller]
    pub fn status(&self, name: &str) -> Status {
        serde_json::from_value(self.stored_request(name).unwrap()["status"].take()).unwrap()
    }

    /// The status now of each request, by name.
    pub fn statuses(&self) -> Vec<(String, Status)> {
        let entry = |request: &Value| {
            let name = request["metadata"]["name"].as_str().unwrap().to_owned();
            (name, serde_json::from_value(request["status"].clone()).unwrap())
        };
        api::get(&self.path("gputracerequests")).unwrap()["items"]
            .as_array()
            .unwrap()
            .iter()
            .map(entry)
            .collect()
    }

    fn recorded(&self) -> &History {
        self.history.get_or_init(|| History::record(self.path("gputracerequests"), None))
    }

    #[track_caller]
    fn uid(&self, name: &str) -> String {
        let request = until(&format!("the request {name}"), || self.stored_request(name).ok());
        request["metadata"]["uid"].as_str().unwrap().to_owned()
    }

    /// Every status that the request has had so far, oldest first.
    pub fn history(&self, name: &str) -> Vec<Status> {
        self.recorded().statuses(&self.uid(name))
    }

    /// Gives the first status in the request's history that `holds`, from the one that its last wait gave on.
    /// That status may have passed by now.
    #[track_caller]
    pub fn status_when(&self, name: &str, what: &str, holds: impl Fn(&Status) -> bool) -> Status {
        let Some(status) = self.recorded().next(&self.uid(name), holds) else {
            panic!("timed out waiting for {name}: {what}; it is {:?}", self.status(name))
        };
        status
    }

    /// Waits for this reason, and fails at once if the request ends without it.
    #[track_caller]
    pub fn until_reason(&self, name: &str, reason: Reason) -> Status {
        let status = self.status_when(name, reason.into(), |status| {
            status.reason == Some(reason) || status.phase.is_finished()
        });
        assert_eq!(status.reason, Some(reason), "{status:?}");
        status
    }

    /// Waits until every process of the request is in this state.
    #[track_caller]
    pub fn until_all(&self, name: &str, state: TraceState) -> Status {
        self.status_when(name, &format!("{state:?}"), |status| {
            status.nodes.len() >= status.target_nodes.len().max(1)
                && traces(status).iter().all(|trace| trace.state == state)
        })
    }

    /// Waits for the condition `Finished`, as a user's script would, and gives the status now.
    #[track_caller]
    pub fn finished(&self, name: &str) -> Status {
        self.status_when(name, "Finished", |status| {
            status
                .conditions
                .iter()
                .any(|condition| condition.type_ == "Finished" && condition.status == "True")
        });
        self.status(name)
    }

    #[track_caller]
    pub fn succeeded(&self, name: &str) -> Status {
        let status = self.finished(name);
        assert_eq!(status.phase, Phase::Succeeded, "{status:?}");
        status
    }

    #[track_caller]
    pub fn trace(&self, spec: Value) -> Status {
        self.succeeded(&self.request(spec))
    }

    /// A run that no operator keeps, with workers that are made up.
    pub fn add_run(&self, name: &str, workers: i32, detail: &str) {
        let worker = |rank: i32| json!({"id": rank.to_string(), "rank": rank, "pod": format!("{name}-{}", rank / 8), "node": format!("gpu-{}", rank / 8), "alive": rank != 777, "gpus": [rank % 8]});
        let attempt = json!({"number": 1, "workers": (0..workers).map(worker).collect::<Vec<_>>()});
        let run = json!({
            "apiVersion": "gputrace.dev/v1alpha1", "kind": "TrainingRun", "metadata": {"name": name},
            "spec": {"workload": {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": "1"}},
            "status": {"state": "Running", "detail": detail, "workerCount": workers, "gpuCount": workers, "attempts": [attempt]},
        });
        self.apply(&run).args(["--server-side"]).run();
        self.apply(&run).args(["--server-side", "--subresource=status"]).run();
    }

    pub fn run_of(&self, workload: &str) -> Option<TrainingRun> {
        let runs: Vec<TrainingRun> =
            serde_json::from_value(api::get(&self.path("trainingruns")).unwrap()["items"].take()).unwrap();
        runs.into_iter().find(|run| run.spec.workload.name == workload)
    }

    pub fn run_name(&self, workload: &str) -> String {
        until("the run", || self.run_of(workload)?.metadata.name)
    }

    #[track_caller]
    pub fn run_when(&self, workload: &str, holds: impl Fn(&TrainingRunStatus) -> bool) -> TrainingRunStatus {
        until(&format!("the run of {workload}"), || self.run_of(workload)?.status.filter(&holds))
    }

    /// Asserts that a request fails for this reason, with these words in its message.
    #[track_caller]
    pub fn expect_failure(&self, spec: Value, reason: Reason, words: &str) -> Status {
        let status = self.finished(&self.request(spec));
        assert_failed(&status, reason, words);
        status
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = "logs --selector=test --tail=12 --prefix --all-containers --ignore-errors";
            for words in [
                "get pods --output=wide",
                "get gtr --output=jsonpath={.items[-5:].status}",
                "get gtr",
                "get trainingruns --output=wide",
                logs,
            ] {
                println!("{}", self.kubectl(words).attempt().unwrap_or_default());
            }
        }
        if self.owned {
            // The pods first: a namespace takes its time, and they would use CPU meanwhile.
            for collection in [
                "/apis/batch/v1/NAMESPACE/jobs",
                "/apis/apps/v1/NAMESPACE/deployments",
                "/api/v1/NAMESPACE/pods",
            ] {
                let path = collection.replace("NAMESPACE", &format!("namespaces/{}", self.name));
                let _ = api::delete(&format!("{path}?labelSelector=test&propagationPolicy=Background"));
            }
            let _ = api::delete(&format!("/api/v1/namespaces/{}", self.name));
        }
        if let Some(history) = self.history.get().filter(|_| !std::thread::panicking()) {
            history.assert_finished_stays_finished();
        }
    }
}
