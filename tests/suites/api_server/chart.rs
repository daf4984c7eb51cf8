//! What the chart renders.

use gputrace_tests::{helm, kubectl};
use serde_json::{Value, json};

use crate::rendering::{accepted, find, render};

#[test]
fn the_agent_has_three_capabilities_and_no_role_has_a_wildcard() {
    assert_eq!(render(json!({})).run(), render(json!({})).run(), "the same bytes each time");
    let objects = accepted(render(json!({})));
    let pod = &find(&objects, "DaemonSet", "gputrace-agent")["spec"]["template"]["spec"];
    let security = &pod["containers"][0]["securityContext"];
    assert_eq!(
        security["capabilities"],
        json!({"drop": ["ALL"], "add": ["SYS_ADMIN", "SYS_PTRACE", "DAC_OVERRIDE"]})
    );
    assert!(security["privileged"].is_null() && pod["hostNetwork"].is_null());
    assert!(objects.iter().all(|object| !object["rules"].to_string().contains('*')));
    assert_eq!(
        find(&objects, "ClusterRole", "gputrace-edit")["metadata"]["labels"]["rbac.authorization.k8s.io/aggregate-to-edit"],
        "true"
    );
}

#[test]
fn a_locked_down_install_gets_every_value() {
    let digest = format!("sha256:{}", "a".repeat(64));
    let placement = json!({"priorityClassName": "system-node-critical", "nodeSelector": {"pool": "gpu"}, "tolerations": [{"operator": "Exists"}], "resources": {"limits": {"memory": "1Gi"}}});
    let profiles = json!({"appArmorProfile": {"type": "Localhost", "localhostProfile": "gputrace"}, "seLinuxOptions": null, "maxTraceMiB": 1_000_000});
    let objects = accepted(render(json!({
        "image": {"repository": "registry.example.com/gputrace", "digest": digest, "pullSecrets": ["pull"]},
        "rbac": {"aggregate": false, "publicNodes": false},
        "injection": {"teardownCupti": true},
        "agent": gputrace_tests::merged(placement.clone(), profiles),
        "operator": placement,
        "networkPolicy": {"enabled": true, "apiServerCIDRs": ["127.0.0.1/32"], "metricsFrom": [{"namespaceSelector": {}}]},
    })));
    for (kind, name) in [("DaemonSet", "gputrace-agent"), ("Deployment", "gputrace-operator")] {
        let pod = &find(&objects, kind, name)["spec"]["template"]["spec"];
        let container = &pod["containers"][0];
        assert_eq!(container["image"], format!("registry.example.com/gputrace@{digest}"));
        assert_eq!(
            [
                &pod["priorityClassName"],
                &pod["nodeSelector"]["pool"],
                &container["resources"]["limits"]["memory"]
            ],
            ["system-node-critical", "gpu", "1Gi"]
        );
        assert_eq!(
            find(&objects, "NetworkPolicy", name)["spec"]["policyTypes"],
            json!(["Ingress", "Egress"])
        );
    }
    let agent = &find(&objects, "DaemonSet", "gputrace-agent")["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(
        (&agent["securityContext"]["appArmorProfile"]["type"], &agent["securityContext"]["seLinuxOptions"]),
        (&json!("Localhost"), &Value::Null)
    );
    assert!(agent["args"].to_string().contains("--max-trace-mib=1000000"));
    assert!(objects.iter().all(|object| !object["metadata"]["labels"].to_string().contains("aggregate-to")));
    assert!(
        find(&objects, "MutatingAdmissionPolicy", "gputrace-inject").to_string().contains("TEARDOWN_CUPTI")
    );
}

#[test]
fn a_wrong_value_is_refused_by_its_name() {
    for (values, name) in [
        (json!({"polcy": {}}), "polcy"),
        (json!({"policy": {"maxDuration": "5"}}), "maxDuration"),
        (json!({"agent": {"dataDir": "/"}}), "dataDir"),
        (json!({"image": {"digest": "latest"}}), "digest"),
    ] {
        render(values).fails_with(name);
    }
}

#[test]
fn the_notes_show_a_request_that_applies_and_say_when_the_label_cannot_work() {
    let notes = helm("get notes gputrace --namespace=gputrace").run();
    let request = notes.split("END\n").nth(1).unwrap().replace("YOUR-POD", "a");
    kubectl("apply --dry-run=server --filename=-").input(request).run();
    assert!(!notes.contains("does not serve"));

    let without = helm("install gputrace charts/gputrace --dry-run=client").run();
    assert!(
        without.contains("does not serve MutatingAdmissionPolicy")
            && !without.contains("kind: MutatingAdmissionPolicy")
    );
}
