//! What the operator tells `doctor` of the nodes and the label.

use gputrace_api::gateway::Installation;
use gputrace_tests::{api, until};
use serde_json::json;

use crate::harness::gateway::Caller;
use crate::harness::operator::Operator;
use crate::harness::team::Team;

#[test]
fn a_gpu_node_without_an_agent_or_nvml_and_a_label_that_came_too_late_are_each_explained() {
    let operator = Operator::shared(&[]);
    let team = Team::on_nodes(1);
    let (caller, node) = (Caller::new(&operator, team.namespace()), &team.agents[0].name);
    let until_said = |faults: fn(Installation) -> Vec<String>, words: &str| {
        until(words, || {
            let answer = caller.get("installation");
            let found = serde_json::from_str(&answer.body).expect(&answer.body);
            faults(found).iter().any(|fault| fault.contains(words)).then_some(())
        });
    };
    let no_agent =
        |cause: &str| until_said(|found| found.agent_faults, &format!("No agent on {node}: {cause}"));

    let path = format!("/api/v1/nodes/{node}");
    api::merge_patch(&format!("{path}/status"), &json!({"status": {"capacity": {"nvidia.com/gpu": "8"}}}));
    no_agent("the node lacks the label kubernetes.io/os=linux");

    let taints = json!([{"key": "sku", "value": "gpu", "effect": "NoSchedule"}]);
    api::merge_patch(
        &path,
        &json!({"metadata": {"labels": {"kubernetes.io/os": "linux"}}, "spec": {"taints": taints}}),
    );
    no_agent("agent.affinity leaves the node out, or the API server refuses the pod");
    // No controller makes its pods here, so no other test minds this change.
    let first_release = json!({"spec": {"template": {"spec": {"tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}]}}}});
    api::merge_patch("/apis/apps/v1/namespaces/gputrace/daemonsets/gputrace-agent", &first_release);
    no_agent("the taint sku=gpu:NoSchedule keeps it off");

    let labels = json!({"app.kubernetes.io/name": "gputrace", "app.kubernetes.io/component": "agent"});
    let terms = json!({"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]});
    let spec = json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}, "containers": [{"name": "agent", "image": "none"}]});
    api::create(
        "/api/v1/namespaces/gputrace/pods",
        &json!({"metadata": {"name": node, "labels": labels}, "spec": spec}),
    );
    let set_condition = |condition| {
        api::merge_patch(
            &format!("/api/v1/namespaces/gputrace/pods/{node}/status"),
            &json!({"status": {"conditions": [condition]}}),
        );
    };
    set_condition(json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}));
    no_agent("the scheduler cannot place its pod");

    set_condition(json!({"type": "Ready", "status": "True"}));
    let inventory =
        json!({"status": {"inventory": {"source": "procfs", "message": "NVML cannot be loaded"}}});
    api::merge_patch(&format!("{}/gpunodes/{node}/status", api::GROUP), &inventory);
    until_said(|found| found.nvml_faults, &format!("No NVML on {node}: NVML cannot be loaded."));

    let label = json!({"metadata": {"labels": {"gputrace.dev/enabled": "true"}}});
    api::merge_patch(&format!("/api/v1/namespaces/{}", team.namespace()), &label);
    until_said(|found| found.label_faults, "injected nothing into trainer-0.");
    api::delete("/apis/admissionregistration.k8s.io/v1beta1/mutatingadmissionpolicies/gputrace-inject")
        .unwrap();
    until_said(|found| found.label_faults, "the policy gputrace-inject is not installed");
}
