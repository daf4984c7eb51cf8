//! The chart's release on the cluster.

use std::sync::{Mutex, MutexGuard, PoisonError};

use serde_json::{Value, json};

use super::node::{nodes, setting};
use crate::command::{Program, helm, helm3, kubectl, wait_timeout};
use crate::json::merged;

pub const NAMESPACE: &str = "gputrace";

/// The values that the release is known to have.
fn installed() -> MutexGuard<'static, Option<Value>> {
    static INSTALLED: Mutex<Option<Value>> = Mutex::new(None);
    INSTALLED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Gives the release these values, and waits until only its new pods run. If it has them, this does nothing.
pub fn install(values: Value) {
    let mut installed = installed();
    if installed.as_ref() != Some(&values) {
        *installed = None;
        kubectl("apply --filename=examples/gitops/namespace.yaml").run();
        helm("upgrade --install gputrace charts/gputrace --namespace=gputrace --force-conflicts --values=-")
            .input(chart_values(values.clone()))
            .run();
        until_rolled_out();
        *installed = Some(values);
    }
}

/// Adds to these values the image under test, and puts the operator on the first node.
pub fn chart_values(values: Value) -> Value {
    let image = setting("GPUTRACE_TEST_IMAGE", "localhost/gputrace:0.1.0");
    let (repository, tag) = image.rsplit_once(':').expect("GPUTRACE_TEST_IMAGE needs a tag");
    let build = json!({"build": setting("GPUTRACE_TEST_BUILD", "unknown")});
    let base = json!({
        "image": {"repository": repository, "tag": tag},
        "operator": {"nodeSelector": {"kubernetes.io/hostname": nodes()[0]}, "podAnnotations": build},
        "agent": {"podAnnotations": build},
    });
    merged(base, values)
}

/// A Helm command that changes the release by other means than `install`.
pub fn helm_release(words: &str) -> Program {
    *installed() = None;
    helm(words).args(["--namespace", NAMESPACE])
}

/// The same with Helm 3.
pub fn helm3_release(words: &str) -> Program {
    *installed() = None;
    helm3(words).args(["--namespace", NAMESPACE])
}

/// Edits the agents' `DaemonSet`, until the next `install`.
pub fn patch_agents(spec: Value) {
    *installed() = None;
    kubectl("--namespace=gputrace patch daemonset/gputrace-agent --patch")
        .args([json!({"spec": spec}).to_string()])
        .run();
}

pub fn until_rolled_out() {
    kubectl("--namespace=gputrace rollout status daemonset/gputrace-agent deployment/gputrace-operator")
        .args([format!("--timeout={}s", wait_timeout().as_secs())])
        .run();
}
