//! The CRDs, the chart and the operator against a real API server.
//!
//! There is no kubelet and no agent. Pods are only objects, so a request that finds them fails
//! with `NoAgent`, and its `missing` shows which it found.

mod chart;
mod dashboard;
mod gitops;
mod injection;
mod kubeconfig;
mod operator;
mod platforms;
mod plugin;
mod rendering;
mod schema;
mod trust;
mod workloads;

use gputrace_tests::{Sandbox, merged};
use serde_json::{Value, json};

fn pod(name: &str, more: Value) -> Value {
    let spec = json!({"containers": [{"name": "main", "image": "none"}]});
    merged(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}), more)
}

/// Creates a pod that has been Running and Ready on `node` for long, and gives it.
fn run_pod(team: &Sandbox, name: &str, node: &str, metadata: Value) -> Value {
    let created = team.apply(&pod(name, json!({"metadata": metadata, "spec": {"nodeName": node}}))).json();
    let container = json!({"name": "main", "image": "none", "imageID": "", "restartCount": 0, "ready": true, "state": {"running": {}}});
    let status = json!({"status": {"phase": "Running", "startTime": "2020-01-01T00:00:00Z", "containerStatuses": [container]}});
    team.kubectl(&format!("patch pod/{name} --subresource=status --type=merge --patch={status}")).run();
    created
}
