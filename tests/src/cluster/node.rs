//! The cluster's two nodes, and a shell on each.

use std::sync::OnceLock;

use serde_json::json;

use crate::command::{Program, kubectl, program, skip, until, wait_timeout};
use crate::sandbox::Sandbox;

/// The namespace of the shells.
pub(crate) const TOOLS: &str = "gputrace-test-tools";

/// An environment variable, or its default.
pub fn setting(name: &str, default: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| default.to_owned())
}

pub fn pytorch_image() -> String {
    setting("GPUTRACE_TEST_PYTORCH_IMAGE", "localhost/pytorch:test")
}

/// Two nodes that take pods.
pub fn nodes() -> &'static [String; 2] {
    static NODES: OnceLock<[String; 2]> = OnceLock::new();
    NODES.get_or_init(|| {
        let listed = kubectl("get nodes").json();
        let free = listed["items"].as_array().unwrap().iter().filter(|node| node["spec"]["taints"].is_null());
        let names: Vec<_> =
            free.map(|node| node["metadata"]["name"].as_str().unwrap().to_owned()).take(2).collect();
        let names: [String; 2] = names.try_into().expect("the tests need two nodes without taints");
        start_shells(&names);
        names
    })
}

fn start_shells(nodes: &[String]) {
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": TOOLS, "labels": {"pod-security.kubernetes.io/enforce": "privileged"}}});
    let tools = Sandbox::borrow(TOOLS);
    tools.apply(&namespace).run();
    until("a service account", || tools.kubectl("get serviceaccount/default").attempt().ok());
    for node in nodes {
        let container = json!({"name": "shell", "image": pytorch_image(), "command": ["sleep", "1000000"], "securityContext": {"privileged": true}});
        let spec = json!({"nodeName": node, "hostPID": true, "terminationGracePeriodSeconds": 0, "containers": [container]});
        tools
            .apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": node}, "spec": spec}))
            .run();
    }
    tools
        .kubectl(&format!("wait pods --all --for=condition=Ready --timeout={}s", wait_timeout().as_secs()))
        .run();
}

/// A shell command that sees the node's processes, and its files under `/proc/1/root`.
pub fn on_node(node: &str, script: &str) -> Program {
    // It starts the shells, if no test has yet.
    nodes();
    kubectl(&format!("--namespace={TOOLS} exec {node} -- sh -c")).args([script])
}

/// A command of the script behind `make cluster-up`, or a skip on any other cluster.
pub fn lab(words: &str) -> Option<Program> {
    let script = std::env::var_os("GPUTRACE_TEST_LAB");
    if script.is_none() {
        skip("it needs the machines of `make cluster-up`");
    }
    Some(program(script?).args(words.split(' ')))
}
