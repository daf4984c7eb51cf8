//! Renders the chart, and has the API server check the result.

use gputrace_tests::{Program, helm, kubectl};
use serde_json::Value;

pub const TEMPLATE: &str = "template gputrace charts/gputrace --namespace=gputrace \
                            --api-versions=admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy";

pub fn render(values: Value) -> Program {
    helm(&format!("{TEMPLATE} --values=-")).input(values)
}

/// The objects that a `helm template` prints, as the API server would store them.
pub fn accepted(template: Program) -> Vec<Value> {
    // As Helm, or the fields of the installed release would stay.
    let apply =
        kubectl("apply --server-side --field-manager=helm --force-conflicts --dry-run=server --filename=-");
    apply.input(template.run()).json()["items"].as_array().unwrap().clone()
}

#[track_caller]
pub fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name).unwrap()
}

pub fn agent_pod(objects: &[Value]) -> &Value {
    &find(objects, "DaemonSet", "gputrace-agent")["spec"]["template"]["spec"]
}

pub fn operator_pod(objects: &[Value]) -> &Value {
    &find(objects, "Deployment", "gputrace-operator")["spec"]["template"]["spec"]
}

/// The value of a variable in a pod's container.
pub fn variable<'a>(pod: &'a Value, name: &str) -> Option<&'a str> {
    pod["containers"][0]["env"].as_array()?.iter().find(|variable| variable["name"] == name)?["value"]
        .as_str()
}
